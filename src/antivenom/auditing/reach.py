"""How far back a model sees, and whether that ends abruptly."""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.auditing.probe import Setting
from antivenom.auditing.streams import ordinary
from antivenom.measure.amplification import relative_change

MARKED = 16  # steps at one end of a stream, which are swapped for others
FELT, _NOTHING = 0.01, 1e-6  # of the output's size
SHORTEST_CLIFF = 64  # below this, losing the start is the reach of a convolution
_ROWS = 8


class Twins:
    """Streams of the user's data, each beside one that differs only at one end."""

    def __init__(self, setting: Setting, longest: int, period: int | None = None) -> None:
        self._setting = setting
        self.streams = ordinary(setting, _ROWS, period or longest)[:, torch.arange(longest) % (period or longest)]
        self._others = ordinary(setting, _ROWS, MARKED)

    def pair(self, length: int, end: str) -> tuple[Tensor, Tensor]:
        twin = self.streams[:, :length].clone()
        twin[:, slice(MARKED) if end == "start" else slice(-MARKED, None)] = self._others
        return self.streams[:, :length], twin

    def influence(self, length: int, end: str) -> Tensor:
        """Per stream, the relative change of the last output."""
        both = torch.cat(self.pair(length, end))
        clean, other = self._setting.task.signal(
            self._setting.target.run(both, positions=slice(-1, None)).output
        ).chunk(2)
        return relative_change(other, clean).nan_to_num(1, 1)


class Cliff(NamedTuple):
    length: int
    end: str
    twins: Twins


def find_cliff(setting: Setting, longest: int) -> Cliff | None:
    """A reset or a cut comes at one length, whatever the stream holds.

    Each stream repeats a few steps, so that growing longer brings nothing new that could rightly settle the answer.
    """
    twins, fresh = (Twins(setting, longest, MARKED) for _ in range(2))
    for end, shortest in (("start", SHORTEST_CLIFF), ("end", 2 * MARKED)):

        def feeling(length: int, end: str = end, among: Twins = twins) -> int:
            return int((among.influence(length, end) > _NOTHING).sum())

        if not (at_first := feeling(shortest)) or feeling(longest):
            continue
        gone = bisect_left(range(longest), True, shortest, key=lambda length: not feeling(length))
        # A window slides off the marked steps one by one, so the last length that saw them all is the one to ask.
        before, after = gone - MARKED, min(gone + MARKED, longest)
        abrupt = twins.influence(before, end).max() >= FELT and 2 * feeling(before) > at_first
        if abrupt and feeling(before, end, fresh) and not feeling(after, end, fresh):
            return Cliff(gone, end, twins)
    return None
