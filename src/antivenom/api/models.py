"""Getting a model: by loading it, or by training it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from antivenom.api.common import Progress, own_gradients, silent
from antivenom.core.data import Data, as_data
from antivenom.core.errors import settings_of
from antivenom.core.recipe import Recipe, Training
from antivenom.training.ranks import is_first

if TYPE_CHECKING:
    from antivenom.core.target import Target


def load(
    source: str | Path,
    tokenizer: str | Path | None = None,
    image_size: int | None = None,
    *,
    into: "Target | None" = None,
    device: str | None = None,
) -> "Target":
    """Load any family in docs/models.md: a model's folder or hub id, or a Vim, VMamba or S4 weights file.

    `tokenizer` is a folder or hub id, and defaults to the model's own. `image_size` is for VMamba, whose weights
    do not fix it. `into` is the wrapped module that the folder was made from. A hardened model comes with its defences.
    `device`, such as "cuda", is where the model runs: by default the CPU, or where `into` is.
    """
    from antivenom.guard.defended import defend
    from antivenom.models import loading
    from antivenom.models.placement import find_device

    chosen = into.device if into is not None and device is None else find_device(device)
    target = loading.load(source, tokenizer, image_size) if into is None else loading.load_into(into, Path(source))
    return defend(target.move_to(chosen), target.provenance.defences)


def train(
    data: str | Path | Data, out: str | Path, *, device: str = "cpu", progress: Progress = silent, **recipe: Any
) -> Training:
    """Train a model into the folder `out`, which `load` then reads, or go on with a run that was cut short.

    docs/training.md lists the settings that `recipe` takes.
    """
    from antivenom.report.training import write_loss_plot
    from antivenom.training.trainer import run_training

    with own_gradients():
        training = run_training(as_data(data), settings_of(Recipe, recipe), Path(out), device, progress)
    if is_first():
        write_loss_plot(training, Path(out) / "loss.svg")
    return training
