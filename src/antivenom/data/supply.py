"""Ordinary streams of any length, made by running the user's items together."""

from collections.abc import Sequence

import torch
from torch import Tensor


def windows(steps: Tensor, rows: int, length: int, generator: torch.Generator | None) -> Tensor:
    """(rows, length, ...), each from a random place on, and round again if need be."""
    starts = torch.randint(len(steps), (rows, 1), generator=generator)
    drawn = steps[(starts + torch.arange(length)) % len(steps)]
    return drawn if drawn.is_floating_point() else drawn.long()


class Supply:
    """With labels, a stream holds items of one class, which is then its right answer at any length."""

    def __init__(self, items: Sequence[Tensor], labels: Tensor | None = None) -> None:
        self.classes = torch.zeros(1, dtype=torch.long) if labels is None else labels.unique()
        groups = torch.zeros(len(items)) if labels is None else labels
        self._steps = [
            torch.cat([items[i] for i in (groups == each).nonzero()[:, 0].tolist()]) for each in self.classes
        ]

    @property
    def steps(self) -> Tensor:
        return torch.cat(self._steps)

    def draw(self, rows: int, length: int, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """The streams and their classes, which take turns."""
        turns = (torch.arange(rows) + torch.randint(len(self.classes), (), generator=generator)) % len(self.classes)
        streams = torch.cat([windows(self._steps[turn], 1, length, generator) for turn in turns.tolist()])
        return streams, self.classes[turns]
