import re
from pathlib import Path

from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.probes import PROBES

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
