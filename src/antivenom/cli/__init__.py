"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import antivenom as av
from antivenom.cli.inspection import data, inspect
from antivenom.cli.options import DATA_HELP, BudgetOption, FailOnOption, OutOption, reads_data
from antivenom.cli.process import exit_statuses, keep_freed_memory, load_model
from antivenom.cli.training import train
from antivenom.core.choices import Budget, Severity
from antivenom.core.printable import printable

if TYPE_CHECKING:
    from antivenom.core.results import Report

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"antivenom {av.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Security audits for state-space models such as Mamba."""


@app.command()
@reads_data
def audit(
    reading: dict[str, Any],
    model: Annotated[str, typer.Argument(help="A folder, weights file or hub id, or package.module:factory.")],
    data: Annotated[Path, typer.Option(help=DATA_HELP)],
    out: OutOption = Path("antivenom-report"),
    budget: BudgetOption = Budget.QUICK,
    probe: Annotated[list[str] | None, typer.Option(help="Run only this probe; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the sample and the searches.")] = 0,
    fail_on: FailOnOption = Severity.HIGH,
    tokenizer: Annotated[str | None, typer.Option(help="Folder or hub id, if the model has none of its own.")] = None,
    image_size: Annotated[int | None, typer.Option(help="Pixels a side, for a VMamba not trained at 224.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print the traceback of a probe that fails.")] = False,
) -> None:
    """Attack a model on your data, and report what breaks it."""
    if verbose:
        logging.basicConfig()
        logging.getLogger("antivenom").setLevel(logging.DEBUG)
    with exit_statuses():
        report = _audit_and_show(
            partial(load_model, model, tokenizer, image_size),
            av.Data(data, **reading),
            out,
            budget=budget,
            probes=probe,
            seed=seed,
        )
    raise typer.Exit(report.exit_status(fail_on))


@app.command()
def demo(out: OutOption = Path("antivenom-demo"), budget: BudgetOption = Budget.STANDARD) -> None:
    """Audit a small bundled Mamba, offline, in about a minute."""
    from antivenom.demo import MODEL, write_prose

    with exit_statuses():
        report = _audit_and_show(partial(av.load, MODEL), write_prose(out / "python-reference.txt"), out, budget=budget)
    raise typer.Exit(report.exit_status(Severity.NONE))


for command in (inspect, data, train):
    app.command()(command)


@app.command()
def probes() -> None:
    """List the probes that --probe can name."""
    from antivenom.auditing.probes import PROBES

    for probe in PROBES.values():
        typer.echo(f"{probe.name:<20}{probe.threat}  {probe.title}")


def _audit_and_show(load: Callable[[], "av.Target"], data: "Path | av.Data", out: Path, **options: Any) -> "Report":
    from rich.console import Console

    from antivenom.cli.progress import progress_display
    from antivenom.report.terminal import render_summary

    keep_freed_memory()
    with progress_display() as progress:
        report = av.audit(load(), data, out=out, progress=progress, **options)
    Console().print(render_summary(report))
    typer.echo(f"\nFull report: {printable(str(out / 'report.html'))} (also report.json and report.sarif)")
    return report
