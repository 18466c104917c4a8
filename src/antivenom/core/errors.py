"""The one error that stands for a mistake in what the user supplied."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    first, *rest = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    return " ".join([first, *rest[: first.endswith(":")]])[:300]


def first_problem(error: "ValidationError") -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
