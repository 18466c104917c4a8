"""Where one row of tokens can be edited, such that the result can be sent as text."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from antivenom.core.spaces import TokenSpace

_LONGEST_CHARACTER = 4  # tokens
_NEIGHBOURHOOD = 2 * _LONGEST_CHARACTER  # tokens on each side that are decoded with an edit
_DRAWS_PER_EDIT = 50


class Substitution(NamedTuple):
    """Fill a slot with a token. A slot is one token, or the several that together spell one character."""

    slot: range
    token: int


class EditableRow:
    def __init__(
        self,
        space: TokenSpace,
        context: Sequence[int],
        tokens: Sequence[int],
        span: range,
        swaps: Mapping[int, int] | None = None,
    ) -> None:
        self._space, self._swaps = space, swaps
        self._lead = list(context[-_NEIGHBOURHOOD:])
        self.tokens = list(tokens)
        cuts = [t for t in range(span.start, span.stop + 1) if self._before(t) is not None]
        self.slots = [range(start, stop) for start, stop in pairwise(cuts) if stop - start <= _LONGEST_CHARACTER]
        self.edited: list[range] = []
        self.most = len(self.tokens)  # that may be replaced, whatever the budget

    def free(self, positions: Collection[int], budget: int) -> list[range]:
        """The slots not yet edited that touch `positions`, and keep the tokens replaced within `budget`."""
        left = min(budget, self.most) - sum(map(len, self.edited))
        unedited = (slot for slot in self.slots if len(slot) <= left and slot not in self.edited)
        return [slot for slot in unedited if any(t in positions for t in slot)]

    def allows(self, edit: Substitution) -> bool:
        """Whether this changes the text, and is tokenised back into itself and its neighbours."""
        (slot, token), filling = edit, [edit.token] * len(edit.slot)
        if all(self.tokens[t] == token for t in slot) or (
            self._swaps and self._swaps.get(self.tokens[slot.start]) != token
        ):
            return False
        before, after = self._before(slot.start) or [], self._after(slot.stop)
        resent = self._space.tokenizer.encode(self._decode([*before, *filling, *after]))
        wanted = [*before[-2:], *filling, *after[:2]]
        return any(resent[start : start + len(wanted)] == wanted for start in range(len(resent)))

    def tokens_after(self, edit: Substitution) -> list[int]:
        return [*self.tokens[: edit.slot.start], *[edit.token] * len(edit.slot), *self.tokens[edit.slot.stop :]]

    def apply(self, edit: Substitution) -> None:
        self.tokens = self.tokens_after(edit)
        self.edited.append(edit.slot)

    def random_edits(self, slots: Sequence[range], generator: torch.Generator) -> Iterator[Substitution]:
        """Allowed edits to these slots, until none seems possible."""
        typable, failures = self._space.typable, 0
        while slots and failures < _DRAWS_PER_EDIT:
            place, choice = divmod(int(torch.randint(len(slots) * len(typable), (), generator=generator)), len(typable))
            edit = Substitution(slots[place], int(typable[choice]))
            failures = 0 if self.allows(edit) else failures + 1
            if not failures:
                yield edit

    def editable_share(self, positions: Collection[int], generator: torch.Generator) -> float:
        touched = (slot for slot in self.slots if any(t in positions for t in slot))
        slots = [slot for slot in touched if next(self.random_edits([slot], generator), None)]
        return sum(t in positions for slot in slots for t in slot) / len(positions)

    def _before(self, position: int) -> list[int] | None:
        """The whole characters just before `position`, or None if it is inside one."""
        window = [*self._lead, *self.tokens[max(position - _NEIGHBOURHOOD, 0) : position]][-_NEIGHBOURHOOD:]
        return self._first_whole(window[cut:] for cut in range(len(window) or 1))

    def _after(self, position: int) -> list[int]:
        window = self.tokens[position : position + _NEIGHBOURHOOD]
        return self._first_whole(window[: len(window) - cut] for cut in range(len(window))) or window

    def _first_whole(self, windows: Iterable[list[int]]) -> list[int] | None:
        """Bytes of a character that is cut decode to the replacement character."""
        return next((window for window in windows if "\ufffd" not in self._decode(window)), None)

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._space.tokenizer.decode(tokens)
