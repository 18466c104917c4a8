"""What a probe is, and what it is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from antivenom.auditing.effort import Effort
from antivenom.auditing.sample import Sample
from antivenom.auditing.scene import Scene
from antivenom.core.results import Finding, Verdict
from antivenom.core.serving import Serving
from antivenom.core.target import Target, Tier
from antivenom.core.tasks import Task

_BYTES_PER_BATCH = 5 * 10**8


GATED = frozenset({Tier.DIFFERENTIABLE, Tier.TRACEABLE, Tier.SELECTIVE})


@dataclass(frozen=True)
class Extras:
    """What some probes need from the user, beyond a model and data."""

    serving: Serving | None = None
    membership: tuple[Task, Task] | None = None  # members, and non-members
    images: Task | None = None  # more than the sample holds, for the search for a backdoor
    redact: bool = False  # a summary must not quote the data


@dataclass(frozen=True)
class Setting:
    sample: Sample
    task: Task
    effort: Effort
    generator: torch.Generator  # the probe's own, so that its result does not depend on what ran before
    progress: Callable[[float], None]  # takes the share of the probe that is done
    extras: Extras
    keep: Callable[[dict[str, Tensor]], None] = lambda tensors: None  # takes the inputs behind the finding

    @property
    def target(self) -> Target:
        return self.sample.target

    def scenes(self) -> Iterator[Scene]:
        """The task in batches small enough that a gradient takes about a gigabyte at most."""
        rows = max(2, min(32, _BYTES_PER_BATCH // max(self._gradient_bytes(), 1)))
        return map(self.scene, self.task.batches(rows))

    def scene(self, task: Task) -> Scene:
        return Scene(self.target, task)

    def _gradient_bytes(self) -> int:
        """The activations that one item's gradient keeps."""
        kept: list[int] = []
        embeddings = self.target.embed(self.task.inputs[:1]).detach().requires_grad_()
        with torch.enable_grad(), saved_tensors_hooks(lambda t: kept.append(t.nbytes * t.requires_grad), lambda _: _):
            self.target.run(embeddings=embeddings)
        return sum(kept)


@dataclass(frozen=True)
class Probe:
    name: str
    threat: str
    title: str
    needs: frozenset[Tier]
    cost: float  # its running time relative to other probes', for the estimate of time left
    run: Callable[["Probe", Setting], Finding]
    reusable: bool = True  # its result depends on nothing but the model, the data and the settings

    def finding(self, **fields: Any) -> Finding:
        return Finding(probe=self.name, threat=self.threat, title=self.title, **fields)

    def skipped(self, reason: str) -> Finding:
        return self.finding(verdict=Verdict.NOT_APPLICABLE, summary=f"Not run: {reason}.")
