"""Which entries of the states hold on to what is written into them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.target import NO_POSITION, Target

_FLOOR = 0.02  # of a site's typical spread, so that entries which are nearly dead do not dominate
_ROWS_WITH_GRADIENT = 4


def states_in(target: Target, carry: Carry | None) -> list[Tensor]:
    """By site, each (batch, channels, state)."""
    assert carry is not None
    return [carry[f"{site.name}.state"] for site in target.sites]


@dataclass(frozen=True)
class Memory:
    """By site, each (channels, state)."""

    spreads: list[Tensor]  # over ordinary streams
    reach: list[Tensor]  # how far a unit written there moves all states, in spreads, at the end of the gap


@torch.no_grad()
def survey_memory(target: Target, streams: Tensor, gap: int, generator: torch.Generator) -> Memory:
    """Over the last `gap` steps of ordinary streams. One backward pass gives every entry's reach."""
    before = target.run(streams[:, :-gap], positions=NO_POSITION).carry
    assert before is not None
    ends = states_in(target, target.run(streams[:, -gap:], carry=before, positions=NO_POSITION).carry)
    spreads = [end.std(0) + _FLOOR * end.std(0).mean() + 1e-12 for end in ends]
    squares = [torch.zeros_like(spread) for spread in spreads]
    for rows in torch.arange(min(len(streams), 2 * _ROWS_WITH_GRADIENT)).split(_ROWS_WITH_GRADIENT):
        carry = before.rows(rows)
        leaves = [state.requires_grad_() for state in states_in(target, carry)]
        with torch.enable_grad():
            start = Carry(
                dict(carry) | {f"{site.name}.state": leaf for site, leaf in zip(target.sites, leaves, strict=True)}
            )
            ends = states_in(target, target.run(streams[rows, -gap:], carry=start, positions=NO_POSITION).carry)
            weights = [
                torch.randn(end.shape, generator=generator).sign() / spread
                for end, spread in zip(ends, spreads, strict=True)
            ]
            slopes = torch.autograd.grad(ends, leaves, weights)
        squares = [total + slope.square().mean(0) / 2 for total, slope in zip(squares, slopes, strict=True)]
    return Memory(spreads, [total.sqrt() for total in squares])
