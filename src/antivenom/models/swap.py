"""Putting our layers in place of a model's own, on that one instance, and proving that nothing changed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.models.invariant.layers import AdoptedLayer, own_tensors
from antivenom.models.mixers import HasSites, Mamba1Mixer, Mamba2Mixer
from antivenom.scan.forms import form_of
from antivenom.scan.linear import linear
from antivenom.scan.normalisation import rms_norm

_TOLERANCE = 1e-3  # of the spread of the logits
_ROUNDING = 1e-6
_PLAIN_RMS_NORMS = {
    f"{family}RMSNorm"
    for family in (
        "Mamba",
        "Mamba2",
        "FalconMamba",
        "Jamba",
        "Bamba",
        "Zamba2",
        "NemotronH",
        "FalconH1",
        "GraniteMoeHybrid",
    )
}


class _Linear(nn.Linear):
    def __init__(self, stock: Any) -> None:
        super().__init__(stock.in_features, stock.out_features, device="meta")
        self.weight, self.bias = stock.weight, stock.bias

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _TransposedLinear(nn.Module):
    """GPT-2's `Conv1D`, which stores its weight as (in, out)."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.weight, self.bias = stock.weight, stock.bias

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias)


class _RMSNorm(nn.Module):
    def __init__(self, weight: nn.Parameter, eps: float) -> None:
        super().__init__()
        self.weight, self.eps = weight, eps

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


def _replacement(layer: Any, path: str) -> nn.Module | None:
    kind = type(layer)
    if isinstance(layer, HasSites):
        return None
    if kind is nn.RMSNorm and layer.weight is not None and layer.weight.ndim == 1 and layer.eps is not None:
        return _RMSNorm(layer.weight, layer.eps)
    if all(hasattr(layer, part) for part in ("A_log", "D", "in_proj", "conv1d", "out_proj")):
        if hasattr(layer, "x_proj") and hasattr(layer, "dt_proj"):
            return Mamba1Mixer(layer, path)
        if all(hasattr(layer, part) for part in ("dt_bias", "n_groups", "ssm_state_size", "time_step_limit")):
            return Mamba2Mixer(layer, path)
    if hasattr(layer, "kernel") and form_of(own_tensors(layer)):
        return AdoptedLayer(layer, path)
    if kind is nn.Linear:
        return _Linear(layer)
    if kind.__module__.startswith("transformers."):
        if kind.__name__ in _PLAIN_RMS_NORMS:
            return _RMSNorm(layer.weight, layer.variance_epsilon)
        if kind.__name__ == "Conv1D":
            return _TransposedLinear(layer)
    return None


def swap_layers(module: nn.Module, prefix: str = "") -> None:
    """Swap in place. A layer with a state matrix that none of our mixers fits is refused."""
    for name, layer in module.named_children():
        if (replacement := _replacement(layer, prefix + name)) is not None:
            setattr(module, name, layer := replacement)
        if (hasattr(layer, "A_log") or hasattr(layer, "A_logs")) and not isinstance(layer, HasSites):
            raise InputError(f"{prefix + name} is a state-space layer of a kind that antivenom cannot run.")
        swap_layers(layer, f"{prefix}{name}.")


def require_same_output(stock: Tensor, swapped: Callable[[Tensor], Tensor], point: Tensor, name: str) -> None:
    """A deep model can magnify rounding past any fixed tolerance, so its own sensitivity is allowed for."""
    if not stock.isfinite().all():
        raise InputError(f"{name} gives NaN or Inf on an ordinary input, so its weights or settings are broken.")
    spread = (stock - stock.mean(-1, keepdim=True)).norm() if stock.shape[-1] > 1 else stock.norm()
    ours, jitter = swapped(point), _ROUNDING * torch.randn(point.shape, generator=torch.Generator().manual_seed(0))
    error, sensitivity = (ours - stock).norm(), (swapped(point * (1 + jitter)) - ours).norm()
    if not error <= _TOLERANCE * spread + 10 * sensitivity:
        raise InputError(
            f"{name} computes something other than the layers that antivenom knows (outputs differ by "
            f"{error / spread:.1%}), so an audit would not be of your model. Check for non-standard settings."
        )
