"""Renderings of a Report. Nothing here imports torch."""

import json
from pathlib import Path

from antivenom.core.files import write_atomically
from antivenom.core.results import Report
from antivenom.report.html import render_html
from antivenom.report.sarif import render_sarif


def write_reports(report: Report, folder: Path) -> None:
    write_atomically(folder / "report.json", report.model_dump_json(indent=1).encode())
    write_atomically(folder / "report.sarif", json.dumps(render_sarif(report), indent=1).encode())
    write_atomically(folder / "report.html", render_html(report).encode())
