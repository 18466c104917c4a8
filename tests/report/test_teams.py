import json
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.core.threats import ATLAS, THREATS

FEW = ["token_substitution", "state_injection"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_attacker_decides_the_order(flawed, letters):
    ranked = {
        who: av.audit(av.load(flawed), letters, probes=["H4", "token_substitution"], attacker=who)
        for who in ("targeted", "stateful")
    }
    assert [finding.probe for finding in ranked["targeted"].findings] == ["token_substitution", "cascade"]
    assert "For the targeted attacker: out of reach" in ranked["targeted"]._repr_html_()
    assert "For the stateful attacker: high" not in ranked["stateful"]._repr_html_()


def test_the_kill_chain_and_checklist_follow_the_findings(flawed, healthy, letters, tmp_path):
    (plan := tmp_path / "plan.md").write_text("Call someone.")
    bad, good = (
        av.audit(
            av.load(model), letters, probes=["spectral", "T-SSM-02", "H3"], domain="legal", documents={1: plan, 7: plan}
        )
        for model in (flawed, healthy)
    )
    assert [[stage.status for stage in report.kill_chain] for report in (bad, good)] == [
        ["open", "unknown", "unknown"],
        ["held", "unknown", "unknown"],
    ]
    assert [bad.checklist[index].status for index in (0, 1, 6, 7)] == ["failed", "no_evidence", "met", "no_evidence"]
    assert good.checklist[0].status == "met" and good.checklist[4].status == "no_evidence"
    assert "no finding of compliance" in good._repr_html_() and bad.findings[0].atlas in ATLAS


def test_every_threat_but_backdoors_is_tested_or_excused(healthy_report):
    assert {finding.threat for finding in healthy_report.findings} == set(THREATS)
    assert "monitoring" in {gap.threat for gap in healthy_report.not_tested}


def test_settings_come_from_a_file_and_the_command_line_wins(flawed, letters, tmp_path):
    (tmp_path / "plan.md").touch()
    (config := tmp_path / "audit.toml").write_text(
        f"model = '{flawed}'\ndata = '{letters}'\nout = 'out'\nprobe = 'token_substitution'\nseed = 5\n"
        "fail_on = 'None'\nredact = true\n[document]\n7 = 'plan.md'\n"
    )
    assert invoke("audit", "--config", config).exit_code == 0
    assert invoke("audit", "--config", config, "--fail-on", "low").exit_code == 1
    report = json.loads((tmp_path / "out/report.json").read_bytes())
    assert (report["seed"], len(report["findings"]), report["checklist"][6]["status"]) == (5, 1, "met")
    for text, message in (("budgit = 'quick'", "'budgit', which is not an option"), ("seed = ", "Cannot read")):
        config.write_text(text)
        result = invoke("audit", flawed, "--data", letters, "--config", config)
        assert result.exit_code == 2 and message in result.stderr


def test_redacting_leaves_no_data_in_the_folder(flawed, letters, tmp_path):
    plain, redacted = (
        av.audit(av.load(flawed), letters, probes=FEW, out=tmp_path / str(r), redact=r) for r in (False, True)
    )
    assert [f.metrics for f in plain.findings] == [f.metrics for f in redacted.findings]
    held = {r: b"".join(file.read_bytes() for file in (tmp_path / str(r)).rglob("*.*")) for r in (False, True)}
    for trace in (b"bbbbbb", b"cccccc", b"dddddd", b"letters.txt", b"clean_tokens", b"antivenom-evidence"):
        assert trace not in held[True]
    with pytest.raises(av.InputError, match="quotes your data"):
        av.audit(av.load(flawed), letters, probes=FEW, out=tmp_path / "False", redact=True)
    assert b"letters.txt" in held[False] and b"antivenom-evidence" in held[False]


def test_compare_tells_change_from_noise(flawed, healthy, letters, tmp_path):
    for name, model, seed in (("bad", flawed, 0), ("again", flawed, 1), ("good", healthy, 0)):
        av.audit(av.load(model), letters, probes=FEW, out=tmp_path / name, seed=seed)

    def directions(*names):
        result = invoke("compare", *(tmp_path / name for name in names), "--json")
        return result.exit_code, {change["direction"] for change in json.loads(result.stdout)["changes"]}

    assert directions("bad", "again") == (0, {"same"})
    assert directions("bad", "good") == (0, {"better"}) and directions("good", "bad/report.json") == (1, {"worse"})
    assert "WORSE" in invoke("compare", tmp_path / "good", tmp_path / "bad").stdout
    assert invoke("compare", tmp_path / "good", letters).exit_code == 2


@pytest.mark.parametrize(
    ("value", "verdict"), [("constant_answer_probe:PROBE", "not_found"), ("no_such_module:PROBE", "error")]
)
def test_a_third_party_probe_runs_or_fails_visibly(value, verdict, healthy, letters, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr(
        "antivenom.auditing.registry.entry_points", lambda group: [EntryPoint("constant_answer", value, group)]
    )
    name = invoke("probes").stdout.splitlines()[-1].split()[0]
    assert [f.verdict for f in av.audit(av.load(healthy), letters, probes=[name], out=tmp_path).findings] == [verdict]
