"""Comparing a scan, on its own device, with the float64 reference on the CPU."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from antivenom.core.operands import Operands, Scanned
from antivenom.scan.reference import reference_scan

Backend = Callable[[Operands, Tensor, bool, bool], Scanned]
# More than one pair of rows, chunk and group, with the last chunk and block of channels left incomplete.
_BATCH, _LENGTH, _GROUPS, _GROUP_WIDTH = 4, 37, 2, 11
_TOLERANCE = 1e-4


class Variant(NamedTuple):
    """All that decides which kernel is compiled."""

    size: int
    one_decay: bool
    skips: bool
    gated: bool
    raw_dt: bool
    record: bool
    paired: bool

    @classmethod
    def of(cls, ops: Operands, record: bool, paired: bool) -> Self:
        present = ops.D is not None, ops.z is not None
        return cls(ops.B.shape[3], ops.A.shape[1] == 1, *present, ops.raw_dt, record, paired and record)

    def sample(self, batch: int, length: int, groups: int, group_width: int) -> dict[str, Tensor]:
        """An initial state and operands, always the same ones, with both slow and fast decays."""
        generator, channels = torch.Generator().manual_seed(0), groups * group_width
        like_x, like_B = (batch, length, channels), (batch, length, groups, self.size)
        shapes: dict[str, tuple[int, ...]] = {"x": like_x, "dt": like_x, "B": like_B, "C": like_B}
        shapes |= {"state": (batch, channels, self.size), "A": (channels, 1 if self.one_decay else self.size)}
        if self.skips:
            shapes["D"] = (channels,)
        if self.gated:
            shapes["z"] = like_x
        drawn = {name: torch.randn(shape, generator=generator, device="cpu") for name, shape in shapes.items()}
        return drawn | {"A": -(2 * drawn["A"] - 2).exp(), "dt": 3 * drawn["dt"] if self.raw_dt else drawn["dt"].abs()}


def errors(backend: Backend, device: torch.device, variant: Variant, sample: dict[str, Tensor]) -> dict[str, float]:
    """The relative error of each result and each gradient."""
    found = _results(backend, variant, {name: tensor.to(device, torch.float32) for name, tensor in sample.items()})
    exact = _results(reference_scan, variant, {name: tensor.double() for name, tensor in sample.items()})
    return {name: float((found[name] - each).norm() / each.norm().clamp(min=1e-30)) for name, each in exact.items()}


def fault(backend: Backend, device: torch.device, variant: Variant) -> str | None:
    """What the backend gets wrong, if anything."""
    # The first scan may come inside a checkpoint, whose hooks would take the check's saved tensors for its own.
    with torch.inference_mode(False), torch.enable_grad(), saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        found = errors(backend, device, variant, variant.sample(_BATCH, _LENGTH, _GROUPS, _GROUP_WIDTH))
    return next((f"{name} is off by {error:.1e}" for name, error in found.items() if not error <= _TOLERANCE), None)


def _results(backend: Backend, variant: Variant, sample: dict[str, Tensor]) -> dict[str, Tensor]:
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in sample.items()}
    ops = Operands(**{name: leaf for name, leaf in leaves.items() if name != "state"}, raw_dt=variant.raw_dt)
    y, final, sums = backend(ops, leaves["state"], variant.record, variant.paired)
    results = {"y": y, "the final state": final}
    if sums is not None:
        results |= zip(("the norm", "the step change", "the distance", "the step size"), sums.unbind(2), strict=True)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(each.shape, generator=generator, device="cpu").to(each) for each in results.values()]
    gradients = torch.autograd.grad(list(results.values()), list(leaves.values()), weights)
    results |= zip((f"the gradient of {name}" for name in leaves), gradients, strict=True)
    return {name: each.detach().cpu().double() for name, each in results.items()}
