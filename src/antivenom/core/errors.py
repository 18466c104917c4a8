"""The one error that stands for a mistake in what the user supplied."""


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
