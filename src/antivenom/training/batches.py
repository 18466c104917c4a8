"""Batches that depend on the seed and the step alone, so that a resumed run sees what an unbroken one would."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from antivenom.training.corpus import Side

_BATCHES_SORTED_TOGETHER = 16
_MOST_STEPS = 2**15  # in one batch, padding included


class Batch(NamedTuple):
    inputs: Tensor
    mask: Tensor | None
    answers: Tensor  # a class for each item, or what comes next at each step

    def to(self, device: torch.device) -> "Batch":
        return Batch(
            self.inputs.to(device), None if self.mask is None else self.mask.to(device), self.answers.to(device)
        )


class Batches:
    def __init__(self, side: Side, size: int, seed: int = 0) -> None:
        self._side, self._size, self._seed = side, size, seed
        self._lengths = np.array([len(item) for item in side.items])
        self._epoch = functools.lru_cache(1)(self._shuffled)
        self.per_epoch = len(self._epoch(0))

    def at(self, step: int) -> Batch:
        epoch, place = divmod(step, self.per_epoch)
        return self._gather((batches := self._epoch(epoch))[place % len(batches)])

    def _shuffled(self, epoch: int) -> list[np.ndarray]:
        """Items of like length go together, so that little is padding."""
        generator, batches = np.random.default_rng([self._seed, epoch]), []
        order, stride = generator.permutation(len(self._lengths)), self._size * _BATCHES_SORTED_TOGETHER
        for pool in np.split(order, range(stride, len(order), stride)):
            pool = pool[np.argsort(self._lengths[pool], kind="stable")]
            for batch in np.array_split(pool, -(-len(pool) // self._size)):
                parts = -(-len(batch) * int(self._lengths[batch[-1]]) // _MOST_STEPS)
                batches += np.array_split(batch, min(parts, len(batch)))
        return [batches[index] for index in generator.permutation(len(batches))]

    def _gather(self, indices: np.ndarray) -> Batch:
        side = self._side.rows(torch.from_numpy(indices))
        items, labels = side.items, side.labels
        if labels is not None and items[0].ndim == 3:
            return Batch(side.images(), None, labels)
        padded, mask = left_padded(items)
        padded = padded if padded.is_floating_point() else padded.long()
        if labels is None:
            return Batch(padded[:, :-1], mask[:, :-1], padded[:, 1:])
        return Batch(padded, mask, labels)


def left_padded(items: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The items as one batch, and the mask of their real steps."""
    padded = pad_sequence(items, True, padding_side="left")
    return padded, torch.arange(padded.shape[1], 0, -1) <= torch.tensor(list(map(len, items)))[:, None]


def shifted_and_mirrored(images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    margin = height // 10
    padded = torch.nn.functional.pad(images, [margin] * 4, "reflect").unfold(2, height, 1).unfold(3, width, 1)
    down, across = torch.randint(2 * margin + 1, (2, count))
    shifted = padded[torch.arange(count), :, down, across]
    return shifted.where(torch.rand(count, 1, 1, 1) < 0.5, shifted.flip(3))
