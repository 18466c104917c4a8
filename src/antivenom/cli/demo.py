"""`antivenom demo`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import antivenom as av
from antivenom.cli.auditing import shown
from antivenom.cli.options import BudgetOption, OutOption
from antivenom.cli.process import working
from antivenom.core.choices import Budget, Severity, Story


def demo(
    story: Annotated[Story, typer.Argument(case_sensitive=False, help="What to show.")] = Story.AUDIT,
    out: OutOption = Path("antivenom-demo"),
    budget: BudgetOption = Budget.QUICK,
) -> None:
    """Audit a small bundled Mamba; or plant, find and repair a backdoor. Offline, in a minute or two."""
    if story is Story.BACKDOOR:
        from rich.console import Console

        from antivenom.demo.backdoor import tell_story

        with working(every_step=False) as progress:
            tell_story(out, budget, progress, Console().print)
        return
    from antivenom.demo import MODEL, write_prose

    def run(progress: Callable[[str, float], None]) -> "av.Report":
        prose = write_prose(out / "python-reference.txt")
        return av.audit(av.load(MODEL), prose, out=out, budget=budget, progress=progress)

    raise typer.Exit(shown(run, out).exit_status(Severity.NONE))
