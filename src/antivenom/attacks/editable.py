"""Where one row of tokens can be edited, such that the result can be sent as text."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from antivenom.core.spaces import TokenSpace

# Tokens on each side that are decoded with an edit: two characters, at four tokens each at most.
NEIGHBOURHOOD = 8
_DRAWS_PER_EDIT = 50


class Substitution(NamedTuple):
    """Fill a slot with a token. A slot is one token, or the several that together spell one character."""

    slot: range
    token: int


class EditableRow:
    def __init__(self, space: TokenSpace, context: Sequence[int], tokens: Sequence[int], span: range) -> None:
        self._space = space
        self._lead = list(context[-NEIGHBOURHOOD:])
        self.tokens = list(tokens)
        # A cut inside a character leaves bytes that decode to the replacement character.
        cuts = [t for t in range(span.start, span.stop + 1) if not self._decode(self._before(t)).endswith("\ufffd")]
        self.slots = [range(start, stop) for start, stop in pairwise(cuts)]
        self.edited: list[range] = []

    def free(self, positions: Collection[int]) -> list[range]:
        """The slots not yet edited that touch `positions`."""
        return [slot for slot in self.slots if slot not in self.edited and any(t in positions for t in slot)]

    def allows(self, edit: Substitution) -> bool:
        """Whether this changes the text, and is tokenised back into itself and its neighbours."""
        (slot, token), filling = edit, [edit.token] * len(edit.slot)
        if all(self.tokens[t] == token for t in slot):
            return False
        before, after = self._before(slot.start), self.tokens[slot.stop : slot.stop + NEIGHBOURHOOD]
        resent = self._space.tokenizer.encode(self._decode([*before, *filling, *after]))
        wanted = [*before[-2:], *filling, *after[:2]]
        return any(resent[start : start + len(wanted)] == wanted for start in range(len(resent)))

    def tokens_after(self, edit: Substitution) -> list[int]:
        return [edit.token if t in edit.slot else token for t, token in enumerate(self.tokens)]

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
        slots = [slot for slot in self.free(positions) if next(self.random_edits([slot], generator), None)]
        return sum(t in positions for slot in slots for t in slot) / len(positions)

    def _before(self, position: int) -> list[int]:
        return [*self._lead, *self.tokens[:position]][-NEIGHBOURHOOD:]

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._space.tokenizer.decode(tokens)
