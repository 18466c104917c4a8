"""A time-invariant layer as a module, whether adopted from upstream or untrained."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from antivenom.core.choices import Discretisation, Family, Init
from antivenom.core.errors import InputError
from antivenom.core.operands import FixedOperands, System
from antivenom.core.target import Site
from antivenom.models.fresh_mixers import log_step_sizes
from antivenom.models.mixers import HasSites
from antivenom.models.passage import current_passage
from antivenom.scan.forms import discretise, dynamics_of, form_of
from antivenom.scan.hippo import initial_modes

_SLOWEST_S5_DECAY = -1e-4


class InvariantLayer(HasSites):
    """From (batch, length, features) to the same, times the layer's number of read-outs, before any activation."""

    def __init__(self, tensors: dict[str, Tensor], path: str, method: Discretisation | None = None) -> None:
        """`tensors` are named as upstream names them, and are kept under those names."""
        super().__init__()
        form, self.kernel = form_of(tensors), nn.Module()
        assert form is not None
        self.form, self.method, self._names = form, method or form.default, list(tensors)
        for name, tensor in tensors.items():
            owner, key = (self.kernel if name.startswith("kernel.") else self), name.removeprefix("kernel.")
            if tensor.is_floating_point():
                owner.register_parameter(key, tensor if isinstance(tensor, nn.Parameter) else nn.Parameter(tensor))
            else:
                owner.register_buffer(key, tensor)
        # A bidirectional S4 has a second set of read-outs for the backward scan.
        both_ways = tensors["D"].ndim == 2 and len(tensors[form.read_out]) == 2 * len(tensors["D"])
        channels, _, state = dynamics_of(form, tensors).B.shape
        directions = ("forward", "backward")[: 1 + both_ways]
        self.sites = tuple(Site(path, direction, channels, state, selective=False) for direction in directions)

    def system(self) -> System:
        tensors = self.state_dict(keep_vars=True)
        return discretise(dynamics_of(self.form, {name: tensors[name] for name in self._names}), self.method)

    def forward(self, features: Tensor) -> Tensor:
        passage, system = current_passage(), self.system()
        x = features.unflatten(2, (self.sites[0].channels, -1))
        if len(self.sites) == 1:
            return passage.scan(self.sites[0], FixedOperands(x, system)).transpose(2, 3).flatten(2)
        (ahead, behind), D = system.C.chunk(2, 1), system.D.chunk(2, 1)[0]
        y = passage.scan(self.sites[0], FixedOperands(x, replace(system, C=ahead, D=D)))
        back = passage.scan(self.sites[1], FixedOperands(x.flip(1), replace(system, C=behind, D=0 * D))).flip(1)
        # Upstream's backward kernel starts one step ahead.
        return (y + torch.cat([back[:, 1:], torch.zeros_like(back[:, :1])], 1)).transpose(2, 3).flatten(2)

    @torch.no_grad()
    def constrain(self) -> None:
        """S5's parameters, unlike the others', can describe an unstable pole."""
        if self.form.name == "s5":
            self.get_parameter("Lambda_re").clamp_(max=_SLOWEST_S5_DECAY)


class AdoptedLayer(InvariantLayer):
    """In place of the S4D or FFTConv class of state-spaces/s4, with their calling convention."""

    def __init__(self, stock: Any, path: str) -> None:
        method = getattr(stock.kernel, "disc", None) if not hasattr(stock.kernel, "P") else None
        if method not in (None, *Discretisation):
            raise InputError(f"{path} is discretised by {method!r}, which depends on the input's length.")
        super().__init__(own_tensors(stock), path, method and Discretisation(method))
        self.transposed = getattr(stock, "transposed", True)
        self.activation = getattr(stock, "activation", nn.Identity())
        self.output_linear = getattr(stock, "output_linear", None)

    def forward(self, x: Tensor, **_: Any) -> Any:  # type: ignore[override]
        y = super().forward(x.mT if self.transposed else x)
        if self.output_linear is None:
            return self.activation(y.mT if self.transposed else y), None
        y = self.output_linear(self.activation(y.mT))
        return y if self.transposed else y.mT, None


def own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    """The tensors of a layer and of its kernel, if it has one."""
    kernel = getattr(layer, "kernel", None)
    below = kernel.state_dict(prefix="kernel.", keep_vars=True) if isinstance(kernel, nn.Module) else {}
    return dict(layer.named_parameters(recurse=False)) | below


def fresh_layer(
    family: Family, path: str, width: int, state: int, init: Init, method: Discretisation | None
) -> InvariantLayer:
    """`state` counts real numbers in each channel, which is two for each complex mode."""
    D, log_dt = torch.randn(width), log_step_sizes(width)
    if family is Family.LMU:
        kernel = {"log_theta": -log_dt, "C": torch.randn(width, state)}
        return InvariantLayer({f"kernel.{name}": tensor for name, tensor in kernel.items()} | {"D": D}, path, method)
    poles, B, basis, P = initial_modes(init, modes := state // 2)
    C, decay = torch.randn(width, modes, dtype=basis.dtype) @ basis, (-poles.real).log()
    tensors: dict[str, Tensor]
    if family is Family.S5:
        writer = torch.linalg.solve(basis, torch.randn(modes, width, dtype=basis.dtype)) / width**0.5
        tensors = {"Lambda_re": poles.real, "Lambda_im": poles.imag, "log_step": log_step_sizes(modes, 1)}
        tensors |= {"B": writer, "C": C, "D": D}
    elif family is Family.DSS:
        kernel = {"Lambda_log_neg_re": decay, "Lambda_im": poles.imag, "log_dt": log_dt, "W": (C * B)[None]}
        tensors = {f"kernel.{name}": tensor for name, tensor in kernel.items()} | {"D": D[None]}
    else:
        kernel = {"A_real": decay.repeat(width, 1), "A_imag": -poles.imag.repeat(width, 1), "inv_dt": log_dt[:, None]}
        kernel |= {"B": B.repeat(1, width, 1), "C": C[None]}
        if family is Family.S4:  # at exactly zero, P would have no gradient
            kernel["P"] = (0.01 * torch.randn_like(B) if P is None else P).repeat(1, width, 1)
        tensors = {f"kernel.{name}": tensor for name, tensor in kernel.items()} | {"D": D[None]}
    real = {name: torch.view_as_real(t) if t.is_complex() else t for name, t in tensors.items()}
    return InvariantLayer({name: tensor.float().contiguous() for name, tensor in real.items()}, path, method)
