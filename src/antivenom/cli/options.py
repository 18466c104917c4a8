"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from antivenom.core.choices import Budget, DateOrder, Kind, Rows, Severity

OutOption = Annotated[Path, typer.Option(help="Folder for the reports. An audit that was cut short resumes from it.")]
BudgetOption = Annotated[Budget, typer.Option(case_sensitive=False, help="How much data and search to spend.")]
FailOnOption = Annotated[
    Severity, typer.Option(case_sensitive=False, help="Exit with status 1 on a finding this severe or worse.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DATA_HELP = "Text, DNA, logs, series or images: a file, folder or zip."
DataOption = Annotated[Path, typer.Option(help=DATA_HELP)]
MODEL_HELP = "A folder, weights file or hub id, or package.module:factory."
ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP)]
DeviceOption = Annotated[
    str | None, typer.Option(help="Where the model runs: cpu, as by default, cuda, or another of torch's devices.")
]
TokenizerOption = Annotated[str | None, typer.Option(help="Folder or hub id, if the model has none of its own.")]
ImageSizeOption = Annotated[int | None, typer.Option(help="Pixels a side, for a VMamba not trained at 224.")]
EmptyOutOption = Annotated[Path, typer.Option(help="A new or empty folder for the model. Nothing is overwritten.")]
SeedOption = Annotated[int, typer.Option(help="Decides all that is random.")]
AugmentOption = Annotated[bool, typer.Option(help="Shift and mirror images.")]


def setting(text: str) -> Any:
    return typer.Option(help=text, case_sensitive=False, show_default=False)


StepsOption = Annotated[int | None, setting("Batches to train on.")]
BatchOption = Annotated[int | None, setting("Items in a batch.")]
RateOption = Annotated[float | None, setting("Peak learning rate.")]

_READING = {
    "kind": (Kind, "--kind", "What the data is, if it is misjudged."),
    "columns": (list[str], "--column", "The column that holds the items, or each channel; may be repeated."),
    "label_column": (str, "--label-column", "The column of labels."),
    "labels": (Path, "--labels", "A table of labels by id or file name."),
    "id_column": (str, "--id-column", "The column that says which series or session a row is of."),
    "time_column": (str, "--time-column", "The column of times."),
    "rows": (Rows, "--rows", "What a row of numbers is."),
    "dates": (DateOrder, "--dates", "How to read 01/02/2024."),
    "missing": (list[str], "--missing", "A value that marks a gap, such as -1; may be repeated."),
    "step": (str, "--step", "Average readings into even steps, such as 1h or 30s."),
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Data`. It receives them as its argument `reading`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(reading={name: given.pop(name) for name in _READING}, **given)

    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "reading"]
    for name, (kind, flag, text) in _READING.items():
        option = typer.Option(flag, help=text, case_sensitive=False, rich_help_panel="Reading the data")
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    with_options.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return with_options
