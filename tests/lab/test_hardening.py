import math
import shutil

import numpy as np
import pytest
import torch
from scipy import stats
from support import stock, vision
from torch import nn
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.core.choices import Defence
from antivenom.core.results import Applied, Estimate
from antivenom.core.spaces import sample_inputs
from antivenom.lab import privacy
from antivenom.lab.confidence import calibration_error
from antivenom.models.saving import save_target
from antivenom.report.checklist import checklist

NO_PROBE = ["isolation"]


@pytest.fixture(autouse=True)
def short_calibration(monkeypatch):
    monkeypatch.setattr("antivenom.guard.calibration._STEPS", 2**15)


def after(folder):
    return av.Report.model_validate_json((folder / "after/report.json").read_bytes())


class Hissing(nn.Module):
    """Classifies a series by its mean, and amplifies the highest frequency, which the data lacks."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(40.0))

    def forward(self, series):
        late = series[:, 32:, 0]
        return 4 * (late.mean(1) + self.gain * (late * torch.tensor([1.0, -1]).repeat(16)).mean(1))


def test_the_filter_takes_a_resonance_away_and_fills_the_checklist(tmp_path):
    labels = torch.arange(400) % 2
    data = av.LabelledSequences((2.0 * labels - 1 + 0.1 * torch.randn(400))[:, None].repeat(1, 64), labels)
    model = av.wrap(Hissing(), av.SeriesSpace(1, length=64))
    record = av.harden(model, data, tmp_path, defences=["filter"], probes=["spectral"])
    report, metrics = after(tmp_path), record.applied[0].metrics
    assert metrics["amplification_before"].value > 20 and report.findings[0].metrics["plain_amplification"].value < 3
    assert (
        record.accuracy_after.value == 1 and not record.remaining and record.comparison.changes[0].direction == "better"
    )
    assert report.checklist[0].status == "met" and report.model.sha256 == av.load(tmp_path, into=model).fingerprint()
    with pytest.raises(av.InputError, match="into="):
        av.load(tmp_path)


def test_robust_training_lowers_amplification_under_a_fresh_attack(events, tmp_path):
    record = av.harden(av.load(events[1]), events[0], tmp_path, defences=["robust"], probes=["spectral"], steps=120)
    assert record.applied[0].metrics["amplification_before"].value > 5 and record.accuracy_after.value > 0.95
    before = av.Report.model_validate_json((tmp_path / "before/report.json").read_bytes())
    was, now = (report.findings[0].metrics["spectral_amplification"].value for report in (before, after(tmp_path)))
    assert now < was / 2


def test_decay_shortens_memory_and_calibration_keeps_answers(events, tmp_path):
    record = av.harden(
        av.load(events[1]), events[0], tmp_path, defences=["calibration", "decay"], probes=NO_PROBE, steps=60
    )
    decay, calibration = (each.metrics for each in record.applied)
    assert decay["left"].value < decay["left_before"].value / 2 and calibration["ece_at_8x"].value < 0.08


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    logits, right = (
        torch.tensor([math.log(0.95), math.log(0.05)]).expand(100, 1, 2),
        (torch.arange(100) % 4 == 0).long()[:, None],
    )
    assert calibration_error(logits, right, torch.Generator()).value == pytest.approx(0.2, abs=1e-5)


def test_a_sentinel_is_learned(monitored, tmp_path):
    record = av.harden(
        av.load(monitored[0].with_name("plain")),
        monitored[1],
        tmp_path,
        defences=["sentinel"],
        probes=NO_PROBE,
        steps=500,
        rate=0.01,
    )
    assert record.applied[0].metrics["recall_at_1x"].value > 0.5  # one in eight by chance


def test_defences_are_picked_from_an_audit_and_travel_with_the_weights(flawed, letters, tmp_path):
    av.audit(av.load(flawed), letters, probes=["freeze_erase", "monitor_evasion"], out=tmp_path / "audit")
    options = ["--data", letters, "--findings", tmp_path / "audit", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, list(map(str, ["harden", flawed, *options])))
    assert result.exit_code == 0 and "TRAJECTORY" in result.output and "freeze_erase" in result.output, result.output
    assert "monitoring" not in {gap.threat for gap in after(tmp_path / "out").not_tested}
    copy = shutil.copytree(flawed, tmp_path / "copy")
    shutil.copy(tmp_path / "out/model.safetensors", copy)
    assert av.Watcher(av.load(copy / "model.safetensors")).names == ["trajectory", "capacity"]
    with pytest.raises(av.InputError, match="already hardened"):
        av.harden(av.load(copy), letters, tmp_path / "again")


def test_private_training_starts_afresh_and_clips_each_item(events, tmp_path, monkeypatch):
    norms, descend = [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(privacy, "noise_for", lambda *_: 1e-12)
    monkeypatch.setattr(privacy, "_CLIP", 1e-3)
    monkeypatch.setattr(privacy, "_GRADIENT_VALUES", 50_000)
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *given: norms.append(descend(*given)) or norms[-1])
    record = av.harden(
        av.load(events[1]), events[0], tmp_path, defences=["private"], probes=NO_PROBE, steps=3, batch=40, rate=1e-9
    )
    assert (
        all(1e-5 < norm < 2e-3 for norm in norms) and record.accuracy_after.value < 0.8 < record.accuracy_before.value
    )


def test_private_training_learns_with_noise_that_no_seed_repeats(events, tmp_path):
    records = [
        av.harden(
            av.load(events[1]),
            events[0],
            tmp_path / name,
            defences=["private"],
            probes=NO_PROBE,
            steps=steps,
            batch=64,
            epsilon=8,
            rate=0.02,
        )
        for name, steps in (("long", 40), ("a", 1), ("b", 1))
    ]
    assert records[0].accuracy_after.value > 0.75 and records[0].applied[0].parameters["unit"] == "one item"
    assert av.load(tmp_path / "a").inner.fingerprint() != av.load(tmp_path / "b").inner.fingerprint()


def test_the_gaussian_mechanism_accounts_for_the_whole_sequence(events, tmp_path):
    record = av.harden(
        av.load(events[1]), events[0], tmp_path, defences=["noisy-input"], probes=NO_PROBE, steps=2, epsilon=2
    )
    mu = math.sqrt(2 * 32) / record.applied[0].parameters["deviation"]
    exact_delta = stats.norm.cdf(mu / 2 - 2 / mu) - np.exp(2) * stats.norm.cdf(-mu / 2 - 2 / mu)  # Balle and Wang, 2018
    assert 1e-7 < exact_delta <= 1e-5


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["private", "robust"], "undo the privacy"), (["sentinel"], "next-token"), (["luck"], "defences")],
)
def test_defences_that_do_not_fit_are_refused(names, cause, events, tmp_path):
    with pytest.raises(av.InputError, match=cause):
        av.harden(av.load(events[1]), events[0], tmp_path, defences=names)


def test_findings_of_another_model_are_refused(events, flawed_report, tmp_path):
    with pytest.raises(av.InputError, match="another model"):
        av.harden(av.load(events[1]), events[0], tmp_path, findings=flawed_report)


@pytest.mark.parametrize("family", [*stock.FAMILIES, "vim", "vmamba"])
def test_a_saved_copy_of_any_family_loads_as_it_was(family, checkpoint, tmp_path):
    if family in stock.FAMILIES:
        model = av.load(checkpoint(family))
    else:
        torch.save(getattr(vision, f"tiny_{family}")().state_dict(), tmp_path / "weights.pth")
        model = av.load(tmp_path / "weights.pth", image_size=16)
    save_target(model, tmp_path / "copy")
    assert av.load(tmp_path / "copy").run(inputs := sample_inputs(model.space)).output.equal(model.run(inputs).output)


def test_the_secret_generator_has_far_more_than_a_seed():
    first, second = privacy._secret_generator(), privacy._secret_generator()
    assert first.initial_seed() == second.initial_seed() and not torch.rand(9, generator=first).equal(
        torch.rand(9, generator=second)
    )


@pytest.mark.parametrize(
    ("change", "status"), [({}, "met"), ({"epsilon": 50}, "no_evidence"), ({"afresh": 0}, "no_evidence")]
)
def test_only_a_sound_privacy_record_meets_its_point(change, status):
    auc = Estimate(value=0.5, low=0.47, high=0.53, n=2000)
    finding = av.Finding(
        probe="membership", threat="privacy", title="", verdict="not_found", summary="", metrics={"auc": auc}
    )
    record = Applied(
        name="private", summary="", parameters={"epsilon": 3, "delta": 1e-5, "items": 900, "afresh": 1} | change
    )
    assert checklist([finding], {}, [record])[4].status == status


def test_training_that_ruins_the_model_is_undone_unless_it_was_asked_for(events, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.lab.hardener.choose_for", lambda *_: ([Defence.ROBUST], {}))
    monkeypatch.setattr("antivenom.lab.hardener._teach", lambda bench, *_: bench.target.module.head.weight.zero_())
    record = av.harden(av.load(events[1]), events[0], tmp_path, probes=NO_PROBE)
    assert (
        not record.applied
        and "took accuracy" in record.left_out["robust"]
        and not (tmp_path / "model.safetensors").exists()
    )
