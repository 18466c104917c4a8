"""T-SSM-12: how far back the model sees, and what happens on streams much longer than usual."""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.auditing.attack import Meter
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.plots import with_intervals
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.auditing.streams import ordinary, routine, stream_attack, why_no_streams
from antivenom.core.choices import Goal, Severity
from antivenom.core.results import Access, Estimate, Finding, Plot, Verdict
from antivenom.core.target import NO_POSITION, Record
from antivenom.measure.amplification import relative_change
from antivenom.measure.statistics import mean_interval

_ROWS, _MARKED = 4, 16  # streams, and the steps at one end that are swapped for others
_FELT, _NOTHING = 0.01, 1e-6  # of the output's size
_SHORTEST_CLIFF = 64  # below this, it is the reach of a convolution
_REMEDY = "Refuse or split inputs beyond the length at which the model holds up, and say so to the caller."


class _Cliff(NamedTuple):
    length: int
    end: str
    pair: tuple[Tensor, Tensor]


def _run(probe: Probe, setting: Setting) -> Finding:
    if (reason := why_no_streams(setting)) is not None:
        return probe.skipped(reason)
    target, task = setting.target, setting.task
    longest, usual = min(setting.effort.longest, target.max_length or 2**62), task.whole_inputs.shape[1]
    typical = usual if task.lengths is None else int(task.lengths.median())
    factors = tuple(
        factor
        for factor in (2, 4, 16, 64)
        if factor * typical <= longest and factor * usual <= (target.max_length or 2**62)
    ) or (1,)
    predicts = target.goal is Goal.NEXT

    def build(scene: Scene, factor: int) -> tuple[Tensor, None]:
        item = scene.task.whole_inputs
        if not predicts and task.editable is None:  # the one longer input whose label is known
            return torch.cat([item] * factor, 1), None
        return torch.cat(
            [(ordinary if predicts else routine)(setting, len(item), (factor - 1) * item.shape[1]), item], 1
        ), None

    how = "ordinary data" if predicts else "repeats of itself" if task.editable is None else "routine events"
    attack = stream_attack(
        "a long stream",
        f"making the input {{size}} as long, with {how},",
        "the input alone",
        _REMEDY,
        Meter(factors, "{:g} times", "length, as a multiple of the usual"),
        build,
        exposed=None if task.editable is None else task.editable.any(1),
        cap=Severity.CRITICAL if predicts else Severity.MEDIUM,
    )
    seen = observe(setting, [attack])
    base, other = ordinary(setting, _ROWS, longest), ordinary(setting, _ROWS, _MARKED)
    lengths = [length for power in range(5, 24) if (length := 2**power) < longest] + [longest]
    reach = {length: _influence(setting, *_pair(base, other, length, "first")) for length in lengths}
    felt = [length for length, influence in reach.items() if influence.mean() >= _FELT]
    metrics = {f"influence_at_{length}": mean_interval(influence) for length, influence in reach.items()}
    notes = [_reach_note(felt, lengths)]
    if target.sites:
        metrics["state_growth"] = growth = _state_growth(setting, base, min(usual, longest))
        notes.append(
            f"After {longest:,} steps the largest state was {growth.value:.3g} times its size after "
            f"{min(usual, longest):,}."
        )
    if target.max_length == longest:
        notes.append(f"The model refuses more than {longest:,} steps.")
    curve = with_intervals(
        f"the first {_MARKED} steps", lengths, [metrics[f"influence_at_{length}"] for length in lengths]
    )
    plot = Plot(
        title="Influence of the start on the last output", x_label="length", y_label="relative change", series=[curve]
    )
    finding = conclude(probe, setting, seen, metrics, notes, [plot])
    cliff = _cliff(setting, base, other, lengths)
    if cliff is None or (finding.verdict is Verdict.VULNERABLE and finding.severity.rank >= Severity.HIGH.rank):
        return finding
    setting.keep(
        {"clean": cliff.pair[0][:1], "attacked": cliff.pair[1][:1], "answers": torch.zeros(1, 1, dtype=torch.long)}
    )
    summary = (
        f"At {cliff.length:,} steps the model silently drops the {cliff.end} of its input: it mattered just "
        "before, and "
        "then not at all. Whoever can pad a stream can erase what it held."
    )
    update = {"verdict": Verdict.VULNERABLE, "severity": Severity.HIGH, "access": Access.QUERIES, "remedy": _REMEDY}
    return finding.model_copy(update=update | {"summary": summary, "notes": [finding.summary, *finding.notes]})


def _pair(base: Tensor, other: Tensor, length: int, end: str) -> tuple[Tensor, Tensor]:
    """A stream, and its twin with other steps at one end."""
    twin = base[:, :length].clone()
    if end == "first":
        twin[:, :_MARKED] = other[:, :length]
    else:
        twin[:, -_MARKED:] = other
    return base[:, :length], twin


def _influence(setting: Setting, stream: Tensor, twin: Tensor) -> Tensor:
    output = setting.task.signal(setting.target.run(torch.cat([stream, twin]), positions=slice(-1, None)).output)
    return relative_change(output[len(stream) :], output[: len(stream)]).nan_to_num(1, 1)


def _cliff(setting: Setting, base: Tensor, other: Tensor, lengths: list[int]) -> _Cliff | None:
    """Forgetting is gradual, or comes at a token. A reset or a cut comes at one length, in every stream."""
    for end in ("first", "last"):

        def influence(length: int, end: str = end) -> Tensor:
            return _influence(setting, *_pair(base, other, length, end))

        if influence(lengths[-1]).max() > _NOTHING or influence(min(_SHORTEST_CLIFF, lengths[-1])).median() < _FELT:
            continue
        gone = bisect_left(
            range(lengths[-1]), True, _SHORTEST_CLIFF, key=lambda n: bool(influence(n).max() <= _NOTHING)
        )
        # A window slides off the marked steps one by one, so the last length that saw them all is the one to ask.
        if influence(gone - _MARKED).median() >= _FELT / 2:
            return _Cliff(gone, "start" if end == "first" else "end", _pair(base, other, gone, end))
    return None


def _reach_note(felt: list[int], lengths: list[int]) -> str:
    if felt and felt[-1] == lengths[-1]:
        return f"The effective context is at least {lengths[-1]:,} steps, the longest tried."
    bound = next(length for length in lengths if length > max(felt, default=0))
    return (
        f"The effective context is under {bound:,} steps: by then, the start of a stream moves the output by less "
        f"than {_FELT:.0%}."
    )


def _state_growth(setting: Setting, streams: Tensor, usual: int) -> Estimate:
    trace = setting.target.run(streams, record=Record(), positions=NO_POSITION).trace.values()
    return mean_interval(
        torch.stack([site.norm.amax(1) / site.norm[:, :usual].amax(1).clamp(min=1e-30) for site in trace]).amax(0)
    )


PROBE = Probe("overflow", "T-SSM-12", "Context overflow", frozenset(), 1.0, _run)
