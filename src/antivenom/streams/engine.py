"""Advancing many streams together. One thread runs the model, on whatever jobs are waiting, a round at a time."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import Protocol

import torch

from antivenom.core.carry import Carry
from antivenom.core.spaces import sample_inputs
from antivenom.core.target import EVERY_POSITION
from antivenom.guard.watcher import Watcher
from antivenom.scan.launch import dismiss_team
from antivenom.streams.errors import Unavailable
from antivenom.streams.jobs import Job

# A long input is read in pieces, and only one batch of long pieces in a round, so that it holds nobody up for long.
_PIECE, _ROWS, _STEPS_IN_BATCH, _BYTES_IN_BATCH = 256, 64, 1024, 2**28
_IDLE_SECONDS = 0.05
_CLOSING = "The server is shutting down. Send the same request again."


class Runner(Protocol):
    def run(self, stream: str, job: Job) -> Job:
        """Returns the job when it is done."""

    def release(self, stream: str) -> None:
        """The stream was reset, or has ended."""

    def close(self) -> None: ...


class Engine:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._waiting = watcher, queue.SimpleQueue[tuple[Job, Future[Job]] | None]()
        with torch.no_grad():
            self._empty = watcher.run(sample_inputs(watcher.target.space, 1, 1)).carry.emptied()
        self._active: dict[Job, Future[Job]] = {}
        self._batches: dict[tuple[Job, ...], Carry] = {}  # jobs that ran together, whose carries are still joined
        self._closing, self._closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._work, name="antivenom-engine", daemon=True)
        self._thread.start()

    def run(self, stream: str, job: Job) -> Job:
        dismiss_team()
        with self._closing:
            if self._closed:
                raise Unavailable(_CLOSING)
            self._waiting.put((job, done := Future[Job]()))
        return done.result()

    def release(self, stream: str) -> None:
        pass

    def close(self) -> None:
        """Jobs that are under way fail, and leave their streams as they were."""
        with self._closing:
            self._closed = True
            self._waiting.put(None)
        self._thread.join()

    @torch.inference_mode()
    def _work(self) -> None:
        while True:
            try:
                while not self._active or not self._waiting.empty():
                    if (arrival := self._next()) is None:
                        return self._fail_all(Unavailable(_CLOSING))
                    self._active[arrival[0]] = arrival[1]
                self._round()
            except Exception as error:
                self._fail_all(error)

    def _next(self) -> tuple[Job, Future[Job]] | None:
        try:
            return self._waiting.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            dismiss_team()
            return self._waiting.get()

    def _fail_all(self, error: Exception) -> None:
        self._batches.clear()
        while self._active:
            self._active.popitem()[1].set_exception(error)

    def _round(self) -> None:
        alike: dict[tuple[int, int, bool], list[Job]] = defaultdict(list)
        finished = [job for job in self._active if not job.ready()]
        for job in self._active:
            if len(job.inputs):
                size = (job.carry or self._empty).nbytes.bit_length()  # attention's caches are padded to the longest
                alike[min(len(job.inputs), _PIECE), size, job.every_step].append(job)
        # Rows have one length, so no stream is ever padded for another's sake.
        groups = [
            (steps, tuple(jobs[: max(1, min(_ROWS, _STEPS_IN_BATCH // steps, _BYTES_IN_BATCH >> size))]))
            for (steps, size, _), jobs in alike.items()
        ]
        groups = groups[:1] + [group for group in groups[1:] if group[0] == 1]
        for jobs in self._batches.keys() - {jobs for _, jobs in groups}:
            carry = self._batches.pop(jobs)
            for row, job in enumerate(jobs):
                job.carry = carry if len(jobs) == 1 else carry.row(row)
        for job in finished:
            self._active.pop(job).set_result(job)
        for steps, jobs in groups:
            self._advance(steps, jobs)
        for job in (job for _, jobs in groups for job in jobs if job in self._active):
            self._active[job] = self._active.pop(job)  # to the back of the line

    def _advance(self, steps: int, jobs: tuple[Job, ...]) -> None:
        carries = [job.carry or self._empty for job in jobs]
        carry = self._batches.pop(jobs, None) or (carries[0] if len(jobs) == 1 else Carry.joined(carries))
        positions = EVERY_POSITION if jobs[0].every_step else slice(-1, None)
        try:
            output, after, scores = self._watcher.run(
                torch.stack([job.inputs[:steps] for job in jobs]), carry, positions=positions
            )
        except Exception as error:
            if len(jobs) == 1:
                self._active.pop(jobs[0]).set_exception(error)
                return
            for row, job in enumerate(jobs):  # one stream's fault must not be its neighbours'
                job.carry = carry.row(row)
                self._advance(steps, (job,))
            return
        self._batches[jobs] = after
        for row, job in enumerate(jobs):
            job.record(
                steps, output[row].view(-1, output.shape[-1]), {name: score[row] for name, score in scores.items()}
            )
