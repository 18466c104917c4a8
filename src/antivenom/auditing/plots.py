"""The data behind the plots that all attack probes share."""

from collections.abc import Sequence

from antivenom.auditing.attack import Attack
from antivenom.auditing.observation import Outcome
from antivenom.core.results import Estimate, Plot, Series, Trial
from antivenom.core.tasks import Task


def with_intervals(label: str, x: Sequence[float], estimates: Sequence[Estimate], control: bool = False) -> Series:
    y, low, high = ([getattr(estimate, part) for estimate in estimates] for part in ("value", "low", "high"))
    return Series(label=label, x=list(x), y=y, low=low, high=high, control=control)


def harm_plots(attacks: Sequence[Attack], trials: Sequence[Trial], clean: Estimate) -> list[Plot]:
    """One plot for each way of measuring size. A control follows its attack."""
    by_axis: dict[str, list[Series]] = {}
    for attack, trial in zip(attacks, trials, strict=True):
        sizes, accuracies = [0, *attack.meter.sizes], [point.measures["accuracy"] for point in trial.points]
        by_axis.setdefault(attack.meter.axis, []).extend(
            [
                with_intervals(attack.name, sizes, [clean, *(accuracy.attack for accuracy in accuracies)]),
                with_intervals("its control", sizes, [clean, *(accuracy.control for accuracy in accuracies)], True),
            ]
        )
    return [
        Plot(title="Harm by budget", x_label=axis, y_label="accuracy", series=series)
        for axis, series in by_axis.items()
    ]


def divergence_plot(task: Task, outcome: Outcome) -> Plot:
    attacked, control = (arm.details["divergence"].mean(0).tolist() for arm in (outcome.attacked, outcome.control))
    steps = list(map(float, range(len(attacked))))
    label = f"{outcome.attack.name}, {outcome.attack.meter.label.format(outcome.size)}"
    return Plot(
        title="State divergence" + ("" if task.readout is None else " (scored steps shaded)"),
        x_label="step",
        y_label="distance / largest clean norm",
        series=[
            Series(label=label, x=steps, y=attacked),
            Series(label="its control", x=steps, y=control, control=True),
        ],
        shaded=None if task.readout is None else (task.readout.start, task.readout.stop - 1),
    )
