"""What all commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Called with what is running, and the share of the work that is done.
Progress = Callable[[str, float], None]


def silent(step: str, done: float) -> None:
    pass


@contextmanager
def own_gradients() -> Iterator[None]:
    """Searches and training turn gradients on for themselves, which inference mode would forbid."""
    import torch

    with torch.inference_mode(False), torch.no_grad():
        yield
