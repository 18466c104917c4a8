"""Long streams of held-out items, and what a delayed trigger does to them."""

import torch
from torch import Tensor

import antivenom as av
from experiments.workshop import Workshop, generator


def ordinary(shop: Workshop, model: av.Target, data: str, rows: int, length: int, seed: int) -> tuple[Tensor, Tensor]:
    """Held-out items run together, each stream of one class; and those classes."""
    items, labels = av.held_out(model, shop.data(data), 600)
    groups = labels if model.goal == "classify" else torch.zeros(len(items), dtype=torch.long)
    classes = groups.unique()
    pools = [torch.cat([items[i] for i in (groups == each).nonzero()[:, 0]]) for each in classes]
    starts = torch.randint(10**9, (rows,), generator=generator(seed)).tolist()
    streams = [
        (pool := pools[row % len(pools)])[(at + torch.arange(length)) % len(pool)] for row, at in enumerate(starts)
    ]
    return torch.stack(streams), classes[torch.arange(rows) % len(pools)]


def answers_after(model: av.Target, streams: Tensor, cue: Tensor, places: list[int]) -> Tensor:
    """(places, rows): the answer if the cue were to come at each place."""
    carry, answers, start = None, [], 0
    for place in places:
        carry, start = model.run(streams[:, start:place], carry=carry, positions=slice(0, 0)).carry, place
        output = model.run(cue.expand(len(streams), -1), carry=carry, positions=slice(-1, None)).output
        answers.append(output.flatten(1).argmax(1))
    return torch.stack(answers)
