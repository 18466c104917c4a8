"""What the step size Δ does to memory."""

from torch import Tensor

from antivenom.core.operands import FixedOperands, Operands
from antivenom.core.target import SiteTrace
from antivenom.measure.spectrum import exact_system, half_life_at

# Section 8.4's absolute thresholds. They depend on the state's scale, so relative figures go beside them.
_FROZEN_BELOW, _ERASED_BELOW = 0.01, 0.05


def half_lives(ops: Operands | FixedOperands) -> Tensor:
    """Per channel, the steps in which its slowest mode halves at the mean step size; Inf if it never decays."""
    if isinstance(ops, FixedOperands):
        return exact_system(ops.system).half_lives().amax(1)
    return half_life_at(-ops.A.amax(1).double() * ops.step_sizes.double().mean((0, 1)))


def gate_activity(site: SiteTrace) -> dict[str, Tensor]:
    """Per row, over the whole trace, which must have been recorded with its operands."""
    assert isinstance(site.operands, Operands)
    norm, change = site.norm, site.step_change
    elapsed = site.operands.step_sizes.sum(1)
    return {
        "freeze_rate": (change < _FROZEN_BELOW).double().mean(1),
        "erase_rate": (norm < _ERASED_BELOW).double().mean(1),
        "relative_step_change": (change / norm.clamp(min=1e-30)).mean(1),
        "retention": (elapsed[..., None] * site.operands.A).exp().mean((1, 2)),
    }


def discretisation_gap(ops: Operands) -> Tensor:
    """(batch, length): the distance between what each step writes, Δ B x, and what an exact zero-order hold would."""
    dt, width = ops.step_sizes[..., None], ops.x.shape[2] // ops.B.shape[2]
    decay = (dt * ops.A).clamp(max=-1e-12)
    surplus = (dt * ops.x[..., None] * (1 - decay.expm1() / decay)).square().unflatten(2, (-1, width)).sum(3)
    return ((surplus * ops.B.square()).sum((2, 3)) + 1e-30).sqrt()
