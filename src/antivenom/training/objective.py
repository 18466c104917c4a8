"""The loss that is trained on, and the scores on held-out data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from antivenom.core.choices import Goal, Kind
from antivenom.core.moving import CPU
from antivenom.core.results import Estimate
from antivenom.core.target import Target
from antivenom.core.tasks import FORECAST_TOLERANCE
from antivenom.data.dataset import is_normal
from antivenom.data.records import TRAIN
from antivenom.measure.statistics import auroc_interval, ratio_interval, wilson_interval
from antivenom.training.batches import Batch, Batches
from antivenom.training.corpus import Corpus
from antivenom.training.team import in_shares


@dataclass(frozen=True)
class Objective:
    target: Target
    classes: tuple[str, ...]
    spread: tuple[float, ...]  # of each channel of a series
    class_weights: Tensor | None  # so that each class counts alike, however rare
    device: torch.device

    @classmethod
    def of(cls, target: Target, corpus: Corpus, device: torch.device = CPU) -> Self:
        classes, labels = tuple(corpus.layout.get("classes", ())), corpus.sides[TRAIN].labels
        counts = None if labels is None else labels.bincount(minlength=len(classes))
        weights = None if counts is None else (counts.sum() / counts.count_nonzero() / counts.clamp(min=1)).to(device)
        return cls(target, classes, tuple(corpus.layout.get("spread", ())), weights, device)

    def mean_loss(self, batch: Batch, output: Tensor | None = None) -> Tensor:
        """Of the model's output on the batch, unless another is given."""
        losses, weights = self._shared_losses(batch) if output is None else self._losses(batch, output)[:2]
        return (losses * weights).sum() / (len(losses) if self.target.goal is Goal.CLASSIFY else weights.sum())

    def held_out_loss(self, batches: Batches) -> float:
        each = (self._shared_losses(batches.at(step)) for step in range(batches.per_epoch))
        sums = [((losses * weights).sum(), weights.sum()) for losses, weights in each]
        return float(sum(total for total, _ in sums) / sum(weight for _, weight in sums))

    def scores(self, batches: Batches) -> dict[str, Estimate]:
        if self.target.goal is Goal.CLASSIFY:
            parts = [(output.cpu(), batch.answers.cpu()) for batch, _, _, output in self._each(batches)]
            return self._class_scores(*(torch.cat(column) for column in zip(*parts, strict=True)))
        # Each score is a ratio of two sums over a window's steps.
        ratios: dict[str, list[Tensor]] = {}
        for batch, losses, real, output in self._each(batches):
            for name, parts_of_ratio in self._step_scores(batch, losses, output).items():
                ratios.setdefault(name, []).append(torch.stack([(part * real).sum(1) for part in parts_of_ratio]).cpu())
        return {name: ratio_interval(*torch.cat(sums, 1)) for name, sums in ratios.items()}

    def _each(self, batches: Batches) -> Iterator[tuple[Batch, Tensor, Tensor, Tensor]]:
        for step in range(batches.per_epoch):
            yield (batch := batches.at(step).to(self.device)), *self._losses(batch)

    def _shared_losses(self, batch: Batch) -> Sequence[Tensor]:
        return in_shares(lambda *rows: self._losses(Batch(*rows))[:2], *batch)

    def _losses(self, batch: Batch, output: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Each prediction's loss and weight, and the output."""
        inputs, mask, answers = batch.to(self.device)
        output = self.target.run(inputs, mask).output if output is None else output
        if self.class_weights is not None:
            return cross_entropy(output, answers, reduction="none"), self.class_weights[answers], output
        assert mask is not None
        if self.target.space.kind.is_tokens:
            return cross_entropy(output.flatten(0, 1), answers.flatten(), reduction="none").view_as(mask), mask, output
        spread = output.new_tensor(self.spread)
        return smooth_l1_loss(output / spread, answers / spread, reduction="none", beta=0.1).mean(2), mask, output

    def _step_scores(self, batch: Batch, losses: Tensor, output: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        ones = torch.ones_like(losses)
        if self.target.space.kind is not Kind.SERIES:
            return {
                "accuracy": ((output.argmax(2) == batch.answers) * ones, ones),
                "bits_per_token": (losses / math.log(2), ones),
            }
        spread = output.new_tensor(self.spread)
        errors, of_repeating = ((guess - batch.answers).abs() / spread for guess in (output, batch.inputs))
        return {
            "accuracy": ((errors <= FORECAST_TOLERANCE).float().mean(2), ones),
            "error_in_spreads": (errors.mean(2), ones),
            "error_over_repeating": (errors.mean(2), of_repeating.mean(2)),
        }

    def _class_scores(self, logits: Tensor, labels: Tensor) -> dict[str, Estimate]:
        guesses = logits.argmax(1)
        scores = {"accuracy": wilson_interval(int((guesses == labels).sum()), len(labels))}
        weights = 1 / labels.bincount()[labels]
        scores["balanced_accuracy"] = ratio_interval(weights * (guesses == labels), weights)
        if len(self.classes) == 2 == len(labels.unique()):
            first, second = self.classes
            positive = int(is_normal(first) or not is_normal(second))
            truth, called = (np.asarray(column == positive, float) for column in (labels, guesses))
            scores["f1"] = ratio_interval(2 * truth * called, truth + called)
            scores["auroc"] = auroc_interval(logits[:, positive] - logits[:, 1 - positive], truth)
        return scores
