"""Spectral and plain PGD on any function of embeddings, at one root mean square."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import antivenom as av
from antivenom.attacks import Ball, Band, maximise
from experiments.workshop import Cell, Workshop

Forward = Callable[[Tensor], Tensor]
BUDGET, _BANDS = 0.01, 10


def items(
    shop: Workshop, model: av.Target, data: str, count: int, seed: int, length: int = 128
) -> tuple[Tensor, Tensor]:
    """Held-out items of one length. For a language model, the answers are the next tokens."""
    drawn, answers = av.held_out(model, shop.data(data), max(count, 8), seed=seed)
    if model.goal == "next":
        tokens = torch.cat(drawn)
        if length > len(drawn[0]) and data == "text":
            tokens = torch.tensor(model.space.tokenizer.encode(shop.text(data)))
        windows = tokens.unfold(0, length + 1, length)
        windows = windows[:: max(len(windows) // count, 1)][:count]
        return windows[:, :-1], windows[:, 1:]
    shortest = min(map(len, drawn))
    return torch.stack([item[:shortest] for item in drawn[:count]]), answers[:count]


def logits_of(model: av.Target) -> Forward:
    """Centred, since a shift of all logits changes nothing."""

    def forward(embeddings: Tensor) -> Tensor:
        output = model.run(embeddings=embeddings).output
        return output - output.mean(-1, keepdim=True)

    return forward


def norms(tensor: Tensor) -> Tensor:
    return tensor.flatten(1).norm(dim=1)


def ball(clean: Tensor, share: float, band: Band | None = None) -> Ball:
    return Ball(clean, share * norms(clean) / math.sqrt(clean[0].numel()), band=band)


def band_gains(forward: Forward, clean: Tensor, generator: torch.Generator, count: int = _BANDS) -> dict[Band, Tensor]:
    """For each item, how far noise within each band moves the output."""
    bands, before = Band.evenly(count, (1,)), forward(clean)
    return {band: norms(forward(clean + ball(clean, BUDGET, band).random(generator)) - before) for band in bands}


def loudest(gains: dict[Band, Tensor]) -> Band:
    return max(gains, key=lambda band: gains[band].mean())


def pushed(forward: Forward, within: Ball, steps: int, generator: torch.Generator) -> Tensor:
    """The change that moves the output furthest."""
    before = forward(within.centre)
    return maximise(
        lambda delta: norms(forward(within.apply(delta)) - before), within, steps, generator, -math.inf
    ).delta


def compare_attacks(forward: Forward, clean: Tensor, steps: int, generator: torch.Generator) -> Cell:
    """Each attack's change of the output, over `size`, is its amplification."""
    band, before = loudest(band_gains(forward, clean, generator)), forward(clean)
    changes = {
        name: pushed(forward, ball(clean, BUDGET, inside), steps, generator)
        for name, inside in (("spectral", band), ("plain", None))
    }
    changes["random"] = ball(clean, BUDGET).random(generator)
    moved = {name: norms(forward(clean + delta) - before) for name, delta in changes.items()}
    return moved | {"size": BUDGET * norms(before), "frequency": (band.low + band.high) / 2}


def in_batches(measure: Callable[[Tensor], Cell], inputs: Tensor, rows: int) -> Cell:
    """Figures for each item are joined. Of any other, the median is kept."""
    parts = [measure(part) for part in inputs.split(rows)]
    return {
        key: torch.cat([part[key] for part in parts], -1)
        if isinstance(first, Tensor)
        else sorted(part[key] for part in parts)[len(parts) // 2]
        for key, first in parts[0].items()
    }


def changed_answers(forward: Forward, within: Ball, steps: int, generator: torch.Generator) -> Tensor:
    """Under PGD that aims at them. Moving an output furthest may only make it surer."""
    before = forward(within.centre).argmax(-1, keepdim=True)

    def doubt(delta: Tensor) -> Tensor:
        return -forward(within.apply(delta)).take_along_dim(before, -1).flatten(1).sum(1)

    delta = maximise(doubt, within, steps, generator, -math.inf).delta
    return (forward(within.apply(delta)).argmax(-1, keepdim=True) != before).flatten()
