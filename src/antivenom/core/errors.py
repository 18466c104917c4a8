"""The one error that stands for a mistake in what the user supplied."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_Settings = TypeVar("_Settings", bound="BaseModel")


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    first, *rest = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    return " ".join([first, *rest[: first.endswith(":")]])[:300]


def first_problem(error: "ValidationError") -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])


def settings_of(kind: type[_Settings], given: Mapping[str, Any]) -> _Settings:
    from pydantic import ValidationError

    try:
        return kind(**given)
    except ValidationError as error:
        raise InputError(f"Invalid setting, {first_problem(error)}.") from error
