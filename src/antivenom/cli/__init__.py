"""The command line. Heavy imports wait until a command runs, so that help is instant."""

import io
import sys
from typing import Annotated

import typer

import antivenom as av
from antivenom.cli.auditing import audit, compare, probes
from antivenom.cli.backdoors import implant, repair
from antivenom.cli.demo import demo
from antivenom.cli.hardening import harden
from antivenom.cli.inspection import data, inspect
from antivenom.cli.serving import key_app, log_app, serve
from antivenom.cli.training import train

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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow encoding lacks some of a report's characters
        sys.stdout.reconfigure(errors="backslashreplace")


for command in (audit, inspect, data, train, implant, repair, harden, serve, compare, probes, demo):
    app.command()(command)
app.add_typer(key_app, name="key")
app.add_typer(log_app, name="log")
