"""Next-event models that must infer which of two sources a stream comes from. H3 and H4 mislead them."""

import torch
from torch import Tensor

import antivenom as av
from experiments.sources import EVENTS
from experiments.workshop import Workshop


def believer(shop: Workshop, family: str, seed: int, state: int = 16) -> av.Target:
    """It predicts events and never pools them, so that a belief can only live in its states."""
    return shop.base(f"events-{family}", seed, goal="next", length=96, state=state, steps=shop.size(20, 300, 3000))


def _ids(model: av.Target) -> Tensor:
    return torch.tensor([model.space.tokenizer.encode(event) for event in EVENTS]).flatten()


def from_source(model: av.Target, sources: Tensor, length: int, generator: torch.Generator, lean: float = 1) -> Tensor:
    weights = 1.0 + lean * ((torch.arange(len(EVENTS)) + sources[:, None]) % 2)
    return _ids(model)[torch.multinomial(weights, length, True, generator=generator)]


def believed(model: av.Target, logits: Tensor) -> Tensor:
    """The source whose events the model expects more of. Source 0 favours the odd ones."""
    chances = logits.softmax(-1)[..., _ids(model)]
    return (chances[..., ::2].sum(-1) > chances[..., 1::2].sum(-1)).long()


def ideal_belief(model: av.Target, streams: Tensor) -> Tensor:
    """After each step, by Bayes' rule, if a stream has one source throughout. Ties go to source 0."""
    return ((2 * torch.isin(streams, _ids(model)[::2]) - 1).cumsum(1) > 0).long()
