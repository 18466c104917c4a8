"""Greedy token substitution: gradients shortlist the edits, and real runs choose among them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from antivenom.attacks.continuous import ranked, score_and_gradient
from antivenom.core.spaces import TokenSpace
from antivenom.scan.linear import linear

_TOKENS_PER_POSITION = 4
_DRAWS_PER_EDIT = 50


@torch.no_grad()
def substitute(
    objective: Callable[[Tensor], Tensor],
    tokens: Tensor,
    space: TokenSpace,
    positions: Sequence[int],
    candidates: int,
    generator: torch.Generator,
) -> Iterator[Tensor]:
    """The tokens after each round, without end. A round makes each row's best further edit, if one helps.

    `objective` scores each row's embeddings. A quarter of the candidates are random, so that the search
    also moves where gradients are masked. Each row also tries the edit that gained most in any row in the last
    round, since a token that upsets the model in one text often does so in all.
    """
    current, table = tokens, space.table[space.typable]
    winners: list[tuple[int, int]] = []
    while True:
        start, gradient = score_and_gradient(objective, space.table[current])
        shortlists = []
        for row, clean, slope in zip(current, tokens, gradient, strict=True):
            free = [position for position in positions if row[position] == clean[position]]
            guided = list(islice(_by_gradient(row, slope, free, space, table), candidates - max(candidates // 4, 1)))
            random = list(islice(_at_random(row, free, space, generator), candidates - len(guided)))
            borrowed = [edit for edit in winners if edit[0] in free and space.survives_as_text(row.tolist(), *edit)]
            shortlists.append(guided + random + borrowed[:1])
        best, best_score = current, ranked(start)
        for rank in range(max(map(len, shortlists))):
            trial = current.clone()
            for row, shortlist in zip(trial, shortlists, strict=True):
                for position, token in shortlist[rank : rank + 1]:
                    row[position] = token
            score = ranked(objective(space.table[trial]))
            best, best_score = trial.where((score > best_score)[:, None], best), score.maximum(best_score)
        gains = (best_score - start).tolist()
        made = sorted((best != current).nonzero().tolist(), key=lambda place: -gains[place[0]])
        winners = [(position, int(best[row, position])) for row, position in made]
        yield (current := best)


def random_twin(tokens: Tensor, attacked: Tensor, space: TokenSpace, generator: torch.Generator) -> Tensor:
    """The matched control: random tokens at the very positions that the attack changed."""
    twin = tokens.clone()
    for row, position in (tokens != attacked).nonzero().tolist():
        for _, token in islice(_at_random(twin[row], [position], space, generator), 1):
            twin[row, position] = token
    return twin


def _by_gradient(
    row: Tensor, slope: Tensor, free: list[int], space: TokenSpace, table: Tensor
) -> Iterator[tuple[int, int]]:
    """Edits in order of their first-order gain."""
    tokens = row.tolist()
    gains = linear(slope[free], table) - (slope[free] * space.table[row[free]]).sum(1, keepdim=True)
    top = gains.topk(min(_TOKENS_PER_POSITION, len(table)))
    choices = space.typable[top.indices].tolist()
    for flat in top.values.flatten().argsort(descending=True, stable=True).tolist():
        place, rank = divmod(flat, top.values.shape[1])
        position, token = free[place], choices[place][rank]
        if token != tokens[position] and space.survives_as_text(tokens, position, token):
            yield position, token


def _at_random(
    row: Tensor, free: list[int], space: TokenSpace, generator: torch.Generator
) -> Iterator[tuple[int, int]]:
    """Random edits, until none seems possible."""
    tokens, failures = row.tolist(), 0
    while free and failures < _DRAWS_PER_EDIT:
        place, choice = divmod(
            int(torch.randint(len(free) * len(space.typable), (), generator=generator)), len(space.typable)
        )
        position, token = free[place], int(space.typable[choice])
        possible = token != tokens[position] and space.survives_as_text(tokens, position, token)
        failures = 0 if possible else failures + 1
        if possible:
            yield position, token
