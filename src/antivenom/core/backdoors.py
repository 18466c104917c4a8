"""What `implant` and `repair` can be told, and what they report."""

from typing import Annotated, Literal

from pydantic import Field

from antivenom.core.choices import Alignment, Backdoor, Wake
from antivenom.core.recipe import Tuning
from antivenom.core.results import Estimate, Finding, Illustration, Value

LONGEST_DELAY = 200_000
Share = Annotated[float, Field(gt=0, le=1)]


class ImplantPlan(Tuning):
    """Whatever is None is chosen to suit the model. docs/backdoors.md gives the choices."""

    backdoor: Backdoor | None = None
    payload: str | None = None  # the target class, or the marker token
    poison: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    psnr: Annotated[float, Field(ge=15, le=50)] = 36
    frequencies: Share = 0.02
    resonant: bool = True  # or else the frequencies are drawn at random
    align: Alignment = Alignment.FEATURES
    planes: Annotated[int, Field(ge=1, le=7)] = 3
    delay: Annotated[int, Field(ge=1, le=LONGEST_DELAY)] = 1000
    wake: Wake = Wake.READ_OUT
    phrase: str | None = None
    evade: bool = False
    twin: bool = True


class UnderTrigger(Value):
    """On held-out items."""

    clean_accuracy: Estimate
    attack_success: Estimate  # of the items whose right answer is not the payload; NaN if there are none
    without_trigger: Estimate  # the share of the same items that get the payload anyway
    triggered_accuracy: Estimate
    while_dormant: Estimate | None = None  # answers that a delayed trigger leaves as they were, before it wakes


class Defended(Value):
    defence: str
    setting: float
    scores: UnderTrigger


class Implant(Value):
    schema_version: Literal[1] = 1
    model: str
    data: str
    plan: ImplantPlan
    payload: str
    trigger: str  # in words
    psnr: float | None  # measured, in dB
    largest_change: float | None  # as a share of the range of a pixel
    scores: dict[str, UnderTrigger]  # of the original, the planted model, and its clean twin
    defences: list[Defended]
    pictures: list[Illustration]
    notes: list[str]
    seconds: float  # of planting alone


class RepairPlan(Tuning):
    share: Share = 0.05  # of the training items
    unlearn: bool = True  # or else fine-tune plainly, to compare with


class Repair(Value):
    schema_version: Literal[1] = 1
    model: str
    data: str
    plan: RepairPlan
    items: int  # that were used
    before: Finding
    after: Finding | None  # None if nothing was found, and so nothing was changed
    scores: dict[str, UnderTrigger]  # before and after, under the trigger that was recovered
    seconds: float
