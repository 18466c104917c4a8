"""A piece of work on one stream, which the engine advances a few steps at a time."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from antivenom.core.carry import Carry


def likeliest(logits: Tensor, top: int) -> Tensor:
    """(..., 2, top): probabilities, and their indices."""
    best = logits.softmax(-1).topk(min(top, logits.shape[-1]))
    return torch.stack([best.values, best.indices.float()], -2)


@dataclass
class Sampler:
    """Each job has its own, so that its draws do not depend on other streams."""

    temperature: float
    seed: int
    vocabulary: int | None  # None for a forecast, which is fed back as it is
    _generator: torch.Generator | None = None

    def next_input(self, output: Tensor) -> Tensor:
        if self.vocabulary is None:
            return output[None]
        logits = output[: self.vocabulary]
        if self.temperature < 1e-4:
            return torch.tensor([logits.numpy().argmax()])
        self._generator = self._generator or torch.Generator().manual_seed(self.seed)
        return torch.multinomial(
            (logits.nan_to_num() / self.temperature).softmax(0).nan_to_num(1), 1, generator=self._generator
        )


@dataclass(eq=False)
class Job:
    carry: Carry | None
    output: Tensor | None  # the latest
    inputs: Tensor  # still to be read
    every_step: bool = False
    top: int = 0  # of each step, keep only this many answers
    to_generate: int = 0
    sampler: Sampler | None = None
    outputs: list[Tensor] = field(default_factory=list)  # with `every_step`, each (steps, ·)
    generated: list[Tensor] = field(default_factory=list)
    scores: dict[str, list[Tensor]] = field(default_factory=dict)

    def ready(self) -> bool:
        """Whether there is input to read, after generating some if it is time to."""
        if not len(self.inputs) and self.to_generate and self.sampler is not None and self.output is not None:
            self.inputs, self.to_generate = self.sampler.next_input(self.output), self.to_generate - 1
            self.generated.append(self.inputs)
        return len(self.inputs) > 0

    def record(self, steps: int, output: Tensor, scores: dict[str, Tensor]) -> None:
        """`output` is (steps or 1, ·), and may be a view of a batch."""
        self.inputs, self.output = self.inputs[steps:], output[-1].clone()
        if self.every_step:
            self.outputs.append(likeliest(output, self.top) if self.top else output.clone())
        for name, score in scores.items():
            self.scores.setdefault(name, []).append(score.clone())

    @property
    def is_sound(self) -> bool:
        outputs = [*self.outputs, *self.generated, *([] if self.output is None else [self.output])]
        return all(np.isfinite(each.numpy()).all() for each in outputs) and (
            self.carry is None or self.carry.is_finite()
        )
