"""The adapter through which an audit tests the user's serving code, inside this process."""

from typing import Any, Protocol

from torch import Tensor


class Serving(Protocol):
    """Two further methods are tested if they are there:

    `feed_batch(streams, inputs) -> list[Tensor]` feeds several streams in one batch, and
    `suspend(stream)` moves a stream's state out of memory, so that its next `feed` must restore it.
    """

    def open(self, user: str) -> Any:
        """Start a stream for this user, and return whatever identifies it."""

    def feed(self, stream: Any, inputs: Tensor) -> Tensor:
        """Take token ids (length,) or readings (length, channels), and return the output after the last step."""

    def close(self, stream: Any) -> None: ...
