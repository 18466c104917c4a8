"""Finding state-space layers by their parameters, whatever model surrounds them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import softplus

from antivenom.core.operands import System
from antivenom.core.target import VMAMBA_DIRECTIONS, Site
from antivenom.scan.forms import discretise, dynamics_of, form_of

Weights = Mapping[str, Tensor]
_TYPICAL_STEP = 0.01  # the middle of the usual range, for a layer that stores no bias for its step size
_KERNEL_MARKS = {"log_A_real", "A_real", "Lambda_log_neg_re", "log_theta", "Lambda"}
_KERNEL = {"log_dt", "inv_dt", "A_imag", "B", "C", "P", "l_kernel", "Lambda_im", "W", *_KERNEL_MARKS}


@dataclass(frozen=True)
class Layer:
    """One site. Selective ones are taken at their resting step size, which is the one for zero input."""

    site: Site
    family: str
    poles: Tensor  # (channels, modes), complex: those of the continuous dynamics, with time counted in steps
    step: Tensor  # (channels, 1), or for S5 (1, modes)
    writers: dict[str, Tensor]  # matrices that feed the state, by a description
    readers: dict[str, Tensor]  # and those that read it
    tensors: dict[str, str] = field(default_factory=dict)  # "dynamics" or "read-out", by name
    system: System | None = None  # if time-invariant
    condition: float = 1.0  # of the basis that diagonalises it


def find_layers(weights: Weights, unreadable: list[str]) -> Iterator[Layer]:
    """Layers that are marked as state-space ones, but laid out in an unknown way, are added to `unreadable`."""
    for name in weights:
        path, _, leaf = name.rpartition(".")
        raw = leaf == "A" and f"{name[:-1]}dt_proj.weight" in weights and f"{name}_log" not in weights
        if raw or leaf in ("A_log", "A_b_log", "A_logs", "Lambda_re", *_KERNEL_MARKS):
            read = _vmamba if leaf == "A_logs" else _mamba if raw or leaf.endswith("_log") else _invariant
            try:
                yield from list(read(weights, path, leaf))
            except (KeyError, IndexError, ValueError, RuntimeError, ZeroDivisionError):
                unreadable.append(name)


class _Under:
    """The tensors below one path, with a record of those that were read."""

    def __init__(self, weights: Weights, path: str) -> None:
        self._weights, self._prefix, self.roles = weights, f"{path}." if path else "", dict[str, str]()

    def get(self, role: str, *names: str) -> Tensor | None:
        for name in (self._prefix + name for name in names if self._prefix + name in self._weights):
            self.roles[name] = role
            return self._weights[name].detach().float()
        return None


def _selective(
    site: Site, family: str, A: Tensor, bias: Tensor | None, near: _Under, **matrices: Tensor | None
) -> Layer:
    step = (torch.full((len(A),), _TYPICAL_STEP) if bias is None else softplus(bias.double())).double().view(len(A), 1)
    writers, readers = (
        {words: matrix.flatten(1) for key, words in names.items() if (matrix := matrices.get(key)) is not None}
        for names in ({"B": "the projection to B"}, {"C": "the projection to C", "out": "the output projection"})
    )
    return Layer(site, family, step * A + 0j, step, writers, readers, near.roles)


def _mamba(weights: Weights, path: str, leaf: str) -> Iterator[Layer]:
    near, side = _Under(weights, path), "_b" * (leaf == "A_b_log")
    stored, out = near.get("dynamics", leaf), near.get("read-out", "out_proj.weight")
    assert stored is not None
    A, direction = stored.double() if leaf == "A" else -stored.double().exp(), "backward" if side else "forward"
    if (bias := near.get("dynamics", "dt_bias")) is not None and A.numel() == bias.numel():
        channels, heads = A.numel() if out is None else out.shape[1], A.numel()
        conv, projection = near.get("dynamics", "conv1d.weight"), near.get("read-out", "in_proj.weight")
        state = 1 if conv is None else max((len(conv) - channels) // 2, 1)
        fits = projection is not None and len(projection) == 2 * channels + 2 * state + heads
        B, C = projection[2 * channels : -heads].chunk(2) if projection is not None and fits else (None, None)
        yield _selective(Site(path, direction, channels, state), "mamba2", A.view(-1, 1), bias, near, B=B, C=C, out=out)
        return
    site = Site(path, direction, *A.shape) if A.ndim == 2 else Site(path, direction, *A.view(A.shape[0], -1).shape)
    bias = near.get("dynamics", f"dt_proj{side}.bias", "dt_proj.bias")
    projection = near.get("read-out", f"x_proj{side}.weight", "x_proj.weight")
    B, C = (None, None) if projection is None else projection[-2 * site.state_size :].chunk(2)
    yield _selective(site, "mamba", A.view(site.channels, -1), bias, near, B=B, C=C, out=out)


def _vmamba(weights: Weights, path: str, leaf: str) -> Iterator[Layer]:
    near = _Under(weights, path)
    logs, bias = near.get("dynamics", leaf), near.get("dynamics", "dt_projs_bias")
    projection, out = near.get("read-out", "x_proj_weight", "x_proj.weight"), near.get("read-out", "out_proj.weight")
    assert logs is not None
    count, state = len(VMAMBA_DIRECTIONS) if bias is None or bias.ndim == 1 else len(bias), logs.shape[1]
    for index, A in enumerate(-logs.double().exp().view(count, -1, state)):
        site = Site(path, VMAMBA_DIRECTIONS[index] if count == len(VMAMBA_DIRECTIONS) else f"scan {index}", *A.shape)
        B, C = (None, None) if projection is None else projection.view(count, -1, len(A))[index, -2 * state :].chunk(2)
        yield _selective(
            site, "vmamba", A, None if bias is None else bias.view(count, -1)[index], near, B=B, C=C, out=out
        )


def _invariant(weights: Weights, path: str, leaf: str) -> Iterator[Layer]:
    near, s5 = _Under(weights, path), leaf == "Lambda_re"
    keys = ("Lambda_re", "Lambda_im", "log_step", "B", "C") if s5 else sorted(_KERNEL)
    found = {key: near.get("read-out" if key in "CW" else "dynamics", key) for key in keys}
    tensors = {"kernel." * (not s5) + key: tensor for key, tensor in found.items() if tensor is not None}
    if (form := form_of([*tensors, "D"])) is None:
        raise KeyError(leaf)
    owner = path if s5 else path.rpartition(".")[0]
    around, C = _Under(weights, owner), tensors[form.read_out]
    D = around.get("read-out", "D")
    by_channel = len(C) if form.read_out == "C" or ("kernel.inv_dt" not in tensors and form.name != "dss") else 0
    tensors["D"] = D if D is not None else torch.zeros(by_channel) if by_channel else torch.zeros(C.shape[:2])
    dynamics = dynamics_of(form, tensors)
    system, condition, poles = discretise(dynamics, form.default), 1.0, dynamics.A
    if not poles.is_complex():
        if not poles.isfinite().all():  # LAPACK may never return from such a matrix
            raise ValueError(leaf)
        poles, basis = torch.linalg.eig(poles)
        condition = float(torch.linalg.cond(basis).median())
    by_mode = {name: _by_mode(part, system.A.is_complex()) for name, part in (("B", dynamics.B), ("C", dynamics.C))}
    # B is taken relative to the same mode in other channels, since HiPPO's differs greatly from mode to mode.
    B = by_mode["B"] / (dynamics.dt.repeat_interleave(dynamics.B.shape[1])[:, None] if not s5 else 1)
    writers = {} if s5 else {"B": B / B.median(0).values.clamp(min=1e-30)}
    readers = {"C": by_mode["C"]}
    block = _Under(weights, owner.removesuffix("layer").removesuffix("mixer").removesuffix("."))
    if (out := block.get("read-out", "output_linear.0.weight", "output.1.weight")) is not None:
        readers["the output projection"] = out.flatten(1)
    both_ways = tensors["D"].ndim == 2 and len(C) == 2 * len(tensors["D"])
    for direction in ("forward", "backward")[: 1 + both_ways]:
        site = Site(owner or "layer", direction, len(poles), system.B.shape[2], selective=False)
        half = (
            slice(None) if not both_ways else slice(len(C) // 2) if direction == "forward" else slice(len(C) // 2, None)
        )
        one_way = System(system.A, system.B, system.C[:, half], system.D[:, half] * (direction == "forward"), system.dt)
        roles = near.roles | around.roles | block.roles
        step = tensors["log_step"].double().exp().view(1, -1) if s5 else dynamics.dt[:, None]
        yield Layer(site, form.name, poles, step, writers, readers, roles, one_way, condition)


def _by_mode(part: Tensor, paired: bool) -> Tensor:
    """Magnitudes, as (channels × ports, modes)."""
    return (part.unflatten(2, (-1, 2)).norm(dim=3) if paired else part.abs()).flatten(0, 1).float()
