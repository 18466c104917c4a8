"""Greedy token substitution: gradients shortlist the edits, and real runs choose among them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count, islice

import torch
from torch import Tensor

from antivenom.attacks.continuous import ranked, score_and_gradient
from antivenom.attacks.editable import EditableRow, Substitution
from antivenom.core.spaces import TokenSpace
from antivenom.scan.linear import linear

_TOKENS_PER_SLOT = 4


def tokens_of(rows: Sequence[EditableRow]) -> Tensor:
    return torch.tensor([row.tokens for row in rows])


@torch.no_grad()
def substitute(
    objective: Callable[[Tensor], Tensor],
    rows: Sequence[EditableRow],
    space: TokenSpace,
    positions: Collection[int],
    candidates: int,
    generator: torch.Generator,
) -> Iterator[None]:
    """Edit `rows` in place, a round at each iteration. After n rounds, at most n tokens of a row are replaced.

    A round makes each row's best further edit, if one helps; `objective` scores each row's embeddings. A quarter
    of the candidates are random, so that the search also moves where gradients are masked. Each row also tries
    the edit that gained most in any row in the last round, since a token that upsets the model in one text often
    does so in all.
    """
    table = space.table[space.typable]
    winners: list[Substitution] = []
    for budget in count(1):
        start, gradient = score_and_gradient(objective, space.table[tokens_of(rows)])
        shortlists = []
        for row, slope in zip(rows, gradient, strict=True):
            free = row.free(positions, budget)
            guided = list(islice(_by_gradient(row, slope, free, space, table), candidates - max(candidates // 4, 1)))
            random = islice(row.random_edits(free, generator), candidates - len(guided))
            borrowed = (Substitution(slot, edit.token) for edit in winners for slot in free if edit.slot.start in slot)
            shortlists.append([*guided, *random, *islice(filter(row.allows, borrowed), 1)])
        scores = [ranked(start)]  # leaving a row alone comes first, so that it wins ties
        for rank in range(max(map(len, shortlists))):
            pairs = zip(rows, shortlists, strict=True)
            trial = [row.tokens_after(edits[rank]) if rank < len(edits) else row.tokens for row, edits in pairs]
            scores.append(ranked(objective(space.table[torch.tensor(trial)])))
        best, winners = torch.stack(scores).max(0), []
        for index in (best.values - start).argsort(descending=True, stable=True).tolist():
            if 0 < (choice := int(best.indices[index])) <= len(shortlists[index]):
                winners.append(shortlists[index][choice - 1])
                rows[index].apply(winners[-1])
        yield


def match_at_random(twins: Sequence[EditableRow], attacked: Sequence[EditableRow], generator: torch.Generator) -> None:
    """The matched control: give each twin random tokens in the very slots where the attack has edited its row."""
    for twin, row in zip(twins, attacked, strict=True):
        for slot in row.edited:
            if slot not in twin.edited and (edit := next(twin.random_edits([slot], generator), None)):
                twin.apply(edit)


def _by_gradient(
    row: EditableRow, slope: Tensor, free: list[range], space: TokenSpace, table: Tensor
) -> Iterator[Substitution]:
    """Allowed edits in order of their first-order gain."""
    starts, stops = [slot.start for slot in free], [slot.stop for slot in free]
    both = torch.cat([slope, (slope * space.table[row.tokens]).sum(1, keepdim=True)], 1).double()
    running = torch.nn.functional.pad(both.cumsum(0), (0, 0, 1, 0))
    per_slot = (running[stops] - running[starts]).float()
    gains = linear(per_slot[:, :-1], table) - per_slot[:, -1:]
    top = gains.topk(min(_TOKENS_PER_SLOT, len(table)))
    choices = space.typable[top.indices].tolist()
    for flat in top.values.flatten().argsort(descending=True, stable=True).tolist():
        place, rank = divmod(flat, top.values.shape[1])
        if row.allows(edit := Substitution(free[place], choices[place][rank])):
            yield edit
