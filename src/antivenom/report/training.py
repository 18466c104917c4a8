"""What is shown after training."""

from pathlib import Path

from rich.console import Group
from rich.text import Text

from antivenom.core.files import write_atomically
from antivenom.core.printable import printable
from antivenom.core.recipe import Training
from antivenom.core.results import Plot, Series


def write_loss_plot(training: Training, path: Path) -> None:
    from antivenom.report.charts import plot_svg

    steps = [float(each.step) for each in training.history]
    curves = [
        Series(label=side, x=steps, y=[getattr(each, f"{side}_loss") for each in training.history])
        for side in ("training", "validation")
    ]
    write_atomically(path, plot_svg(Plot(title="Loss", x_label="step", y_label="loss", series=curves)).encode())


def render_training(training: Training) -> Group:
    recipe, items = training.recipe, ", ".join(f"{count:,} {side}" for side, count in training.items.items())
    task = "classify" if recipe.goal == "classify" else "predict what comes next in"
    lines = [
        f"Trained {recipe.family} ({training.parameters:,} parameters) to {task} {training.data}: {items}.",
        f"Kept step {training.kept_step:,} of {recipe.steps:,}, "
        f"{'the last' if recipe.keep_last else 'which validated best'}; "
        f"{training.seconds:,.0f} s.",
        *training.notes,
    ]
    scores = [
        f"Test {name.replace('_', ' ')}: {score.value:.3f} (95% interval {score.low:.3f} to {score.high:.3f})"
        for name, score in training.scores.items()
    ]
    return Group(*(Text(printable(line)) for line in lines), Text("\n" + "\n".join(scores), "bold"))
