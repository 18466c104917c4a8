"""Which entries of the states hold on to what is written into them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.target import NO_POSITION, Target, Trace

_ROWS_WITH_GRADIENT = 4


def states_in(target: Target, carry: Carry | None) -> list[Tensor]:
    """By site, each (batch, channels, state)."""
    assert carry is not None
    return [carry[f"{site.name}.state"] for site in target.sites]


def last_layer_states(target: Target, trace: Trace) -> Tensor:
    """(batch, entries): the final states of the last layer, in all its directions."""
    last = target.sites[-1].path
    return torch.cat([trace[site.name].final_state.flatten(1) for site in target.sites if site.path == last], 1)


def floored_spread(states: Tensor, floor: float = 0.02) -> Tensor:
    """Each entry's deviation over the rows, plus `floor` of the mean one, or nearly dead entries would dominate."""
    spread = states.std(0)
    return spread + floor * spread.mean() + 1e-12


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
    spreads = [floored_spread(end) for end in ends]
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
