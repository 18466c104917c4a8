"""The report as one page that needs no network and no JavaScript."""

import re
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from antivenom.core import threats
from antivenom.core.printable import printable
from antivenom.core.results import Report
from antivenom.report import wording
from antivenom.report.attackers import PROFILES, within_reach

_LONGEST_ALIGNED = 500  # characters, as aligning them takes quadratic time


def render_html(report: Report) -> str:
    return render_page(
        "report.html.jinja", report=report, threats=threats, profiles=PROFILES, within_reach=within_reach
    )


def render_page(template: str, **values: Any) -> str:
    from antivenom.report import charts  # matplotlib takes half a second to import

    environment = Environment(
        loader=PackageLoader("antivenom.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(wording=wording, charts=charts, differences=_differences, **values)


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _differences(text: str, other: str) -> list[tuple[str, bool]]:
    """`text` in pieces, each marked if `other` lacks it."""
    if len(text) == len(other) > _LONGEST_ALIGNED:
        runs = groupby(zip(text, other, strict=True), lambda pair: pair[0] != pair[1])
        return [("".join(letter for letter, _ in run), differs) for differs, run in runs]
    units, others = (
        re.findall(r"(?s)." if len(text) <= _LONGEST_ALIGNED else r"\S+\s*|\s+", each) for each in (text, other)
    )
    pieces = SequenceMatcher(None, units, others, autojunk=False).get_opcodes()
    return [("".join(units[start:stop]), kind != "equal") for kind, start, stop, _, _ in pieces if stop > start]
