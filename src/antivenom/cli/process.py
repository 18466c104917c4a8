"""What only the owner of the process may do: choose its exit status, tune its heap, and import the user's code."""

import importlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import typer

import antivenom as av
from antivenom.api.common import silent
from antivenom.core.errors import InputError, first_line
from antivenom.core.heap import keep_freed_memory
from antivenom.core.printable import printable
from antivenom.training.ranks import is_first

_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("Stopped. An audit or training resumes if you give the same command.", err=True)
        raise typer.Exit(130) from None
    except Exception:  # Python's own status for a crash is 1, which here would claim a finding
        typer.echo("\n".join(["antivenom failed", *map(printable, traceback.format_exc().splitlines())]), err=True)
        raise typer.Exit(3) from None


@contextmanager
def working(every_step: bool = True) -> Iterator[Callable[[str, float], None]]:
    """For a long command. Gives the function that shows its progress."""
    from antivenom.cli.progress import progress_display

    keep_freed_memory()
    with exit_statuses(), progress_display(every_step) if is_first() else nullcontext(silent) as progress:
        yield progress


def show(result: Any, render: Callable[[Any], Any], as_json: bool) -> None:
    from rich.console import Console

    if as_json:
        typer.echo(result.model_dump_json(indent=1, ensure_ascii=True))
    else:
        Console().print(render(result))


def load_model(
    model: str, tokenizer: str | None = None, image_size: int | None = None, device: str | None = None
) -> "av.Target":
    if not _FACTORY.fullmatch(model) or os.path.exists(model):  # noqa: PTH110 (Path's can raise)
        return av.load(model, tokenizer, image_size, device=device)
    made = call_factory(model)
    if not hasattr(made, "fingerprint"):
        raise InputError(f"{model} returned {type(made).__name__}. Return av.wrap(module, space), or av.load(...).")
    if device is not None:
        from antivenom.models.placement import find_device

        made.move_to(find_device(device))
    return made


def call_factory(name: str, *arguments: Any) -> Any:
    """Import `package.module:function` as Python would from the current folder, and call it."""
    if not _FACTORY.fullmatch(name):
        raise InputError(f"Expected package.module:function, not {name!r}.")
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), function)(*arguments)
    except InputError:
        raise
    except Exception as error:  # the user's own code
        logging.getLogger("antivenom").debug("%s failed", name, exc_info=True)
        raise InputError(f"{name} failed with {type(error).__name__}: {first_line(error)}") from error
