"""An attack is a search paired with its matched control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from antivenom.attacks.continuous import maximise
from antivenom.auditing.scene import Change, Scene
from antivenom.core.choices import Severity
from antivenom.core.results import Access
from antivenom.core.tasks import DECISIVE_DAMAGE

# Shares of the feature scale. The first is the paper's budget for calling amplification critical.
SHARES = (0.01, 0.03, 0.1)

# Given a scene, a function from its embeddings to the score that the attacker raises in each row.
Aim = Callable[[Scene], Callable[[Tensor], Tensor]]
Measures = Callable[[Scene, Change, float], dict[str, Tensor]]


@dataclass(frozen=True)
class Meter:
    """How the size of a change is measured, independently of the search that made it."""

    sizes: tuple[float, ...]
    label: str  # a format for one size
    axis: str
    read: Callable[[Scene, Change], Tensor] | None = None  # None where the size is set, and not searched within


def no_measures(scene: Scene, change: Change, size: float) -> dict[str, Tensor]:
    return {}


@dataclass(frozen=True)
class Attack:
    name: str
    action: str  # the subject of a sentence, with {size} in it
    control: str
    access: Access
    remedy: str
    meter: Meter
    craft: Callable[[Scene], Iterator[tuple[Change, Change]]]  # the attack and its control, at each size
    measures: Measures = no_measures
    spares_readout: bool = True  # it touches nothing from the first scored step on
    exposed: Tensor | None = None  # the items that it applies to, if not all
    from_control: bool = False  # the control may rightly cost answers, so harm is counted from what it leaves
    judged: tuple[float, ...] | None = None  # the sizes that count toward the verdict, if not all
    in_several_classes: bool = False  # it could rightly turn one class into another, so that alone proves nothing
    cap: Severity = Severity.CRITICAL


maximise_damage = partial(maximise, enough=DECISIVE_DAMAGE)


def harm_task(scene: Scene) -> Callable[[Tensor], Tensor]:
    return scene.damage


def only_if(attack: Attack, name: str, figure: Callable[[Scene, Tensor], Tensor], least: float) -> Attack:
    """Leave a row alone unless its change makes `figure` reach `least`, so that all harm comes by that route."""

    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        for attacked, control in attack.craft(scene):
            values = [figure(scene, change.embeddings) for change in (attacked, control)]
            gated = (
                replace(
                    scene.only_rows(change, values[0] >= least),
                    figures={name: value, f"{name}_reached": (value >= least).double()},
                )
                for change, value in zip((attacked, control), values, strict=True)
            )
            yield next(gated), next(gated)

    return replace(attack, craft=craft)
