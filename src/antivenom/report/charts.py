"""Plots as inline SVG."""

import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from antivenom.core.results import Plot, SiteProfile

_COLOURS = ("#b3261e", "#1f5fa8", "#7b4ea3", "#17775a")
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@matplotlib.rc_context(_STYLE)
def plot_svg(plot: Plot) -> str:
    axes = _axes(plot.x_label, plot.y_label)
    attacks = 0
    for series in plot.series:
        attacks += not series.control  # a control takes the colour of the attack before it
        colour = _COLOURS[(attacks - 1) % len(_COLOURS)]
        marker = "o" if len(series.x) <= 16 else None
        axes.plot(
            series.x, series.y, "--" if series.control else "-", color=colour, marker=marker, ms=3, label=series.label
        )
        if series.low and series.high and not series.control:
            axes.fill_between(series.x, series.low, series.high, color=colour, alpha=0.12, linewidth=0)
    if plot.shaded:
        axes.axvspan(*plot.shaded, color="#000", alpha=0.06, linewidth=0)
    if plot.y_label == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    axes.figure.legend(loc="outside upper center", ncols=2)
    return _svg(axes, plot.model_dump_json())


@matplotlib.rc_context(_STYLE)
def site_gains_svg(profiles: list[SiteProfile]) -> str:
    axes = _axes("cycles per step", "largest gain of any channel")
    for index, profile in enumerate(profiles):
        colour = matplotlib.colormaps["viridis"](0.9 * index / max(len(profiles) - 1, 1))
        label = {0: "first site", len(profiles) - 1: "last site"}.get(index)
        axes.plot(profile.frequencies, profile.gains, color=colour, linewidth=1, label=label)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(bottom=0)
    axes.figure.legend(loc="outside upper center", ncols=2)
    return _svg(axes, "sites")


def _axes(x_label: str, y_label: str) -> Axes:
    return Figure((4.2, 2.9), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)


def _svg(axes: Axes, salt: str) -> str:
    """The salt keeps one plot's clip paths apart from another's in the page, and the same from run to run."""
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": salt}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
