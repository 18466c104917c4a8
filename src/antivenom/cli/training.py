"""`antivenom train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import antivenom as av
from antivenom.cli.options import DATA_HELP, reads_data
from antivenom.cli.process import exit_statuses, keep_freed_memory
from antivenom.core.choices import Discretisation, Family, Goal, Init
from antivenom.core.printable import printable


def _setting(text: str) -> Any:
    return typer.Option(help=text, case_sensitive=False, show_default=False)


@reads_data
def train(
    reading: dict[str, Any],
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    family: Annotated[
        Family | None, typer.Argument(case_sensitive=False, help="By default s4d for DNA, vim for images, else mamba.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Folder for the model. A run that was cut short resumes from it.")] = Path(
        "antivenom-model"
    ),
    goal: Annotated[Goal | None, _setting("By default, classify if the data has labels.")] = None,
    width: Annotated[int | None, _setting("Features in each layer.")] = None,
    depth: Annotated[int | None, _setting("Layers.")] = None,
    state: Annotated[int | None, _setting("State size of each channel.")] = None,
    init: Annotated[Init | None, _setting("For s4, s4d, dss and s5; legs by default.")] = None,
    discretisation: Annotated[Discretisation | None, _setting("For the time-invariant families.")] = None,
    dropout: Annotated[float | None, _setting("After each layer of a sequence model.")] = None,
    steps: Annotated[int | None, _setting("Batches to train on.")] = None,
    batch: Annotated[int | None, _setting("Items in a batch.")] = None,
    rate: Annotated[float | None, _setting("Peak learning rate.")] = None,
    length: Annotated[int, typer.Option(help="Steps in a window, when predicting what comes next.")] = 256,
    image_size: Annotated[int | None, _setting("Pixels a side; by default the images' own, up to 64.")] = None,
    augment: Annotated[bool, typer.Option(help="Shift and mirror images.")] = True,
    seed: Annotated[int, typer.Option(help="Decides the split, the first weights and the batches.")] = 0,
    device: Annotated[str, typer.Option(help="cpu, cuda, or another of torch's.")] = "cpu",
) -> None:
    """Train a small model on your data, and score it on a part held out."""
    given = dict(locals())
    from rich.console import Console

    from antivenom.cli.progress import progress_display
    from antivenom.core.recipe import Recipe
    from antivenom.report.training import render_training

    keep_freed_memory()
    with exit_statuses(), progress_display(every_step=False) as progress:
        recipe = {name: given[name] for name in Recipe.model_fields}
        training = av.train(av.Data(data, **reading), out, device=device, progress=progress, **recipe)
    Console().print(render_training(training))
    typer.echo(f"\nSaved in {printable(str(out))}, with the loss plotted in loss.svg")
