"""Further training of a model that exists."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from antivenom.api.common import Progress, own_gradients, silent
from antivenom.core.data import AnyData
from antivenom.core.errors import settings_of
from antivenom.core.recipe import Tuning
from antivenom.core.results import Estimate

if TYPE_CHECKING:
    from torch import Tensor

    from antivenom.core.target import Target

_STEPS = 200


def fine_tune(
    target: "Target",
    data: AnyData,
    out: str | Path,
    *,
    extra_loss: "Callable[[Target, int], Tensor] | None" = None,
    lengthen_memory: bool = False,
    progress: Progress = silent,
    **tuning: Any,
) -> dict[str, Estimate]:
    """Train a copy of `target` on `data`, write it to the empty folder `out`, and give its scores on the test items.

    `extra_loss` is called with the copy and the step, and added to the task's loss. With `lengthen_memory`, the
    parameters that set how long a state lasts learn ten times as fast.
    """
    from antivenom.lab.bench import Bench
    from antivenom.models.saving import claim_folder, save_target

    settings = settings_of(Tuning, tuning)
    claim_folder(Path(out))
    with own_gradients():
        bench = Bench.of(target, data, settings).afresh()

        def loss(step: int) -> "Tensor":
            own = bench.task_loss(step)
            return own if extra_loss is None else own + extra_loss(bench.target, step)

        bench.fit(loss, settings.steps or _STEPS, progress, hurried=bench.memory_parameters * lengthen_memory)
        save_target(bench.target, Path(out))
        return bench.scores(bench.target)
