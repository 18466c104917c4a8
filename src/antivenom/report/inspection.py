"""An Inspection, for the terminal and as a page."""

import math

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from antivenom.core.inspection import HALF_LIFE_DECADES, InspectedSite, Inspection
from antivenom.core.printable import printable
from antivenom.report import wording
from antivenom.report.html import render_page
from antivenom.report.terminal import findings_table

_BARS, _MOST_DIFFERENCES = " ▁▂▃▄▅▆▇█", 40


def render_inspection(found: Inspection) -> Group:
    parts: list[RenderableType] = [
        Text.assemble((printable(found.checkpoint), "bold"), f": {printable(wording.inspected(found))}\n")
    ]
    if found.sites:
        sites = Table("Site", "Half-lives", "Median", "Longest", "Peak gain", box=None, pad_edge=False)
        sites.columns[0].overflow = "fold"
        for site in found.sites:
            figures = map(wording.number, (site.half_life_median, site.half_life_max, site.peak_gain))
            sites.add_row(Text(printable(site.name)), Text(_histogram(site)), *figures)
        low, high = (wording.number(10.0 ** HALF_LIFE_DECADES[end]) for end in (0, -1))
        parts += [sites, Text(f"Each bar counts the modes in one power of ten, from {low} to {high} steps.\n", "dim")]
    parts.append(findings_table(found.findings))
    changes = [f"  {each.tensor}: {wording.difference(each)}" for each in found.differences[:_MOST_DIFFERENCES]]
    if rest := found.differences[_MOST_DIFFERENCES:]:
        changes.append(f"  and {len(rest):,} more, which --json and --out list")
    return Group(*parts, *(Text(printable(line)) for line in ["", *changes] * bool(changes)))


def _histogram(site: InspectedSite) -> str:
    """On a logarithmic scale, so that one stray mode shows."""
    top = math.log1p(max(site.half_life_counts))
    return "|" + "".join(_BARS[math.ceil(8 * math.log1p(count) / top - 1e-9)] for count in site.half_life_counts) + "|"


def render_inspection_html(found: Inspection) -> str:
    return render_page("inspection.html.jinja", found=found)
