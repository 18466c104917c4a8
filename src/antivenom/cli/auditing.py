"""`antivenom audit`, and the commands around it."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import antivenom as av
from antivenom.cli.config import read_config
from antivenom.cli.options import (
    MODEL_HELP,
    BudgetOption,
    DataOption,
    DeviceOption,
    FailOnOption,
    ImageSizeOption,
    JsonOption,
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
    model: Annotated[list[str], typer.Argument(help=f"{MODEL_HELP} Each of several gets its own reports.")],
    data: DataOption,
    config: Annotated[
        Path | None, typer.Option(is_eager=True, callback=read_config, help="A TOML file of these options.")
    ] = None,
    out: OutOption = Path("antivenom-report"),
    budget: BudgetOption = Budget.QUICK,
    probe: Annotated[list[str] | None, typer.Option(help="Run only this probe; may be repeated.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(help="Decides the sample and the searches; 0 by default. May be repeated.")
    ] = None,
    reference: Annotated[str | None, typer.Option(help="A trusted copy of the model, to compare weights with.")] = None,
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
    device: DeviceOption = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the probes on this Ray cluster.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print the traceback of a probe that fails.")] = False,
) -> None:
    """Attack a model on your data, and report what breaks it."""
    if verbose:
        logging.basicConfig()
        logging.getLogger("antivenom").setLevel(logging.DEBUG)
    from antivenom.api.auditing import audit_folders
    from antivenom.cluster.connection import connected

    seeds, (here, there) = seed or [0], (device, None) if ray is None else (None, device)
    with working() as progress, connected(ray):
        documents = dict(map(_document, document or ()))
        targets = [load_model(source, tokenizer, image_size, here) for source in model]
        names = _folder_names([target.name for target in targets])
        reports = av.audit_each(
            dict(zip(names, targets, strict=True)),
            av.Data(data, **reading),
            out=out,
            budget=budget,
            probes=probe,
            seeds=seeds,
            serving=call_factory(serving, targets[0]) if serving else None,
            members=av.Data(members, **reading) if members else None,
            non_members=av.Data(non_members, **reading) if non_members else None,
            reference=None if reference is None else load_model(reference, tokenizer, image_size),
            attacker=attacker,
            domain=domain,
            documents=documents,
            redact=redact,
            ray=ray,
            worker_device=there,
            progress=progress,
        )
    for case, folder in audit_folders(out, names, seeds).items():
        show_report(reports[case], folder or out)
        typer.echo(nl=len(reports) > 1)
    raise typer.Exit(max(report.exit_status(fail_on) for report in reports.values()))


def _folder_names(names: Sequence[str]) -> list[str]:
    """If any two would be alike, all are numbered in the order given."""
    plain = [re.sub(r"^\.|[^\w.-]", "_", name) for name in names]
    distinct = len({name.lower() for name in plain}) == len(plain)
    return plain if distinct else [f"{number}-{name}" for number, name in enumerate(plain, 1)]


def _document(given: str) -> tuple[int, str]:
    point, _, path = given.partition("=")
    if not point.strip().isdecimal() or not path:
        raise InputError(f"--document takes a checklist point and a file, as in 7=incident-plan.pdf, not {given!r}.")
    return int(point), path


def show_report(report: "Report", out: Path) -> None:
    from antivenom.report.terminal import render_summary

    show(report, render_summary, as_json=False)
    typer.echo(f"\nFull report: {printable(str(out / 'report.html'))} (also report.json and report.sarif)")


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
