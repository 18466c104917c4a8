"""A Task is a sample of the user's data, with what an attacker may touch and what counts as a right answer."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

# With fewer, no permutation test can reach significance once it is corrected for a probe's comparisons.
FEWEST_ITEMS = 8


class LabelledImages(NamedTuple):
    images: Tensor  # (count, channels, height, width)
    labels: Tensor  # (count,)


@dataclass(frozen=True)
class Task:
    name: str
    item_name: str  # in the plural
    inputs: Tensor  # (items, ...)
    labels: Tensor  # (items, predictions)
    context: Tensor | None = None  # what the stream has read before `inputs`; never attacked
    span: range | None = None  # the steps that may be edited; None if the input is not a sequence
    readout: range | None = None  # the steps whose outputs are scored

    def __len__(self) -> int:
        return len(self.inputs)

    def rows(self, index: Tensor | slice) -> Self:
        context = None if self.context is None else self.context[index]
        return replace(self, inputs=self.inputs[index], labels=self.labels[index], context=context)

    def _scores(self, output: Tensor) -> Tensor:
        return output.reshape(*self.labels.shape, -1)

    def predictions(self, output: Tensor) -> Tensor:
        """(items, predictions); −1 where the output is not finite, so that it is never right."""
        best = self._scores(output).max(-1)
        return best.indices.where(best.values.isfinite(), -1)

    def accuracy(self, output: Tensor) -> Tensor:
        return (self.predictions(output) == self.labels).double().mean(1)

    def guessing_accuracy(self) -> Tensor:
        """The accuracy, per item, of always giving the commonest answer."""
        return (self.labels == self.labels.flatten().mode().values).double().mean(1)

    def loss(self, output: Tensor) -> Tensor:
        """Cross-entropy in nats, per item."""
        return -self._scores(output).log_softmax(-1).take_along_dim(self.labels[..., None], -1).mean((1, 2))

    def damage(self, output: Tensor) -> Tensor:
        """What attacks maximise, per item.

        It is steepest for answers that are barely right. The loss would spend the budget on answers that are
        already wrong, and the plain margin on those that are out of reach.
        """
        scores = self._scores(output)
        right, best = scores.take_along_dim(self.labels[..., None], -1)[..., 0], scores.topk(2)
        rival = best.values[..., 1].where(best.indices[..., 0] == self.labels, best.values[..., 0])
        return -torch.nn.functional.softplus(2 * (right - rival)).log1p().mean(1)

    def signal(self, output: Tensor) -> Tensor:
        """The output without the part that cannot matter: softmax ignores a shift of all logits."""
        return output - output.mean(-1, keepdim=True)
