"""Progress with the time left: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_BETWEEN_LINES = 30
_ENOUGH_TO_ESTIMATE = 0.02


@contextmanager
def progress_display(every_step: bool = True) -> Iterator[Callable[[str, float], None]]:
    """With `every_step`, a log also gets a line whenever the step's name changes."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description:<18}"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
    )
    started, resumed_at, last_step, last_line = 0.0, 0.0, "", 0.0
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2
    ) as bar:
        task = bar.add_task("loading", total=1, left="")

        def show(step: str, done: float) -> None:
            nonlocal started, resumed_at, last_step, last_line
            now = time.monotonic()
            started, resumed_at = (started, resumed_at) if started else (now, done)
            left = "estimating the time left"
            if done - resumed_at >= _ENOUGH_TO_ESTIMATE:
                left = (
                    f"about {timedelta(seconds=round((now - started) * max(1 - done, 0) / (done - resumed_at)))} left"
                )
            bar.update(task, description=step, completed=done, left=left)
            if not console.is_terminal and (
                (every_step and step != last_step) or now - last_line >= _SECONDS_BETWEEN_LINES
            ):
                typer.echo(f"{done:4.0%} {step}, {left}", err=True)
                last_step, last_line = step, now

        yield show
