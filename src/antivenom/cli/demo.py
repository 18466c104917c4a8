"""`antivenom demo`."""

from pathlib import Path
from typing import Annotated

import typer

import antivenom as av
from antivenom.cli.auditing import show_report
from antivenom.cli.options import BudgetOption, DeviceOption, OutOption
from antivenom.cli.process import working
from antivenom.core.choices import Budget, Severity, Story


def demo(
    story: Annotated[Story, typer.Argument(case_sensitive=False, help="What to show.")] = Story.AUDIT,
    out: OutOption = Path("antivenom-demo"),
    budget: BudgetOption = Budget.QUICK,
    device: DeviceOption = None,
) -> None:
    """Audit a small bundled Mamba; or plant, find and repair a backdoor. Offline, in a minute or two."""
    if story is Story.BACKDOOR:
        from rich.console import Console

        from antivenom.demo.backdoor import tell_story

        with working(every_step=False) as progress:
            tell_story(out, budget, progress, Console().print, device or "cpu")
        return
    from antivenom.demo import MODEL, write_prose

    with working() as progress:
        target, prose = av.load(MODEL, device=device), write_prose(out / "python-reference.txt")
        report = av.audit(target, prose, out=out, budget=budget, progress=progress)
    show_report(report, out)
    raise typer.Exit(report.exit_status(Severity.NONE))
