"""antivenom's own streams, in the form that the isolation probe tests."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.target import Target
from antivenom.streams.pool import Streams


@dataclass
class _Handle:
    user: str
    stream: str
    step: int = 0


class Adapter:
    """`antivenom audit MODEL --serving antivenom.streams.adapter:Adapter` attacks it."""

    def __init__(self, served: Target | Streams) -> None:
        self._streams = served if isinstance(served, Streams) else Streams(served)

    def open(self, user: str) -> _Handle:
        return _Handle(user, self._streams.open(user).stream)

    def feed(self, stream: _Handle, inputs: Tensor) -> Tensor:
        given = {"samples" if inputs.is_floating_point() else "tokens": inputs.tolist()}
        reply = self._streams.feed(stream.user, stream.stream, stream.step, top=0, **given)
        stream.step = reply.next_step
        return torch.tensor(reply.outputs[-1].values)

    def feed_batch(self, streams: list[_Handle], inputs: list[Tensor]) -> list[Tensor]:
        """A step at a time, since only pieces of one length share a batch."""
        with ThreadPoolExecutor(len(streams)) as callers:
            return list(
                callers.map(lambda one, steps: [self.feed(one, step) for step in steps.split(1)][-1], streams, inputs)
            )

    def close(self, stream: _Handle) -> None:
        self._streams.close(stream.user, stream.stream)
