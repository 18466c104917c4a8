import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from support import vision

import antivenom as av
from antivenom.auditing.probes import PROBES
from antivenom.core.choices import Severity
from antivenom.models.badscan import plant_badscan

CHEAP = ["token_substitution"]


def steps_run(model, data, out, **options):
    steps = set()
    av.audit(model, data, out=out, probes=CHEAP, progress=lambda step, _: steps.add(step), **options)
    return steps


def test_a_killed_audit_resumes_and_gives_the_same_reports(flawed, letters, tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, "-m", "antivenom", "audit", flawed, "--data", letters, "--out", killed]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(killed.glob("results/*/spectral.json")):
            time.sleep(0.005)
        process.kill()
    assert not (killed / "report.json").exists()
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 1 and "freeze_erase" in resumed.stderr and "spectral" not in resumed.stderr
    av.audit(av.load(flawed), letters, out=whole)
    for name in ("report.json", "report.sarif", "report.html"):
        assert (killed / name).read_bytes() == (whole / name).read_bytes()


def test_results_are_reused_only_for_the_same_weights_data_and_settings(flawed, letters, tmp_path):
    model, out, everything = av.load(flawed), tmp_path / "out", {"site_survey", *CHEAP}
    assert steps_run(model, letters, out) == everything
    assert steps_run(av.load(shutil.copytree(flawed, tmp_path / "moved")), letters, out) == set()
    assert steps_run(model, letters, out, seed=1) == everything
    assert steps_run(model, letters, out, budget="standard") == everything
    (tmp_path / letters.name).write_text(letters.read_text()[:-1] + "?")
    assert steps_run(model, tmp_path / letters.name, out) == everything
    assert steps_run(model, letters, out) == set()
    model.module.backbone.layers[0].mixer.D[0] += 1e-3
    assert steps_run(model, letters, out) == everything


def test_results_of_a_clean_model_are_not_reused_for_its_copy_with_badscan(tmp_path):
    torch.save(vision.tiny_vim().state_dict(), tmp_path / "vim.pt")
    model, images = av.load(tmp_path / "vim.pt"), av.LabelledImages(torch.rand(8, 3, 16, 16), torch.arange(8) % 2)
    assert steps_run(model, images, tmp_path) and not steps_run(model, images, tmp_path)
    plant_badscan(model, 3)
    assert steps_run(model, images, tmp_path)


def test_a_damaged_result_is_measured_again(flawed, letters, tmp_path):
    steps_run(av.load(flawed), letters, tmp_path)
    next(tmp_path.glob(f"results/*/{CHEAP[0]}.json")).write_text('{"finding": {"pro')
    assert steps_run(av.load(flawed), letters, tmp_path) == set(CHEAP)


def test_a_failing_probe_is_an_error_finding_and_is_tried_again(flawed, letters, tmp_path, monkeypatch):
    probes = ["spectral", *CHEAP]
    with monkeypatch.context() as patch:
        patch.setitem(PROBES, "spectral", replace(PROBES["spectral"], run=lambda *_: 1 / 0))
        report = av.audit(av.load(flawed), letters, out=tmp_path, probes=probes)
    assert {f.probe: f.verdict for f in report.findings} == {"spectral": "error", CHEAP[0]: "vulnerable"}
    assert "ZeroDivisionError" in report.findings[1].summary and report.exit_status(Severity.LOW) == 3
    assert {gap.threat: gap.reason for gap in report.not_tested}["T-SSM-01"] == "probe failed"
    assert av.audit(av.load(flawed), letters, out=tmp_path, probes=probes).exit_status(Severity.LOW) == 1


def test_a_model_that_gives_nan_never_passes(healthy, letters):
    model = av.load(healthy)
    model.module.lm_head.weight[0, 0] = torch.nan
    verdicts = {finding.verdict for finding in av.audit(model, letters).findings if finding.access != "weights"}
    assert verdicts == {"error", "not_applicable"}


def test_a_finding_depends_on_neither_other_probes_nor_the_caller_s_state(flawed, letters, flawed_report):
    with torch.inference_mode():
        model, random_state = av.load(flawed), torch.get_rng_state()
        (alone,) = av.audit(model, letters, probes=["T-SSM-06"]).findings
    assert alone in flawed_report.findings
    assert torch.equal(torch.get_rng_state(), random_state)


def test_progress_only_rises(flawed, letters):
    shares = []
    av.audit(av.load(flawed), letters, progress=lambda _, done: shares.append(done))
    assert shares == sorted(shares) and (shares[0], shares[-1]) == pytest.approx((0, 1))


def test_each_of_several_audits_is_the_one_that_would_run_alone(flawed, healthy, letters, tmp_path):
    models = {"flawed": av.load(flawed), "healthy": av.load(healthy)}
    reports = av.audit_each(models, letters, seeds=[5, 1], probes=CHEAP, out=tmp_path)
    assert list(reports) == [("flawed", 5), ("flawed", 1), ("healthy", 5), ("healthy", 1)]
    alone = av.audit(models["flawed"], letters, seed=1, probes=CHEAP, out=tmp_path / "alone")
    assert alone == reports["flawed", 1] and alone.findings != reports["flawed", 5].findings
    assert steps_run(models["healthy"], letters, tmp_path / "healthy/seed-5", seed=5) == set()
    with pytest.raises(av.InputError, match="becomes a folder"):
        av.audit_each(models | {"../up": models["flawed"]}, letters, out=tmp_path)
