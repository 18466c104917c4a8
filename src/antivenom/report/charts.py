"""Plots as inline SVG."""

import io
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from antivenom.core.inspection import HALF_LIFE_DECADES, InspectedSite
from antivenom.core.printable import printable
from antivenom.core.results import Plot, SiteProfile

_COLOURS = ("#b3261e", "#1f5fa8", "#7b4ea3", "#17775a", "#a5670b", "#57606a")
_MOST_POLES, _LABEL_WIDTH = 4000, 48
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
        if series.control:
            axes.plot(series.x, series.y, "--", color=colour)
        else:
            marker = "o" if len(series.x) <= 16 else None
            axes.plot(series.x, series.y, color=colour, marker=marker, ms=3, label=printable(series.label))
        if series.low and series.high and not series.control:
            axes.fill_between(series.x, series.low, series.high, color=colour, alpha=0.12, linewidth=0)
    for label in dict.fromkeys(series.label for series in plot.series if series.control):
        axes.plot([], [], "--", color=_COLOURS[-1], label=printable(label))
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
    _logarithmic(axes.xaxis)
    axes.set_ylim(bottom=0)
    axes.figure.legend(loc="outside upper center", ncols=2)
    return _svg(axes, "sites")


@matplotlib.rc_context(_STYLE)
def half_lives_svg(sites: list[InspectedSite]) -> str:
    axes = _axes("site, in order", "half-life in steps")
    counts = np.log1p([site.half_life_counts for site in sites]).T
    edges = 10.0 ** np.arange(HALF_LIFE_DECADES.start, HALF_LIFE_DECADES.stop + 1)
    axes.pcolormesh(np.arange(len(sites) + 1) - 0.5, edges, np.ma.masked_equal(counts, 0), cmap="Blues", vmin=-2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _logarithmic(axes.yaxis)
    return _svg(axes, "half-lives")


@matplotlib.rc_context(_STYLE)
def poles_svg(sites: list[InspectedSite]) -> str:
    axes = _axes("cycles per step", "half-life in steps")
    lives, frequencies = np.array([pole for site in sites for pole in site.poles]).T
    shown = slice(None, None, -(-len(lives) // _MOST_POLES))
    lives = lives.clip(10.0**HALF_LIFE_DECADES.start, 10.0**HALF_LIFE_DECADES.stop)
    axes.plot(frequencies[shown], lives[shown], ".", color=_COLOURS[1], alpha=0.5)
    axes.set_xlim(-0.02, 0.52)
    _logarithmic(axes.yaxis)
    return _svg(axes, "poles")


def _logarithmic(axis: Any) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _axes(x_label: str, y_label: str) -> Axes:
    across, up = (textwrap.fill(printable(label), _LABEL_WIDTH) for label in (x_label, y_label))
    return Figure((4.2, 2.9), layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _svg(axes: Axes, salt: str) -> str:
    """The salt keeps one plot's clip paths apart from another's in the page, and the same from run to run."""
    text, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": salt}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
