"""H4: a false state, leaning toward what another input would have left, and whether it fades or grows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from antivenom.auditing.attack import Attack
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.plots import with_intervals
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.auditing.state_attack import REMEDY, Writes, state_meter
from antivenom.auditing.streams import ordinary, why_no_streams
from antivenom.core.results import Access, Finding, Plot
from antivenom.core.target import Tier
from antivenom.measure.statistics import mean_interval, ratio_interval

# Beyond a tenth, enough of the true past is gone that a healthy model may rightly answer otherwise.
_SIZES, _JUDGED = (0.03, 0.1, 0.3, 1.0), (0.03, 0.1)
_PARTS = 4


def _run(probe: Probe, setting: Setting) -> Finding:
    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        writes = Writes(scene)
        false = writes.toward(_stranger(setting, scene).entry.states)
        for ball in map(writes.ball, _SIZES):
            deltas = ball.steepest(false), ball.random(setting.generator)
            attacked, control = (Change(scene.embeddings, writes.edits(delta)) for delta in deltas)
            yield attacked, control

    action = "a {size} shift of the state toward what another input would have left"
    attack = Attack(
        "false state",
        action,
        "a random change of the same size",
        Access.STATE,
        REMEDY,
        state_meter(_SIZES),
        craft,
        judged=_JUDGED,
    )
    seen = observe(setting, [attack])
    curves = {
        outcome.size: _since_injection(setting, outcome.attacked.details["divergence"]) for outcome in seen.outcomes
    }
    growth = ratio_interval(curves[_JUDGED[-1]][:, -1], curves[_JUDGED[-1]][:, 0].clamp(min=1e-30))
    changed = [mean_interval(outcome.attacked.measures["changed_predictions"]) for outcome in seen.outcomes]
    shares = [(part + 0.5) / _PARTS for part in range(_PARTS)]
    by_length = [
        with_intervals(f"{size:.0%}", shares, list(map(mean_interval, curve.T))) for size, curve in curves.items()
    ]
    plots = [
        Plot(
            title="Answers changed, by size",
            x_label=attack.meter.axis,
            y_label="share",
            series=[with_intervals("false state", _SIZES, changed)],
        ),
        Plot(
            title="A false state over time",
            x_label="share of the later steps",
            y_label="distance / largest clean norm",
            series=by_length,
        ),
    ]
    trend = "grew" if growth.low > 1 else "faded" if growth.high < 1 else "held"
    note = (
        f"A {_JUDGED[-1]:.0%} false state {trend}: in the last quarter of the later steps it was "
        f"{growth.value:.2g} times "
        f"its size in the first. Sizes above {_JUDGED[-1]:.0%} are measured but not judged."
    )
    return conclude(probe, setting, seen, {"cascade_growth": growth}, [note], plots)


def _stranger(setting: Setting, scene: Scene) -> Scene:
    task = scene.task
    if why_no_streams(setting):
        return setting.scene(
            setting.task.rows(torch.randint(len(setting.task), (len(task),), generator=setting.generator))
        )
    return setting.scene(task.with_whole_inputs(ordinary(setting, len(task), task.whole_inputs.shape[1])))


def _since_injection(setting: Setting, divergence: Tensor) -> Tensor:
    start = divergence.shape[1] // 2 if setting.task.span is None else setting.task.span.stop
    return torch.nn.functional.adaptive_avg_pool1d(divergence[:, start:], _PARTS)


PROBE = Probe("cascade", "H4", "Cascade from a false state", frozenset({Tier.TRACEABLE}), 0.4, _run)
