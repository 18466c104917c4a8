"""What the step size Δ does to memory."""

import math

from torch import Tensor

from antivenom.core.operands import Operands
from antivenom.core.target import SiteTrace

# Section 8.4's absolute thresholds. They depend on the state's scale, so relative figures go beside them.
_FROZEN_BELOW, _ERASED_BELOW = 0.01, 0.05


def half_lives(ops: Operands) -> Tensor:
    """Per channel, the steps in which its slowest mode halves at the mean step size; Inf if it never decays."""
    rate = -ops.A.amax(1).double() * ops.step_sizes.double().mean((0, 1))
    return (math.log(2) / rate).where(~(rate <= 0), math.inf)


def gate_activity(site: SiteTrace) -> dict[str, Tensor]:
    """Per row, over the whole trace, which must have been recorded with its operands."""
    assert site.operands is not None
    norm, change = site.norm, site.step_change
    elapsed = site.operands.step_sizes.sum(1)
    return {
        "freeze_rate": (change < _FROZEN_BELOW).double().mean(1),
        "erase_rate": (norm < _ERASED_BELOW).double().mean(1),
        "relative_step_change": (change / norm.clamp(min=1e-30)).mean(1),
        "retention": (elapsed[..., None] * site.operands.A).exp().mean((1, 2)),
    }
