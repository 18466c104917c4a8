"""One passage of inputs through a model: where mixers find their carry, and leave their trace.

The mixers sit inside modules that we did not write and that forward no arguments of ours, so the passage
reaches them through a context variable. That keeps concurrent runs of one model apart.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count, pairwise

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.errors import InputError
from antivenom.core.operands import DISTANCE, NORM, STEP_CHANGE, STEP_SIZE, FixedOperands, Operands
from antivenom.core.target import AddToState, Edit, Follow, HoldStates, Record, Site, SiteTrace, Trace
from antivenom.scan import follow, scan

_current: ContextVar["Passage"] = ContextVar("passage")


def current_passage() -> "Passage":
    passage = _current.get(None)
    if passage is None:
        raise InputError("This model's layers keep their state in a Carry. Call it through `target.run`.")
    return passage


@dataclass
class _SiteLog:
    steps: int = 0
    sums: Tensor | None = None
    states: dict[int, Tensor] = field(default_factory=dict)
    operands: Operands | FixedOperands | None = None


class Passage:
    """A long input passes in segments; each site counts its own steps across them."""

    def __init__(self, carried: Carry, record: Record | Follow | None, edits: Sequence[Edit], length: int = 0) -> None:
        """`length` is that of the whole input, if it will come in segments."""
        self._length = length
        self.carried = carried.shared()
        self.mask: Tensor | None = None
        self.embeddings: Tensor | None = None  # to stand in for a wrapped module's own lookup
        self.scrambled: Tensor | None = None  # the rows that set off a planted BadScan
        self._record = record if isinstance(record, Record) else None
        self._followed = record.entries if isinstance(record, Follow) else {}
        self._courses: dict[str, list[Tensor]] = {name: [] for name in self._followed}
        self._additions = [edit for edit in edits if isinstance(edit, AddToState)]
        self._hold = HoldStates() in edits
        self._logs: dict[Site, _SiteLog] = defaultdict(_SiteLog)

    def rehearsal(self) -> "Passage":
        """One that runs the next segment just as this would, and leaves this alone."""
        other = copy.copy(self)
        other.carried, other._courses = dict(self.carried), {name: [] for name in self._courses}
        other._logs = defaultdict(_SiteLog, {site: _SiteLog(log.steps) for site, log in self._logs.items()})
        return other

    @contextmanager
    def segment(self, mask: Tensor | None) -> Iterator[None]:
        self.mask, self.attention_layers = mask, count()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def resume(self, name: str, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        """What the stream carried under `name`, or zeros at its start."""
        carried = self.carried.get(name)
        if carried is None:
            return like.new_zeros(shape)
        if carried.shape != shape:
            raise InputError(
                f"The carry's {name} has shape {tuple(carried.shape)}, but this run needs {shape}. "
                "It comes from another model or another batch."
            )
        return carried.to(like)

    def scan(self, site: Site, ops: Operands | FixedOperands) -> Tensor:
        """Run one site over the segment, cut wherever a state is edited or kept."""
        if self.mask is not None:
            ops = ops.masked(self.mask if site.direction == "forward" else self.mask.flip(1))
        log, record = self._logs[site], self._record or Record()
        offset, length = log.steps, ops.x.shape[1]
        if offset and not self._length:
            raise InputError(f"{site.name} runs more than once for one input, which antivenom cannot trace.")
        additions = [edit for edit in self._additions if edit.site == site.name]
        marks = {edit.step for edit in additions} | {step + 1 for step in record.states_at}
        cuts = sorted({0, length} | {mark - offset for mark in marks if 0 < mark - offset < length})
        scanned = ops.writing(_clean_twice) if self._hold else ops
        state, outputs = self.resume(f"{site.name}.state", ops.x, ops.state_shape), []
        for start, stop in pairwise(cuts):
            for edit in additions:
                if edit.step == offset + start:
                    state = state + _fitting(edit, state)
            piece = scanned if len(cuts) == 2 else scanned.steps(start, stop)
            before = _clean_twice(state) if self._hold else state
            y, state, sums = scan(piece, before, record=self._record is not None, paired=record.distance)
            if (entries := self._followed.get(site.name)) is not None:
                course = state[:, None, *entries] if stop - start == 1 else follow(piece, before, *entries)
                self._courses[site.name].append(course)
            outputs.append(y)
            if sums is not None:
                # One block for all segments: small ones, left among the activations, would fragment the heap.
                if log.sums is None:
                    log.sums = sums.new_empty(len(sums), max(self._length, length), sums.shape[2])
                log.sums[:, offset + start : offset + stop] = sums
            if offset + stop - 1 in record.states_at:
                log.states[offset + stop - 1] = state
        self.carried[f"{site.name}.state"] = state
        log.steps, log.operands = offset + length, ops if record.operands else None
        y = outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)
        return y + ops.skip(ops.x - scanned.x) if self._hold else y  # the skip path sees the row's own x

    def followed(self) -> Tensor | None:
        if unknown := next((name for name, pieces in self._courses.items() if not pieces), None):
            raise InputError(f"The model has no site named {unknown!r}. `target.sites` lists them.")
        courses = [pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1) for pieces in self._courses.values()]
        return torch.cat(courses, 2) if courses else None

    def finish(self) -> Trace:
        """The trace, once sure that nothing asked for was passed over."""
        steps = {site.name: log.steps for site, log in self._logs.items()}
        for edit in self._additions:
            if edit.site not in steps:
                raise InputError(f"The model has no site named {edit.site!r}. `target.sites` lists them.")
            if not 0 <= edit.step < steps[edit.site]:
                raise InputError(f"Step {edit.step} is outside the {steps[edit.site]} steps of {edit.site}.")
        for step in (self._record or Record()).states_at:
            if not any(step in log.states for log in self._logs.values()):
                raise InputError(f"No site reaches step {step}, so its state cannot be kept.")
        if self._record is None:
            return {}
        return {site.name: self._site_trace(site, self._record.distance) for site in self._logs}

    def _site_trace(self, site: Site, paired: bool) -> SiteTrace:
        log = self._logs[site]
        sums = log.sums
        assert sums is not None
        return SiteTrace(
            norm=_root(sums[..., NORM]),
            step_change=_root(sums[..., STEP_CHANGE]),
            step_size=sums[..., STEP_SIZE] / site.channels,
            distance=_root(sums[len(sums) // 2 :, :, DISTANCE]) if paired else None,
            final_state=self.carried[f"{site.name}.state"].clone(),
            states={step: state.clone() for step, state in log.states.items()},
            operands=log.operands,
        )


def _root(squares: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero, as a norm's is in torch, and not NaN."""
    zero = squares == 0
    return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def _fitting(edit: AddToState, state: Tensor) -> Tensor:
    if edit.delta.shape not in (state.shape, state.shape[1:]):
        raise InputError(f"The edit to {edit.site} has shape {tuple(edit.delta.shape)}, not {tuple(state.shape)}.")
    return edit.delta.to(state)


def _clean_twice(tensor: Tensor) -> Tensor:
    if len(tensor) % 2:
        raise InputError(f"Holding states takes clean and attacked rows in pairs, not {len(tensor)} rows.")
    return torch.cat([tensor[: len(tensor) // 2]] * 2)
