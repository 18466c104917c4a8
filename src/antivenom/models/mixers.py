"""Our Mamba-1 and Mamba-2 mixers. Each adopts a stock mixer's parameters, under the same names."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from antivenom.core.operands import Operands
from antivenom.core.target import Site
from antivenom.models.passage import current_passage
from antivenom.scan.convolution import causal_convolution
from antivenom.scan.linear import linear
from antivenom.scan.normalisation import rms_norm


class HasSites(nn.Module):
    """A layer that runs its recurrences through the current passage."""

    sites: tuple[Site, ...]


class Mixer(HasSites):
    in_proj: nn.Linear
    conv1d: nn.Conv1d
    out_proj: nn.Linear
    A_log: nn.Parameter
    D: nn.Parameter

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        for name, part in (*stock.named_children(), *stock.named_parameters(recurse=False)):
            setattr(self, name, part)

    def _project(self, hidden: Tensor, widths: list[int]) -> list[Tensor]:
        """`in_proj` as one product per part, so that each part is contiguous and nothing is copied."""
        if hidden.shape[:-1].numel() == 1:  # the parts of one row are so anyway
            return list(linear(hidden, self.in_proj.weight, self.in_proj.bias).split_with_sizes(widths, -1))
        weights = self.in_proj.weight.split(widths)
        biases = [None] * len(widths) if self.in_proj.bias is None else self.in_proj.bias.split(widths)
        return [linear(hidden, weight, bias) for weight, bias in zip(weights, biases, strict=True)]


def _convolve(name: str, x: Tensor, conv: nn.Conv1d, channels: slice, mask: Tensor | None) -> Tensor:
    passage = current_passage()
    weight, bias = conv.weight[channels, 0], None if conv.bias is None else conv.bias[channels]
    tail = passage.resume(name, x, (len(x), weight.shape[1] - 1, x.shape[2]))
    x, passage.carried[name] = causal_convolution(x, tail, weight, bias, mask)
    return x


class Mamba1Mixer(Mixer):
    """Mamba, Falcon-Mamba and Jamba (which normalise δ, B and C), and Vim (which also scans backward)."""

    def __init__(self, stock: nn.Module, path: str) -> None:
        super().__init__(stock)
        directions = ("forward", "backward") if hasattr(stock, "A_b_log") else ("forward",)
        self.sites = tuple(Site(path, direction, *self.A_log.shape) for direction in directions)
        self.averaged = len(directions) == 2 and getattr(stock, "if_divide_out", False)

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        mask = current_passage().mask
        x, z = self._project(hidden_states, [len(self.D)] * 2)
        y = self._branch(self.sites[0], "", x, z, mask)
        if len(self.sites) == 2:
            y = y + self._branch(
                self.sites[1], "_b", x.flip(1), z.flip(1), None if mask is None else mask.flip(1)
            ).flip(1)
        return self.out_proj(y / 2 if self.averaged else y)

    def _branch(self, site: Site, suffix: str, x: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        conv, x_proj, dt_proj, D = (getattr(self, name + suffix) for name in ("conv1d", "x_proj", "dt_proj", "D"))
        x = _convolve(f"{site.name}.tail", x, conv, slice(None), mask)
        selection = x_proj(x).split([dt_proj.in_features, site.state_size, site.state_size], -1)
        norms = (getattr(self, f"{name}_layernorm", None) for name in ("dt", "b", "c"))
        delta, B, C = (part if norm is None else norm(part) for part, norm in zip(selection, norms, strict=True))
        A = -getattr(self, f"A{suffix}_log").exp()
        return current_passage().scan(site, Operands(x, dt_proj(delta), A, B[:, :, None], C[:, :, None], D, z, True))


class Mamba2Mixer(Mixer):
    """Mamba-2 and its hybrids: one step size, decay and skip weight per head, and a norm over groups of channels."""

    dt_bias: nn.Parameter
    feature_scales: Tensor | None
    norm: Any

    def __init__(self, stock: Any, path: str) -> None:
        super().__init__(stock)
        channels, norm = self.out_proj.in_features, getattr(stock, "norm", None)
        self.sites = (Site(path, "forward", channels, stock.ssm_state_size),)
        self.groups, self.step_limits = stock.n_groups, tuple(stock.time_step_limit)
        # Falcon-H1 scales each projected feature, and may normalise before the gate or not at all.
        self.input_scale = getattr(stock, "ssm_in_multiplier", 1)
        self.register_buffer("feature_scales", getattr(stock, "mup_vector", None), persistent=False)
        self.normalises = hasattr(norm, "weight")
        self.gates_last = getattr(norm, "norm_before_gate", False)
        # Releases of transformers differ on whether the norm spans one group or all.
        self.norm_groups = getattr(norm, "n_groups", channels // getattr(norm, "group_size", channels))

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        passage, (site,) = current_passage(), self.sites
        channels, heads = site.channels, len(self.D)
        widths = [channels, channels, 2 * self.groups * site.state_size, heads]
        parts = self._project(hidden_states if self.input_scale == 1 else hidden_states * self.input_scale, widths)
        if self.feature_scales is not None:
            parts = [part * scales for part, scales in zip(parts, self.feature_scales.split(widths, -1), strict=True)]
        z, x, BC, delta = parts
        x = _convolve(f"{site.name}.tail", x, self.conv1d, slice(channels), passage.mask)
        BC = _convolve(f"{site.name}.selection_tail", BC, self.conv1d, slice(channels, None), passage.mask)
        B, C = BC.unflatten(2, (2, self.groups, site.state_size)).unbind(2)
        per_head = softplus(delta + self.dt_bias).clamp(*self.step_limits), -torch.exp(self.A_log), self.D
        dt, A, D = (values.repeat_interleave(channels // heads, -1) for values in per_head)
        y = passage.scan(site, Operands(x, dt, A[:, None], B, C, D, None if self.gates_last else z))
        if self.normalises:
            y = rms_norm(y, self.norm.weight, self.norm.variance_epsilon, self.norm_groups)
        return self.out_proj(y * silu(z) if self.gates_last else y)
