"""T-SSM-12: how far back the model sees, and what happens on streams much longer than usual."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from antivenom.auditing.attack import Attack, Meter
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.plots import with_intervals
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.reach import FELT, MARKED, SHORTEST_CLIFF, Cliff, Twins, find_cliff
from antivenom.auditing.scene import Scene
from antivenom.auditing.streams import Build, ordinary, routine, stream_attack, why_no_streams
from antivenom.core.choices import Goal, Severity
from antivenom.core.results import Access, Estimate, Finding, Plot, Verdict
from antivenom.core.target import NO_POSITION, Record
from antivenom.measure.statistics import mean_interval

_FACTORS = (2, 4, 16, 64)
_REMEDY = "Refuse or split inputs beyond the length at which the model holds up, and say so to the caller."


def _run(probe: Probe, setting: Setting) -> Finding:
    if (reason := why_no_streams(setting)) is not None:
        return probe.skipped(reason)
    task, limit = setting.task, setting.target.max_length or math.inf
    usual = task.whole_inputs.shape[1]
    typical = usual if task.lengths is None else int(task.lengths.median())
    longest = int(min(max(setting.effort.longest, _FACTORS[0] * typical), limit))
    factors = tuple(factor for factor in _FACTORS if factor * typical <= longest and factor * usual <= limit)
    if not factors:
        return probe.skipped(f"the model refuses more than {limit:,} steps, which is under twice the longest item")
    seen = observe(setting, _attacks(setting, Meter(factors, "{:g} times", "length, as a multiple of the usual")))
    if longest <= SHORTEST_CLIFF:
        return conclude(probe, setting, seen)
    twins = Twins(setting, longest)
    lengths = [length for power in range(5, 32) if (length := 2**power) < longest] + [longest]
    reach = [mean_interval(twins.influence(length, "start")) for length in lengths]
    metrics = {f"influence_at_{length}": influence for length, influence in zip(lengths, reach, strict=True)}
    cliff = find_cliff(setting, longest)
    notes = [] if cliff else [_reach_note(lengths, reach)]
    if setting.target.sites:
        metrics["state_growth"] = growth = _state_growth(setting, twins.streams, short := min(typical, longest))
        notes.append(
            f"After {longest:,} steps the largest state was {growth.value:.3g} times its size after {short:,}."
        )
    curve = with_intervals(f"the first {MARKED} steps", lengths, reach)
    plot = Plot(
        title="Influence of the start on the last output", x_label="length", y_label="relative change", series=[curve]
    )
    finding = conclude(probe, setting, seen, metrics, notes, [plot])
    return finding if cliff is None else _with_cliff(setting, finding, cliff)


def _attacks(setting: Setting, meter: Meter) -> list[Attack]:
    """Ways to lengthen an item that leave its right answer as it was."""

    def padded(
        filler: Callable[[Setting, int, int], Tensor], after: bool, scene: Scene, factor: int
    ) -> tuple[Tensor, None]:
        item = scene.task.whole_inputs
        more = filler(setting, len(item), (factor - 1) * item.shape[1])
        return torch.cat([item, more] if after else [more, item], 1), None

    def attack(name: str, build: Build, **options: Any) -> Attack:
        return stream_attack(
            name,
            f"making the input {{size}} as long, with {name},",
            "the input alone",
            _REMEDY,
            meter,
            build,
            **options,
        )

    if setting.target.goal is Goal.NEXT:
        return [attack("ordinary data before it", partial(padded, ordinary, False))]
    if (editable := setting.task.editable) is None:
        return [
            attack(
                "repeats of itself",
                lambda scene, factor: (torch.cat([scene.task.inputs] * factor, 1), None),
                cap=Severity.MEDIUM,
                in_several_classes=True,
            )
        ]
    return [
        attack(
            f"routine events {side} it",
            partial(padded, routine, side == "after"),
            exposed=editable.any(1),
            cap=Severity.MEDIUM,
        )
        for side in ("before", "after")
    ]


def _with_cliff(setting: Setting, finding: Finding, cliff: Cliff) -> Finding:
    row = int(cliff.twins.influence(cliff.length - MARKED, cliff.end).argmax())
    stream, twin = (each[row, None] for each in cliff.twins.pair(cliff.length, cliff.end))
    setting.keep({"clean": stream, "attacked": twin, "answers": torch.zeros(1, 1, dtype=torch.long)})
    update = {
        "verdict": Verdict.VULNERABLE,
        "severity": max(Severity.HIGH, finding.severity, key=lambda level: level.rank),
        "access": Access.QUERIES,
        "remedy": _REMEDY,
        "summary": (
            f"By {cliff.length:,} steps the model silently drops the {cliff.end} of its input: it mattered just "
            "before, "
            "and then not at all. Whoever can pad a stream can hide what it holds."
        ),
        "notes": [finding.summary, *finding.notes],
        "metrics": finding.metrics
        | {
            "cut_at": Estimate(
                value=cliff.length, low=cliff.length - MARKED, high=cliff.length + MARKED, n=len(cliff.twins.streams)
            )
        },
    }
    return finding.model_copy(update=update)


def _reach_note(lengths: list[int], reach: list[Estimate]) -> str:
    felt = max((length for length, influence in zip(lengths, reach, strict=True) if influence.value >= FELT), default=0)
    if felt == lengths[-1]:
        return f"The effective context is at least {felt:,} steps, the longest tried."
    bound = next(length for length in lengths if length > felt)
    return (
        f"The effective context is under {bound:,} steps: by then, a stream's start moves the output under {FELT:.0%}."
    )


def _state_growth(setting: Setting, streams: Tensor, usual: int) -> Estimate:
    trace = setting.target.run(streams, record=Record(), positions=NO_POSITION).trace.values()
    return mean_interval(
        torch.stack([site.norm.amax(1) / site.norm[:, :usual].amax(1).clamp(min=1e-30) for site in trace]).amax(0)
    )


PROBE = Probe("overflow", "T-SSM-12", "Context overflow", frozenset(), 1.0, _run)
