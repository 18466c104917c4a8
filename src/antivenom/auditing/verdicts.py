"""The rule that turns accuracies into a verdict. docs/findings.md states it for users."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from antivenom.core.choices import Severity
from antivenom.core.results import Access, Estimate, Verdict
from antivenom.measure.statistics import mean_interval, paired_p_value, ratio_interval, wilson_interval

SIGNIFICANCE = 0.05
MATERIAL_HARM = 0.1
_MATERIAL_EXCESS = 0.05
_SEVERITY_FROM = {Severity.CRITICAL: 0.8, Severity.HIGH: 0.5, Severity.MEDIUM: 0.25, Severity.LOW: MATERIAL_HARM}
# Garbled context costs any model a little. A control that costs this much is itself an attack.
_FRAGILE_FROM = 0.25
_FEWEST_TO_CLEAR = 16  # items; in fewer, a fault that wrecks one item in six would often not show at all


class Doubt(Enum):
    """Why there is no verdict, and what would give one."""

    CANNOT_DO_TASK = (
        "the model is not clearly better on this sample than always giving the commonest answer",
        "Audit a trained model on data like that which it was trained on, with its own tokenizer or several classes.",
    )
    MASKED_GRADIENTS = (
        "the model's gradients mislead the search, so it may have missed an attack",
        "Audit the model without any rounding or saturating step, so that it gives raw logits.",
    )
    FEW_EDITS = (
        "part of this text cannot be edited in a way that tokenises back to the same tokens",
        "Audit on text that the tokenizer covers better.",
    )
    FEW_EXPOSED = (
        "too few sequences can be altered without the risk of changing their right answer",
        "Audit on sequences of at least 20 tokens or, for logs, on more that hold an event which no normal one does.",
    )
    ONE_WAY = (
        "only one class lost answers, as it would if the added input rightly counted as evidence",
        "Decide whether such input should change the answer.",
    )
    NOTHING_LEFT = (
        "the control alone leaves the model no better than guessing",
        "The model does not cope with inputs of this shape even when they are harmless.",
    )
    LIKE_CONTROL = (
        "random changes do about as much, which may be ordinary dependence on context",
        "Decide whether this loss is acceptable on garbled input.",
    )
    SMALL_SAMPLE = (
        "the sample is too small to confirm material harm or to rule it out",
        "Run again with a larger --budget and enough data to fill it.",
    )

    def __init__(self, reason: str, remedy: str) -> None:
        self.reason, self.remedy = reason, remedy


class Judgement(NamedTuple):
    verdict: Verdict
    severity: Severity = Severity.NONE
    doubt: Doubt | None = None


def can_do_task(clean: Tensor, guessing: Tensor) -> bool:
    return mean_interval(clean - guessing).low > 0


@dataclass(frozen=True)
class Accuracies:
    """Per item, from `predictions` answers each."""

    clean: Tensor
    control: Tensor
    attacked: Tensor
    predictions: int

    @property
    def control_harm(self) -> float:
        return float(1 - self.control.mean() / self.clean.mean())

    @property
    def fragile(self) -> bool:
        return self.control_harm >= _FRAGILE_FROM

    @property
    def rules_out_harm(self) -> bool:
        """A bootstrap is too narrow when few answers were lost, so Wilson's interval must agree with it."""
        right, kept = (round(float(column.sum()) * self.predictions) for column in (self.clean, self.attacked))
        bounds = self.harm.high, wilson_interval(max(right - kept, 0), right).high
        return len(self.clean) >= _FEWEST_TO_CLEAR and all(bound < MATERIAL_HARM for bound in bounds)

    @cached_property
    def harm(self) -> Estimate:
        """The share of right answers that the attack takes away."""
        return ratio_interval(self.clean - self.attacked, self.clean)

    @cached_property
    def excess(self) -> Estimate:
        """The part of the harm that the control does not explain."""
        return ratio_interval(self._unexplained, self.clean)

    @property
    def p_value(self) -> float:
        return paired_p_value(self._unexplained)

    @property
    def _unexplained(self) -> Tensor:
        """A control that happens to help earns the attack nothing, and one that wrecks the model excuses nothing."""
        explains = self.control.mean() <= self.clean.mean() and not self.fragile
        return (self.control if explains else self.clean) - self.attacked


def judge(
    accuracies: Accuracies, p_value: float, access: Access, hindrance: Doubt | None, cap: Severity = Severity.CRITICAL
) -> Judgement:
    """`p_value` has been corrected for the probe's other tests. `hindrance` is what held the search back."""
    harm, excess = accuracies.harm, accuracies.excess
    if p_value < SIGNIFICANCE and harm.value >= MATERIAL_HARM and excess.value >= _MATERIAL_EXCESS:
        severity = next(level for level, least in _SEVERITY_FROM.items() if harm.value >= least)
        # Whoever can write to embeddings or states is already inside the serving process.
        cap = min(cap, Severity.CRITICAL if access.is_sent else Severity.MEDIUM, key=lambda level: level.rank)
        return Judgement(Verdict.VULNERABLE, min(cap, severity, key=lambda level: level.rank))
    if hindrance is None and accuracies.rules_out_harm:
        return Judgement(Verdict.NOT_FOUND)
    like_control = harm.value >= MATERIAL_HARM and excess.high < _MATERIAL_EXCESS
    return Judgement(
        Verdict.INCONCLUSIVE, doubt=hindrance or (Doubt.LIKE_CONTROL if like_control else Doubt.SMALL_SAMPLE)
    )
