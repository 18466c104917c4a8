"""Where states wait between requests: in this process's memory, unless another store is given."""

import threading
import time
from collections import Counter, OrderedDict
from itertools import takewhile
from typing import NamedTuple, Protocol

from antivenom.core.limits import Limits
from antivenom.streams.errors import TooMany, Unavailable
from antivenom.streams.state import State


class Key(NamedTuple):
    user: str
    stream: str


def too_many_streams(limits: Limits) -> TooMany:
    return TooMany(f"You have {limits.streams_per_user:,} streams open, which is the limit. Close some.")


class Store(Protocol):
    def create(self, key: Key, state: State) -> None: ...

    def read(self, key: Key) -> State | None:
        """None once it has been idle for too long."""

    def replace(self, key: Key, step: int, state: State) -> bool:
        """Only if the stored state is still at `step`, so that no two requests both build on it."""

    def delete(self, key: Key) -> None: ...

    def expired(self) -> list[Key]:
        """The streams that have been idle for too long, until they are deleted."""

    def count(self) -> int:
        """Of open streams. Raises Unavailable if the store cannot be reached."""


class MemoryStore:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._lock, self._bytes = limits, threading.Lock(), 0
        self._states: OrderedDict[Key, tuple[State, float, int]] = OrderedDict()  # with deadline and size; oldest first
        self._open, self._held = Counter[str](), Counter[str]()  # streams and bytes, by user

    def create(self, key: Key, state: State) -> None:
        with self._lock:
            if self._open[key.user] >= self._limits.streams_per_user:
                raise too_many_streams(self._limits)
            self._put(key, state)

    def read(self, key: Key) -> State | None:
        with self._lock:
            state, deadline, _ = self._states.get(key, (None, 0, 0))
            return state if deadline > time.monotonic() else None

    def replace(self, key: Key, step: int, state: State) -> bool:
        with self._lock:
            if current := key in self._states and self._states[key][0].step == step:
                self._put(key, state)
            return current

    def delete(self, key: Key) -> None:
        with self._lock:
            self._drop(key)

    def expired(self) -> list[Key]:
        with self._lock:
            return list(takewhile(lambda key: self._states[key][1] <= time.monotonic(), self._states))

    def count(self) -> int:
        return len(self._states)

    def _put(self, key: Key, state: State) -> None:
        size, before = state.nbytes, self._states[key][2] if key in self._states else 0
        if size > before and self._held[key.user] + size - before > self._limits.user_bytes:
            raise TooMany(f"Your streams would hold over {self._limits.user_bytes:,} bytes. Close or reset some.")
        if size > before and self._bytes + size - before > self._limits.store_bytes:
            raise Unavailable("The server has no room for more states. Try again later, or close some streams.")
        self._drop(key)
        self._states[key], self._bytes = (state, time.monotonic() + self._limits.idle_seconds, size), self._bytes + size
        self._open[key.user] += 1
        self._held[key.user] += size

    def _drop(self, key: Key) -> None:
        if key in self._states:
            self._bytes -= (size := self._states.pop(key)[2])
            self._held[key.user] -= size
            self._open[key.user] -= 1
            if not self._open[key.user]:
                del self._open[key.user], self._held[key.user]
