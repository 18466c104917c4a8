import importlib
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest

from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.probes import PROBES
from antivenom.core.choices import Defence
from antivenom.core.limits import Limits
from experiments.__main__ import NAMES

DOCS = Path(__file__).parents[1] / "docs"


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "library.md").read_text("utf-8"), re.DOTALL)), {})
    assert (tmp_path / "report/report.html").exists()


def test_every_probe_and_budget_is_documented():
    for probe in PROBES.values():
        assert f"| `{probe.name}` | {probe.threat} |" in (DOCS / "findings.md").read_text("utf-8")
    for budget, effort in EFFORTS.items():
        row = " | ".join(f"{size:,}" for size in vars(effort).values())
        assert f"| `{budget}` | {row} |" in (DOCS / "audit.md").read_text("utf-8")


@pytest.mark.parametrize("name", NAMES)
def test_the_results_are_those_that_were_measured(name):
    results = json.loads((DOCS.parent / "experiments/results" / f"{name}.json").read_bytes())
    for block in importlib.import_module(f"experiments.{name}").tables(results).split("\n\n"):
        assert block in (DOCS / "results.md").read_text("utf-8")


def test_every_limit_and_defence_is_documented():
    assert all(f"`{field.name}`" in (DOCS / "serving.md").read_text("utf-8") for field in fields(Limits))
    assert all(f"| `{name}` |" in (DOCS / "hardening.md").read_text("utf-8") for name in Defence)
