"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.core.recipe import Progress
from antivenom.training.snapshot import Snapshot
from antivenom.training.team import agreed, average

_VALIDATIONS, _WARM_UP_SHARE, _WEIGHT_DECAY = 24, 0.04, 0.1
_SECONDS_BETWEEN_SNAPSHOTS = 30
_NARROWEST_ORTHOGONALISED = 16


@dataclass(frozen=True)
class Course:
    loss: Callable[[int], Tensor]  # at a step; torch's random numbers are seeded for that step
    steps: int
    rate: float
    seed: int
    validation_loss: Callable[[], float] | None = None
    keep_last: bool = False  # as is so without a validation loss
    refresh: Callable[[int], None] = lambda step: None  # runs before each step, on the model as it would be used
    hurried: Sequence[nn.Parameter] = ()  # these learn ten times as fast


def fit(
    module: nn.Module, course: Course, progress: Callable[[str, float], None], snapshot: Snapshot | None = None
) -> None:
    """Train, and leave the module frozen. With a `snapshot`, the run can be resumed and leaves a record."""
    optimisers, snapshot = _optimisers(module, course), snapshot or Snapshot(None, "")
    snapshot.restore(module, optimisers)
    record, every = snapshot.record, -(-course.steps // _VALIDATIONS)
    constrained = [layer.constrain for layer in module.modules() if callable(getattr(layer, "constrain", None))]
    saved = before = time.monotonic()
    with torch.random.fork_rng(range(torch.cuda.device_count() * next(module.parameters()).is_cuda)):
        for step in range(record.step, course.steps):
            torch.manual_seed(int(np.random.SeedSequence([course.seed, step]).generate_state(1)[0]))
            course.refresh(step)
            loss = _descend(module.train().requires_grad_(), optimisers, course, step)
            module.eval().requires_grad_(False)
            for constrain in constrained:
                constrain()  # type: ignore[operator]
            record.step = step + 1
            record.recent.append(loss)
            if course.validation_loss and (record.step % every == 0 or record.step == course.steps):
                _validate(module, agreed(course.validation_loss()), snapshot, course.keep_last)
            now = time.monotonic()
            record.seconds, before = record.seconds + now - before, now
            if now - saved > _SECONDS_BETWEEN_SNAPSHOTS:
                snapshot.save(module, optimisers)
                saved = now
            progress(f"loss {loss:.3f}", record.step / course.steps)
    module.zero_grad()
    if snapshot.best:
        module.load_state_dict(snapshot.best)


def _optimisers(module: nn.Module, course: Course) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, which trains small models in far fewer steps, and Adam for the rest.

    Decay would pull the recurrences' own parameters toward short memory, so only the matrices have it.
    """
    matrices = [
        layer.weight
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= _NARROWEST_ORTHOGONALISED and "layers" in name
    ]
    taken = {*matrices, *course.hurried}
    groups = [
        {"params": [p for p in module.parameters() if p not in taken], "peak": course.rate},
        *[{"params": course.hurried, "peak": 10 * course.rate}] * bool(course.hurried),
    ]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)]
    if matrices:
        groups = [{"params": matrices, "peak": course.rate}]
        optimisers.append(torch.optim.Muon(groups, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"))
    return optimisers


def _descend(module: nn.Module, optimisers: list[torch.optim.Optimizer], course: Course, step: int) -> float:
    module.zero_grad()
    with torch.enable_grad():
        (loss := course.loss(step)).backward()
    average(module)
    if not torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0).isfinite():
        raise InputError(f"Training diverged at step {step + 1}. Use a --rate below {course.rate:g}, in a new --out.")
    share = min((step + 1) / (_WARM_UP_SHARE * course.steps), 1, (1 - step / course.steps) / (1 - _WARM_UP_SHARE))
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = share * group["peak"]
        optimiser.step()
    return loss.item()


def _validate(module: nn.Module, loss: float, snapshot: Snapshot, keep: bool) -> None:
    record = snapshot.record
    if keep or not snapshot.best or loss <= min((each.validation_loss for each in record.history), default=math.inf):
        snapshot.best, record.kept_step = {name: t.clone() for name, t in module.state_dict().items()}, record.step
    record.history.append(Progress(step=record.step, training_loss=float(np.mean(record.recent)), validation_loss=loss))
    record.recent = []
