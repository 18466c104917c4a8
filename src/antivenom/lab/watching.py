"""M3 and M4: calibrating the monitors on the user's data, and trying them on items that they have not seen."""

from collections.abc import Collection

import torch
from torch import Tensor

from antivenom.core.choices import Defence
from antivenom.core.defences import Watched
from antivenom.core.results import Applied
from antivenom.core.target import Target
from antivenom.guard.calibration import calibrate_monitors, ordinary_streams
from antivenom.guard.drills import hostile_streams
from antivenom.guard.watcher import Watcher
from antivenom.lab.bench import Bench
from antivenom.measure.statistics import share_of
from antivenom.training.corpus import Side


def fit_monitors(
    target: Target, bench: Bench, names: Collection[Defence], private: bool, generator: torch.Generator
) -> tuple[Watched, list[Applied]]:
    """Privately trained, a model may keep nothing more of its training items, so only validation items are used."""
    seen = bench.validation if private else _joined(bench.train, bench.validation)
    halves = [seen.rows(rows.sort().values) for rows in _halves(seen, generator)]
    fitted, held = (half.supply() for half in halves)
    watched, supply = calibrate_monitors(target, names, fitted, held, generator), bench.test.supply()
    watcher, streams = Watcher(target, watched), ordinary_streams(target, supply, generator)
    drills = {"false_alarms": streams} | hostile_streams(target, supply, generator)
    flagged = {drill: watcher.scores(each) for drill, each in drills.items()}
    applied = []
    for name in watcher.names:
        metrics = {drill: share_of(scores[name].amax(1) > 1) for drill, scores in flagged.items()}
        caught = ", ".join(
            f"{each.value:.0%} of {drill.replace('_', ' ')}" for drill, each in list(metrics.items())[1:]
        )
        summary = (
            f"Flags {metrics['false_alarms'].value:.1%} of ordinary streams of {streams.shape[1]:,} steps, and "
            f"{caught}."
        )
        applied.append(Applied(name=Defence(name), summary=summary, metrics=metrics))
    return watched, applied


def _joined(first: Side, second: Side) -> Side:
    labels = None if first.labels is None or second.labels is None else torch.cat([first.labels, second.labels])
    return Side([*first.items, *second.items], labels)


def _halves(side: Side, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(side.items), generator=generator)
    return order[: max(1, len(order) // 2)], order[len(order) // 2 :]
