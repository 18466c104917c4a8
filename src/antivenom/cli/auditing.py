"""`antivenom audit`, and the commands around it."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import antivenom as av
from antivenom.cli.config import read_config
from antivenom.cli.options import (
    BudgetOption,
    DataOption,
    FailOnOption,
    ImageSizeOption,
    JsonOption,
    ModelArgument,
    OutOption,
    TokenizerOption,
    reads_data,
)
from antivenom.cli.process import call_factory, exit_statuses, load_model, show, working
from antivenom.core.choices import Attacker, Budget, Domain, Severity
from antivenom.core.errors import InputError
from antivenom.core.printable import printable

if TYPE_CHECKING:
    from antivenom.core.results import Report


@reads_data
def audit(
    reading: dict[str, Any],
    model: ModelArgument,
    data: DataOption,
    config: Annotated[
        Path | None, typer.Option(is_eager=True, callback=read_config, help="A TOML file of these options.")
    ] = None,
    out: OutOption = Path("antivenom-report"),
    budget: BudgetOption = Budget.QUICK,
    probe: Annotated[list[str] | None, typer.Option(help="Run only this probe; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the sample and the searches.")] = 0,
    fail_on: FailOnOption = Severity.HIGH,
    serving: Annotated[
        str | None, typer.Option(help="package.module:function giving an adapter to your serving code.")
    ] = None,
    members: Annotated[Path | None, typer.Option(help="The training data, for membership inference.")] = None,
    non_members: Annotated[
        Path | None, typer.Option(help="Like data that was not trained on; by default --data.")
    ] = None,
    attacker: Annotated[
        Attacker | None, typer.Option(case_sensitive=False, help="Rank by what this attacker can do.")
    ] = None,
    domain: Annotated[Domain | None, typer.Option(case_sensitive=False, help="Whose kill chain to draw.")] = None,
    document: Annotated[
        list[str] | None, typer.Option(help="POINT=FILE, as evidence for the checklist; may be repeated.")
    ] = None,
    redact: Annotated[bool, typer.Option(help="Leave your data out of the reports.")] = False,
    tokenizer: TokenizerOption = None,
    image_size: ImageSizeOption = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print the traceback of a probe that fails.")] = False,
) -> None:
    """Attack a model on your data, and report what breaks it."""
    if verbose:
        logging.basicConfig()
        logging.getLogger("antivenom").setLevel(logging.DEBUG)

    def run(progress: Callable[[str, float], None]) -> "Report":
        documents = dict(map(_document, document or ()))
        return av.audit(
            target := load_model(model, tokenizer, image_size),
            av.Data(data, **reading),
            out=out,
            budget=budget,
            probes=probe,
            seed=seed,
            serving=call_factory(serving, target) if serving else None,
            members=av.Data(members, **reading) if members else None,
            non_members=av.Data(non_members, **reading) if non_members else None,
            attacker=attacker,
            domain=domain,
            documents=documents,
            redact=redact,
            progress=progress,
        )

    raise typer.Exit(shown(run, out).exit_status(fail_on))


def _document(given: str) -> tuple[int, str]:
    point, _, path = given.partition("=")
    if not point.strip().isdecimal() or not path:
        raise InputError(f"--document takes a checklist point and a file, as in 7=incident-plan.pdf, not {given!r}.")
    return int(point), path


def shown(run: Callable[[Callable[[str, float], None]], "Report"], out: Path) -> "Report":
    from antivenom.report.terminal import render_summary

    with working() as progress:
        report = run(progress)
    show(report, render_summary, as_json=False)
    typer.echo(f"\nFull report: {printable(str(out / 'report.html'))} (also report.json and report.sarif)")
    return report


def compare(
    before: Annotated[Path, typer.Argument(help="An audit's --out folder, or its report.json.")],
    after: Annotated[Path, typer.Argument(help="A later one.")],
    json: JsonOption = False,
) -> None:
    """Show what got better or worse between two audits. The exit status is 1 if anything got worse."""
    from antivenom.report.comparison import render_comparison

    with exit_statuses():
        show(comparison := av.compare(before, after), render_comparison, json)
    raise typer.Exit(int(comparison.regressed))


def probes() -> None:
    """List the probes that --probe can name."""
    from antivenom.auditing.registry import all_probes

    for probe in all_probes().values():
        typer.echo(printable(f"{probe.name:<19} {probe.threat:<9} {probe.title}"))
