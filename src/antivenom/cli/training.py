"""`antivenom train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import antivenom as av
from antivenom.cli.options import (
    AugmentOption,
    BatchOption,
    DataOption,
    DeviceOption,
    RateOption,
    StepsOption,
    reads_data,
    setting,
)
from antivenom.cli.process import show, working
from antivenom.core.choices import Discretisation, Family, Goal, Init
from antivenom.core.printable import printable
from antivenom.training.ranks import is_first


@reads_data
def train(
    reading: dict[str, Any],
    data: DataOption,
    family: Annotated[
        Family | None, typer.Argument(case_sensitive=False, help="By default s4d for DNA, vim for images, else mamba.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for the model. A run that was cut short resumes from it.")] = Path(
        "antivenom-model"
    ),
    goal: Annotated[Goal | None, setting("By default, classify if the data has labels.")] = None,
    width: Annotated[int | None, setting("Features in each layer.")] = None,
    depth: Annotated[int | None, setting("Layers.")] = None,
    state: Annotated[int | None, setting("State size of each channel.")] = None,
    init: Annotated[Init | None, setting("For s4, s4d, dss and s5; legs by default.")] = None,
    discretisation: Annotated[Discretisation | None, setting("For the time-invariant families.")] = None,
    dropout: Annotated[float | None, setting("After each layer of a sequence model.")] = None,
    steps: StepsOption = None,
    batch: BatchOption = None,
    rate: RateOption = None,
    length: Annotated[int, typer.Option(help="Steps in a window, when predicting what comes next.")] = 256,
    image_size: Annotated[int | None, setting("Pixels a side; by default the images' own, up to 64.")] = None,
    keep_last: Annotated[bool, typer.Option("--keep-last", help="Keep the last weights, even if overfitted.")] = False,
    augment: AugmentOption = True,
    seed: Annotated[int, typer.Option(help="Decides the split, the first weights and the batches.")] = 0,
    device: DeviceOption = None,
) -> None:
    """Train a small model on your data, and score it on a part held out."""
    given = dict(locals())

    from antivenom.core.recipe import Recipe
    from antivenom.report.training import render_training

    with working(every_step=False) as progress:
        recipe = {name: given[name] for name in Recipe.model_fields}
        training = av.train(av.Data(data, **reading), out, device=device or "cpu", progress=progress, **recipe)
    if is_first():
        show(training, render_training, as_json=False)
        typer.echo(f"\nSaved in {printable(str(out))}, with the loss plotted in loss.svg")
