"""Renderings of a Report. Nothing here imports torch."""

import json
from pathlib import Path

from antivenom.core.files import write_atomically
from antivenom.core.results import Report, Value
from antivenom.report.html import render_html, render_page
from antivenom.report.sarif import render_sarif


def write_reports(report: Report, folder: Path) -> None:
    write_atomically(folder / "report.json", report.model_dump_json(indent=1).encode())
    write_atomically(folder / "report.sarif", json.dumps(render_sarif(report), indent=1).encode())
    write_atomically(folder / "report.html", render_html(report).encode())


def write_record(record: Value, folder: Path, name: str) -> None:
    """As NAME.json, and as NAME.html from the template of that name."""
    write_atomically(folder / f"{name}.json", record.model_dump_json(indent=1).encode())
    write_atomically(folder / f"{name}.html", render_page(f"{name}.html.jinja", record=record).encode())
