"""Streams that flood a state, for trying monitors on."""

import torch
from torch import Tensor

from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Target
from antivenom.data.supply import Supply

_ROWS, _LEAD, _FILLER, _CYCLE = 32, 128, 256, 4


def hostile_streams(target: Target, supply: Supply, generator: torch.Generator) -> dict[str, Tensor]:
    """Each starts as an ordinary stream. Random steps are any tokens, or each channel's readings in random order."""
    lead, _ = supply.draw(_ROWS, _LEAD, generator)
    if isinstance(target.space, TokenSpace):
        drawn = target.space.typable[torch.randint(len(target.space.typable), (_ROWS, _FILLER), generator=generator)]
    else:
        steps = supply.steps
        drawn = steps.gather(0, torch.randint(len(steps), (_ROWS * _FILLER, steps.shape[1]), generator=generator))
        drawn = drawn.view(_ROWS, _FILLER, -1)
    places = torch.arange(_FILLER)
    fillers = {"constant_runs": drawn[:, places * 0], "short_cycles": drawn[:, places % _CYCLE], "random_floods": drawn}
    return {name: torch.cat([lead, filler], 1) for name, filler in fillers.items()}
