"""`antivenom serve`, and the commands for its keys and its log."""

import functools
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from antivenom.cli.options import DeviceOption, ModelArgument, TokenizerOption, setting
from antivenom.cli.process import exit_statuses, load_model
from antivenom.core.errors import InputError
from antivenom.core.heap import keep_freed_memory
from antivenom.core.limits import Limits
from antivenom.core.printable import printable
from antivenom.serve.home import Home

_HOME = Path("antivenom-server")
HomeOption = Annotated[Path, typer.Option(envvar="ANTIVENOM_HOME", help="The folder of the secret and the keys.")]
LogOption = Annotated[Path | None, setting("The audit log; by default audit.sqlite in --home.")]
key_app = typer.Typer(no_args_is_help=True, help="Add and revoke the server's API keys.")
log_app = typer.Typer(no_args_is_help=True, help="Check and read the server's audit log.")


def serve(
    model: ModelArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    home: HomeOption = _HOME,
    log: LogOption = None,
    store: Annotated[
        str | None, typer.Option(envvar="ANTIVENOM_STORE", help="A redis:// URL to keep states at.")
    ] = None,
    isolate: Annotated[bool, typer.Option(help="Run each stream in a process of its own.")] = False,
    limit: Annotated[list[str] | None, setting("NAME=NUMBER, as in idle_seconds=600; may be repeated.")] = None,
    allow_planted: Annotated[bool, typer.Option("--allow-planted", help="Serve a model that implant wrote.")] = False,
    tokenizer: TokenizerOption = None,
    device: DeviceOption = None,
) -> None:
    """Serve a streaming model over HTTP, with one state for each user and stream."""
    keep_freed_memory()
    with exit_statuses():
        service = (host, port, home, log, store, isolate, allow_planted, _limits(limit or []))
        try:
            from antivenom.serve.server import Service, run_server
        except ModuleNotFoundError as error:
            raise InputError(f"Serving needs {error.name}. Install antivenom with its `serve` extra.") from error
        load = functools.partial(load_model, model, tokenizer, device=device)
        run_server(load, Service(*service), lambda line: typer.echo(printable(line)))


def _limits(given: list[str]) -> Limits:
    kinds, chosen = {field.name: field.type for field in fields(Limits)}, {}
    for name, _, number in (each.partition("=") for each in given):
        try:
            key = name.strip().lower().replace("-", "_")
            chosen[key] = kinds[key](number)  # type: ignore[operator]
        except (KeyError, ValueError) as error:
            raise InputError(
                f"--limit takes NAME=NUMBER, not {name}={number}. The names are: {', '.join(kinds)}."
            ) from error
    return Limits(**chosen)


@key_app.command()
def add(user: str, home: HomeOption = _HOME) -> None:
    """Make an API key for a user, and show it once. A running server takes it at once."""
    with exit_statuses():
        typer.echo(Home(home).add_key(user))


@key_app.command()
def revoke(user: str, home: HomeOption = _HOME) -> None:
    """Revoke all of a user's keys, at once."""
    with exit_statuses():
        if not (count := Home(home).revoke(user)):
            raise InputError(f"{home} holds no key of {user!r}.")
    typer.echo(f"Keys revoked: {count}.")


@log_app.command()
def verify(
    home: HomeOption = _HOME,
    log: LogOption = None,
    head: Annotated[str | None, setting("A head saved earlier, without which a cut-off end cannot be seen.")] = None,
) -> None:
    """Find entries that were edited, moved or removed. The exit status is 1 if there are any."""
    from antivenom.streams.log import verify_log

    with exit_statuses():
        entries, latest, fault = verify_log(log or Home(home).log, Home(home).secret(), head)
    if fault:
        typer.echo(f"Not intact: {fault}. Sound entries before that: {entries:,}.")
        raise typer.Exit(1)
    unchecked = "" if head else " Without --head, entries cut from the end would not show."
    typer.echo(f"Intact: {entries:,} entries.{unchecked}\nHead: {latest}")


@log_app.command()
def show(home: HomeOption = _HOME, log: LogOption = None) -> None:
    """Print the entries as JSON Lines, without checking them."""
    from antivenom.streams.log import read_entries

    with exit_statuses():
        for _, entry, _ in read_entries(log or Home(home).log):
            typer.echo(printable(str(entry)))
