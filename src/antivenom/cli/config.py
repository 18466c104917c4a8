"""A command's options from a TOML file. The command line overrides them."""

import os
import tomllib
from pathlib import Path
from typing import Any

import typer

from antivenom.cli.process import exit_statuses
from antivenom.core.errors import InputError, first_line
from antivenom.core.files import read_within

_MAX_BYTES = 2**20
_MOST_DOTS = 256  # tomllib takes quadratic time and memory over the parts of a dotted key
_PATHS = {"data", "out", "labels", "members", "non_members"}
_PATHS_OR_NAMES = {"model", "reference", "tokenizer"}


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
            several = option.multiple or option.nargs == -1
            if isinstance(value, dict):  # [document], by point
                value = [f"{point}={path.parent / str(file)}" for point, file in value.items()]
            if isinstance(value, list) and not several:
                raise InputError(f"{path} gives {key!r} several values, and it takes one.")
            values = [_placed(option.name, str(each), path) for each in (value if isinstance(value, list) else [value])]
            defaults[option.name] = values if several else values[0]
        context.default_map = defaults


def _placed(option: str, value: str, config: Path) -> str:
    """Paths are relative to the file."""
    is_path = option in _PATHS or (option in _PATHS_OR_NAMES and os.path.exists(config.parent / value))  # noqa: PTH110
    return str(config.parent / value) if is_path else value


def _plain(name: str) -> str:
    return name.lstrip("-").lower().replace("_", "-")


def _settings(path: Path) -> dict[str, Any]:
    content = read_within(path, _MAX_BYTES, "settings")
    if any(line.count(b".") > _MOST_DOTS for line in content.split(b"\n")):
        raise InputError(f"{path} is nested too deeply: a line has over {_MOST_DOTS} dots.")
    try:
        settings = tomllib.loads(content.decode("utf-8-sig"))
        str(settings)  # fails on an integer of thousands of digits
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the settings in {path}: {first_line(error)}") from error
    return settings
