"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import antivenom as av
from antivenom.core.choices import Budget, Severity
from antivenom.core.errors import InputError
from antivenom.core.printable import printable

if TYPE_CHECKING:
    from antivenom.core.results import Report

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

OutOption = Annotated[Path, typer.Option(help="Folder for the reports. An audit that was cut short resumes from it.")]
BudgetOption = Annotated[Budget, typer.Option(case_sensitive=False, help="How much data and search to spend.")]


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
def audit(
    model: Annotated[str, typer.Argument(help="A language model's folder or hub id, or a Vim or VMamba weights file.")],
    data: Annotated[Path, typer.Option(help="A UTF-8 text file, or a folder with a subfolder of images per class.")],
    out: OutOption = Path("antivenom-report"),
    budget: BudgetOption = Budget.QUICK,
    probe: Annotated[list[str] | None, typer.Option(help="Run only this probe; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the sample and the searches.")] = 0,
    fail_on: Annotated[
        Severity, typer.Option(case_sensitive=False, help="Exit with status 1 on a finding this severe or worse.")
    ] = Severity.HIGH,
    tokenizer: Annotated[str | None, typer.Option(help="Folder or hub id, if the model has none of its own.")] = None,
    image_size: Annotated[int | None, typer.Option(help="Pixels a side, for a VMamba not trained at 224.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print the traceback of a probe that fails.")] = False,
) -> None:
    """Attack a model on your data, and report what breaks it."""
    if verbose:
        logging.basicConfig()
        logging.getLogger("antivenom").setLevel(logging.DEBUG)
    with _exit_statuses():
        report = _audit_and_show(
            partial(av.load, model, tokenizer, image_size), data, out, budget=budget, probes=probe, seed=seed
        )
    raise typer.Exit(report.exit_status(fail_on))


@app.command()
def demo(out: OutOption = Path("antivenom-demo"), budget: BudgetOption = Budget.STANDARD) -> None:
    """Audit a small bundled Mamba, offline, in about a minute."""
    from antivenom.demo import MODEL, write_prose

    with _exit_statuses():
        report = _audit_and_show(partial(av.load, MODEL), write_prose(out / "python-reference.txt"), out, budget=budget)
    raise typer.Exit(report.exit_status(Severity.NONE))


@app.command()
def probes() -> None:
    """List the probes that --probe can name."""
    from antivenom.auditing.probes import PROBES

    for probe in PROBES.values():
        typer.echo(f"{probe.name:<20}{probe.threat}  {probe.title}")


def _audit_and_show(load: Callable[[], "av.Target"], data: Path, out: Path, **options: Any) -> "Report":
    from rich.console import Console

    from antivenom.cli.progress import progress_display
    from antivenom.report.terminal import render_summary

    with progress_display() as progress:
        report = av.audit(load(), data, out=out, progress=progress, **options)
    Console().print(render_summary(report))
    typer.echo(f"\nFull report: {printable(str(out / 'report.html'))} (also report.json and report.sarif)")
    return report


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes from the probes that finished.", err=True)
        raise typer.Exit(130) from None
    except Exception:  # Python's own status for a crash is 1, which here would claim a finding
        logging.exception("antivenom failed")
        raise typer.Exit(3) from None
