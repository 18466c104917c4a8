"""A process for each stream, so that the model never runs in memory that has held another stream's state."""

import multiprocessing
import pickle
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from antivenom.core.errors import InputError, first_line
from antivenom.core.target import Target
from antivenom.guard.watcher import Watcher
from antivenom.streams.engine import Engine
from antivenom.streams.errors import TooMany, Unavailable
from antivenom.streams.jobs import Job


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    lock: threading.Lock = field(default_factory=threading.Lock)


class Sandboxes:
    def __init__(self, load: Callable[[], Target], fingerprint: str, most: int) -> None:
        """Each process calls `load`, which must therefore be something that pickle can name."""
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, "antivenom.models.loading"])
        self._arguments, self._most = (load, fingerprint), most
        self._children, self._lock = dict[str, _Child](), threading.Lock()

    def run(self, stream: str, job: Job) -> Job:
        child = self._child(stream)
        try:
            with child.lock:  # pickled by value: multiprocessing's own way would share the tensors' memory
                child.pipe.send_bytes(pickle.dumps(job))
                result = pickle.loads(child.pipe.recv_bytes())
        except (EOFError, OSError) as error:
            self.release(stream)
            raise Unavailable("This stream's process ended. Its state is kept; send the same request again.") from error
        if isinstance(result, Exception):
            raise result
        return result

    def release(self, stream: str) -> None:
        with self._lock:
            child = self._children.pop(stream, None)
        if child is not None:
            child.process.kill()

    def close(self) -> None:
        for stream in list(self._children):
            self.release(stream)

    def _child(self, stream: str) -> _Child:
        with self._lock:
            if stream in self._children:
                self._children[stream] = self._children.pop(stream)  # the least recently used come first
            else:
                if len(self._children) >= self._most:
                    idle = next((name for name, child in self._children.items() if not child.lock.locked()), None)
                    if idle is None:
                        raise TooMany(f"All {self._most} processes are at work. Send the same request again.")
                    self._children.pop(idle).process.kill()  # its state is in the store
                ours, theirs = self._context.Pipe()
                process = self._context.Process(target=_serve_one_stream, args=(theirs, *self._arguments), daemon=True)
                process.start()
                theirs.close()
                self._children[stream] = _Child(process, ours)
            return self._children[stream]


def _serve_one_stream(pipe: Connection, load: Callable[[], Target], fingerprint: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server decides when work stops
    if (target := load()).fingerprint() != fingerprint:
        raise InputError("The model's files have changed since the server started.")
    engine = Engine(Watcher(target))
    with suppress(EOFError, OSError):  # the server has gone
        while True:
            job = pickle.loads(pipe.recv_bytes())
            try:
                result = pickle.dumps(engine.run("", job))
            except Exception as error:
                result = pickle.dumps(
                    (InputError if isinstance(error, InputError) else RuntimeError)(first_line(error))
                )
            pipe.send_bytes(result)
