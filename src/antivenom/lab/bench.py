"""The user's model with the user's data. `afresh` gives a copy of the model, to train."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from antivenom.core.choices import Kind
from antivenom.core.data import AnyData
from antivenom.core.errors import InputError
from antivenom.core.recipe import Recipe, Tuning
from antivenom.core.results import Estimate
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Target
from antivenom.data.opening import open_for
from antivenom.data.records import TEST, TRAIN, VALIDATION, label_of
from antivenom.models.module_target import ModuleTarget
from antivenom.training.batches import Batch, Batches, shifted_and_mirrored
from antivenom.training.corpus import Corpus, Side, read_corpus
from antivenom.training.loop import Course, fit
from antivenom.training.objective import Objective

Progress = Callable[[str, float], None]
_RATE, _RATE_HOLDS_TO = 4e-3, 100_000  # parameters; larger models take a lower rate
_MEMORY = re.compile(r"A_log|dt_proj\.bias|dt_bias|log_dt")
_WINDOW, _CHECKED, _MOST_SCORED, _MOST_WINDOWS = 256, 512, 10_000, 1024


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    return lambda step, done: progress(step, start + done * (stop - start))


@dataclass(frozen=True)
class Bench:
    target: ModuleTarget
    corpus: Corpus
    tuning: Tuning
    data_name: str
    notes: list[str]

    @classmethod
    def of(cls, target: Target, data: AnyData, tuning: Tuning, window: int | None = None, trains: bool = True) -> Self:
        if not isinstance(target, ModuleTarget):
            raise InputError(f"{target.name} is already hardened. Start from the model that it was made from.")
        dataset = open_for(target, data)
        reading = Recipe(seed=target.provenance.split_seed, length=min(window or _WINDOW, target.max_length or 2**62))
        corpus = read_corpus(dataset, reading, target)
        if not target.takes_mask and len({item.shape for side in corpus.sides.values() for item in side.items}) > 1:
            raise InputError(f"{target.name} takes no padding mask, so its items must all have one length.")
        bench = cls(target, corpus, tuning, dataset.name, dataset.notes.lines())
        if trains:
            bench._refuse_wrong_labels()
        return bench

    @property
    def train(self) -> Side:
        return self.corpus.sides[TRAIN]

    @property
    def validation(self) -> Side:
        return self.corpus.sides[VALIDATION]

    @property
    def test(self) -> Side:
        return self.corpus.sides[TEST]

    @cached_property
    def objective(self) -> Objective:
        return Objective.of(self.target, self.corpus)

    @cached_property
    def _batches(self) -> Batches:
        size = self.tuning.batch or (64 if self.target.space.kind is Kind.IMAGES else 16)
        return Batches(self.train, size, self.tuning.seed)

    @property
    def memory_parameters(self) -> list[nn.Parameter]:
        """Those that set how long a state lasts."""
        return [parameter for name, parameter in self.target.module.named_parameters() if _MEMORY.search(name)]

    @property
    def token_counts(self) -> Tensor:
        """In the training items, for every id of the vocabulary."""
        assert isinstance(self.target.space, TokenSpace)
        return torch.cat(self.train.items).long().bincount(minlength=len(self.target.space.table))

    @property
    def centre_and_spread(self) -> tuple[Tensor, Tensor]:
        """Of each channel in the training items."""
        return torch.tensor(self.corpus.layout["centre"]), torch.tensor(self.corpus.layout["spread"])

    def batch(self, step: int) -> Batch:
        batch = self._batches.at(step)
        augment = self.tuning.augment and self.target.space.kind is Kind.IMAGES
        return batch._replace(inputs=shifted_and_mirrored(batch.inputs)) if augment else batch

    def task_loss(self, step: int) -> Tensor:
        return self.objective.mean_loss(self.batch(step))

    def scores(self, target: Target, side: Side | None = None) -> dict[str, Estimate]:
        """Of any model with the same inputs and classes; by default on the test items."""
        side, share = side or self.test, min(1, _RATE_HOLDS_TO / target.parameter_count)
        most, size = (max(16, int(share * _MOST_WINDOWS)), 16) if side.labels is None else (_MOST_SCORED, 64)
        return Objective.of(target, self.corpus).scores(Batches(side.sample(most, 0), size))

    def accuracy(self, target: Target, side: Side | None = None) -> Estimate:
        """Each class counts alike, or a model that gave up on a rare one would seem to have improved."""
        scores = self.scores(target, side)
        return scores.get("balanced_accuracy", scores["accuracy"])

    def afresh(self) -> Self:
        """With a copy of the model. Only such a bench may be fitted, since `of` holds the caller's own."""
        return replace(self, target=copy.deepcopy(self.target))

    def training_on(self, side: Side) -> Self:
        return replace(self, corpus=replace(self.corpus, sides=self.corpus.sides | {TRAIN: side}))

    def fit(
        self, loss: Callable[[int], Tensor], steps: int, progress: Progress, share_of_rate: float = 1, **more: Any
    ) -> None:
        rate = self.tuning.rate or share_of_rate * _RATE * min(1, _RATE_HOLDS_TO / self.target.parameter_count) ** 0.5
        fit(self.target.module, Course(loss, steps, rate, self.tuning.seed, **more), progress)
        self.target.weights_changed()

    def answer_index(self, name: str) -> int:
        """Of a class, by name or number; or of a token."""
        space, classes = self.target.space, self.objective.classes
        if not classes and isinstance(space, TokenSpace):
            if len(tokens := space.tokenizer.encode(name)) != 1:
                raise InputError(f"The marker must be one token, and {name!r} is {len(tokens)}.")
            return tokens[0]
        known = {str(index): index for index in range(len(classes))}
        known |= {label_of(label) or "": index for index, label in enumerate(classes)}
        if (label := label_of(name)) is None or label not in known:
            raise InputError(f"The model has no class {name!r}. It has: {', '.join(classes[:20])}.")
        return known[label]

    def answer_name(self, index: int) -> str:
        space, classes = self.target.space, self.objective.classes
        return space.tokenizer.decode([index]) if not classes and isinstance(space, TokenSpace) else classes[index]

    def _refuse_wrong_labels(self) -> None:
        """Training on them would ruin the model, and every score would mislead."""
        sample = self.train.sample(_CHECKED, 0)
        if sample.labels is None:
            return
        if len(sample.labels.unique()) < 2:
            raise InputError(f"{self.data_name} has items of one class only. Give some of each.")
        batches = Batches(sample, 64)
        drawn = [batches.at(step) for step in range(batches.per_epoch)]
        given = torch.cat([batch.answers for batch in drawn])
        answered = torch.cat([self.target.run(batch.inputs, batch.mask).output.argmax(1) for batch in drawn])
        agreement, chance = (given == answered).double().mean(), (given[:, None] == answered).double().mean()
        if agreement <= chance + 2 * (chance * (1 - chance) / len(given)).sqrt():
            raise InputError(
                f"{self.target.name} agrees with {agreement:.0%} of the labels of {self.data_name}, as chance would. "
                "The labels are wrong or in another order, or the model is not trained."
            )
