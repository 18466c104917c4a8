"""A classifier's outputs: on many images, a few at a time, and as odds."""

import torch
from torch import Tensor

from antivenom.core.target import Target

_PIXELS_AT_ONCE = 2**18


def in_batches(images: Tensor) -> tuple[Tensor, ...]:
    return images.split(max(1, _PIXELS_AT_ONCE // max(images[:1].numel(), 1)))


@torch.no_grad()
def logits_for(target: Target, images: Tensor) -> Tensor:
    return torch.cat([target.run(batch).output for batch in in_batches(images)])


def answers_to(target: Target, images: Tensor) -> Tensor:
    return logits_for(target, images).argmax(1)


def log_odds(logits: Tensor, answers: Tensor) -> Tensor:
    """Of each row's answer against all others. `answers` broadcasts over the rows."""
    chosen = answers[..., None] == torch.arange(logits.shape[-1])
    return logits.where(chosen, 0).sum(-1) - logits.masked_fill(chosen, -torch.inf).logsumexp(-1)
