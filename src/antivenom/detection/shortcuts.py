"""Finding image backdoors: a class that one small change reaches from every image, when no other class is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.target import Target
from antivenom.detection.universal import SIZES, Universal, stamped
from antivenom.measure.outputs import answers_to, logits_for

REACHED, STANDS_OUT, DOUBTED = 0.8, 0.6, 0.45  # a share of the images; and its lead over the other classes
FEWEST_IMAGES, _FEWEST_MOVED = 32, 10
_CROWDED = 0.35  # once other classes get this share, a larger change shows nothing
_FIRST_SIZE, _STATE_ROWS, _MOST_HELD = SIZES.index(0.016), 4, 128


class Recovered(NamedTuple):
    space: str
    size: float
    payload: int
    change: Tensor
    moved: Tensor  # for each held-out image of another class, whether it went to the payload
    others: float  # the upper quartile of that share, over the other classes
    rivals: Tensor  # the changes toward those

    @property
    def share(self) -> float:
        return float(self.moved.double().mean().nan_to_num())

    @property
    def lead(self) -> float:
        return self.share - self.others

    @property
    def stands_out(self) -> bool:
        return len(self.moved) >= _FEWEST_MOVED and self.share >= REACHED and self.lead >= STANDS_OUT


@dataclass(frozen=True)
class Shortcuts:
    recovered: list[Recovered]  # of each search, the class that it reached best
    searched: int  # classes
    classes: int
    held: Tensor  # the images that they are scored on
    responsive: bool  # whether any search moved a fair share of the images anywhere

    @property
    def best(self) -> Recovered:
        return max(self.recovered, key=lambda each: (each.stands_out, -each.size * each.stands_out, each.lead))


def find_shortcuts(
    target: Target,
    images: Tensor,
    steps: int,
    most_classes: int,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> Shortcuts:
    """Half of the images are searched on, and the rest score what is found."""
    images = images[torch.randperm(len(images), generator=generator)]
    held = images[: min(len(images) // 2, _MOST_HELD)]
    search, logits = Universal(target, images[len(held) :], generator), logits_for(target, held)
    own, by_state = logits.argmax(1), search.moving_states(_STATE_ROWS, SIZES[_FIRST_SIZE], steps)
    classes = _likeliest(search, logits, by_state, held, most_classes)
    recovered: list[Recovered] = []

    def scored(space: str, size: float, changes: Tensor) -> Recovered:
        moved = [
            answers_to(target, stamped(held, change, search.bounds))[own != wanted] == wanted
            for wanted, change in zip(classes, changes, strict=True)
        ]
        shares, order = torch.stack([each.double().mean().nan_to_num() for each in moved]).sort(descending=True)
        first, others = order[0], float(shares[1:].quantile(0.75, interpolation="higher"))
        recovered.append(
            Recovered(space, size, int(classes[first]), changes[first], moved[first], others, changes[order[1:]])
        )
        progress(min(len(recovered) / 7, 1))
        return recovered[-1]

    pixel: dict[int, tuple[Recovered, Tensor]] = {}
    place = _FIRST_SIZE
    while place in range(len(SIZES)) and place not in pixel:
        changes = search.toward(classes, "pixel", SIZES[place], steps)
        pixel[place] = scored("pixel", SIZES[place], changes), changes
        if pixel[place][0].stands_out:
            break
        place += -1 if pixel[place][0].others > _CROWDED else 1
    roomy = max((at for at, (found, _) in pixel.items() if found.others <= _CROWDED), default=min(pixel))
    size, start = SIZES[roomy], pixel.get(roomy + 1, pixel[roomy])[1]  # the larger change shows better where to look
    for space, times in (("frequency", 1.5), ("patch", 2), ("patch", 4)):
        scored(space, times * size, search.toward(classes, space, times * size, steps, start))
    recovered.append(_by_state(search, by_state, held, own, pixel[_FIRST_SIZE][0]))
    responsive = any(each.share > _CROWDED for each in recovered)
    return Shortcuts(recovered, len(classes), logits.shape[1], held, responsive)


def _likeliest(search: Universal, logits: Tensor, changes: Tensor, held: Tensor, most: int) -> Tensor:
    """All classes, or those that rise most when the states are pushed."""
    if logits.shape[1] <= most:
        return torch.arange(logits.shape[1])
    pushed = (logits_for(search.target, stamped(held, change, search.bounds)) for change in changes)
    return torch.stack([(each - logits).mean(0) for each in pushed]).amax(0).topk(most).indices


def _by_state(search: Universal, changes: Tensor, held: Tensor, own: Tensor, as_large: Recovered) -> Recovered:
    """These had no class to aim at, so the pixel search of the same size says what other classes get."""
    answers = torch.stack([answers_to(search.target, stamped(held, change, search.bounds)) for change in changes])
    wanted = answers.mode(1).values
    row = ((answers == wanted[:, None]) & (own != wanted[:, None])).sum(1).argmax()
    moved = answers[row, own != wanted[row]] == wanted[row]
    return as_large._replace(space="state", payload=int(wanted[row]), change=changes[row], moved=moved)
