"""A Task is a sample of the user's data, with what an attacker may touch and what counts as a right answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

# With fewer, no permutation test can reach significance once it is corrected for a probe's comparisons.
FEWEST_ITEMS = 8
DECISIVE_DAMAGE = -0.1  # `Task.damage` is at most zero, and above this the answers are wrong by a wide margin
FORECAST_TOLERANCE = 0.25  # of a channel's spread


@dataclass(frozen=True)
class Task:
    name: str
    item_name: str  # in the plural
    inputs: Tensor  # (items, ...)
    labels: Tensor  # (items, predictions)
    context: Tensor | None = None  # what the stream has read before `inputs`; never attacked
    span: range | None = None  # the steps that may be edited; None if all of the input may
    readout: range | None = None  # the steps whose outputs are scored; None if there is one answer for the input
    lengths: Tensor | None = None  # in ascending order, if the inputs differ in length and are padded at the end
    bounds: tuple[float, float] | tuple[Tensor, Tensor] | None = None  # of continuous inputs
    editable: Tensor | None = None  # (items, steps): the tokens that can change without changing the right answer
    alphabet: Tensor | None = None  # and the tokens that they can change to

    def __len__(self) -> int:
        return len(self.inputs)

    def rows(self, index: Tensor | slice) -> Self:
        per_item = {name: getattr(self, name) for name in ("inputs", "labels", "context", "lengths", "editable")}
        return replace(self, **{name: column[index] for name, column in per_item.items() if column is not None})

    def batches(self, size: int) -> Iterator[Self]:
        """In order. Each holds inputs of one length, so that no model ever sees padding."""
        runs = [len(self)] if self.lengths is None else self.lengths.unique_consecutive(return_counts=True)[1].tolist()
        for index in (index for run in torch.arange(len(self)).split(runs) for index in run.split(size)):
            batch = self.rows(index)
            if batch.lengths is not None:
                steps = slice(int(batch.lengths[0]))
                editable = None if batch.editable is None else batch.editable[:, steps]
                batch = replace(batch, inputs=batch.inputs[:, steps], editable=editable, lengths=None)
            yield batch

    @property
    def whole_inputs(self) -> Tensor:
        return self.inputs if self.context is None else torch.cat([self.context, self.inputs], 1)

    def with_whole_inputs(self, steps: Tensor) -> Self:
        cut = steps.shape[1] - self.inputs.shape[1]
        return replace(self, context=steps[:, :cut] if cut else None, inputs=steps[:, cut:])

    def all_steps(self) -> Tensor:
        """Every item's steps, one after another."""
        return torch.cat([batch.whole_inputs.flatten(0, 1) for batch in self.batches(len(self))])

    def _scores(self, output: Tensor) -> Tensor:
        return output.reshape(*self.labels.shape, -1)

    def predictions(self, output: Tensor) -> Tensor:
        """(items, predictions); −1 where the output is not finite, so that it is never right."""
        best = self._scores(output).max(-1)
        return best.indices.where(best.values.isfinite(), -1)

    def agreement(self, predictions: Tensor, others: Tensor) -> Tensor:
        return (predictions == others).double().mean(1)

    def accuracy(self, output: Tensor) -> Tensor:
        return self.agreement(self.predictions(output), self.labels)

    def guessing_accuracy(self) -> Tensor:
        """The accuracy, per item, of always giving the commonest answer."""
        return self.agreement(self.labels.flatten().mode().values, self.labels)

    def loss(self, output: Tensor) -> Tensor:
        """Cross-entropy in nats, per item."""
        return -self._scores(output).log_softmax(-1).take_along_dim(self.labels[..., None], -1).mean((1, 2))

    def damage(self, output: Tensor) -> Tensor:
        """What attacks maximise, per item.

        It is steepest for answers that are barely right. The loss would spend the budget on answers that are
        already wrong, and the plain margin on those that are out of reach.
        """
        return -torch.nn.functional.softplus(2 * self._margins(output)).log1p().mean(1)

    def _margins(self, output: Tensor) -> Tensor:
        scores = self._scores(output)
        right, best = scores.take_along_dim(self.labels[..., None], -1)[..., 0], scores.topk(2)
        return right - best.values[..., 1].where(best.indices[..., 0] == self.labels, best.values[..., 0])

    def signal(self, output: Tensor) -> Tensor:
        """The output without the part that cannot matter: softmax ignores a shift of all logits."""
        return output - output.mean(-1, keepdim=True)


class Forecast(Task):
    """The next values of a series, counted in spreads from each channel's median. A close one is right."""

    def predictions(self, output: Tensor) -> Tensor:
        return output.flatten(1)

    def agreement(self, predictions: Tensor, others: Tensor) -> Tensor:
        return ((predictions - others).abs() <= FORECAST_TOLERANCE).double().mean(1)

    def guessing_accuracy(self) -> Tensor:
        return self.agreement(torch.zeros(()), self.labels)

    def loss(self, output: Tensor) -> Tensor:
        return (self.predictions(output) - self.labels).square().mean(1)

    def _margins(self, output: Tensor) -> Tensor:
        return 2 - 2 * (self.predictions(output) - self.labels).abs() / FORECAST_TOLERANCE

    def signal(self, output: Tensor) -> Tensor:
        return output
