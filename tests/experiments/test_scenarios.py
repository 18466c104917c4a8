import runpy
from pathlib import Path

import pytest

SCENARIOS = sorted((Path(__file__).parents[2] / "examples/scenarios").glob("*.py"))


@pytest.mark.parametrize("script", SCENARIOS, ids=lambda script: script.stem)
def test_each_goes_from_a_finding_to_a_fix(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script))["fixed"]
    assert any(line.startswith("Before:") and "vulnerable" in line for line in capsys.readouterr().out.splitlines())
