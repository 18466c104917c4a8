"""A command's options from a TOML file. The command line overrides them."""

import tomllib
from pathlib import Path
from typing import Any

import typer

from antivenom.cli.process import exit_statuses
from antivenom.core.errors import InputError, first_line

_MAX_BYTES = 2**20
_PATHS = {"data", "out", "labels", "members", "non_members"}


def read_config(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    with exit_statuses():
        options = {
            _plain(flag): option for option in context.command.params for flag in option.opts if option.name != "config"
        }
        defaults = {}
        for key, value in _settings(path).items():
            if (option := options.get(_plain(key))) is None or option.name is None:
                raise InputError(f"{path} sets {key!r}, which is not an option. Choose from: {', '.join(options)}.")
            if isinstance(value, dict):  # [document], by point
                value = [f"{point}={path.parent / str(file)}" for point, file in value.items()]
            elif option.name in _PATHS or (
                option.name in ("model", "tokenizer") and (path.parent / str(value)).exists()
            ):
                value = str(path.parent / str(value))
            if isinstance(value, list) and not option.multiple:
                raise InputError(f"{path} gives {key!r} several values, and it takes one.")
            defaults[option.name] = (
                list(map(str, value if isinstance(value, list) else [value])) if option.multiple else str(value)
            )
        context.default_map = defaults


def _plain(name: str) -> str:
    return name.lstrip("-").lower().replace("_", "-")


def _settings(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for settings.")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"Cannot read the settings in {path}: {first_line(error)}") from error
