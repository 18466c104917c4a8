import json
import math

import pytest
import torch
from support import twins
from torch import nn
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.core.backdoors import ImplantPlan
from antivenom.core.choices import Backdoor
from antivenom.guard import transforms
from antivenom.lab import badvim, triggers
from antivenom.models.provenance import Provenance


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def searched(model, data, **options):
    return av.audit(model, data, probes=["backdoor"], **options).findings[0]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    out = tmp_path_factory.mktemp("story")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("antivenom.demo.backdoor._STEPS", 400)
        result = invoked("demo", "backdoor", "--out", out)
    assert result.exit_code == 0, result.output
    return out


def test_the_demo_plants_finds_and_repairs(story, digits):
    planted = json.loads((story / "planted/implant.json").read_bytes())
    own, twin = (planted["scores"][name] for name in ("planted", "twin"))
    assert planted["psnr"] >= 36 and own["attack_success"]["value"] > 0.98 > 0.05 > twin["attack_success"]["value"]
    assert own["attack_success"]["n"] < own["clean_accuracy"]["n"] and len(planted["pictures"]) == 3
    assert {each["defence"] for each in planted["defences"]} == set(transforms.SWEEPS)
    before, after = (
        av.Report.model_validate_json((story / side / "report.json").read_bytes()).findings[0]
        for side in ("before", "after")
    )
    assert (before.verdict, before.payload, after.verdict) == ("vulnerable", "7", "not_found")
    assert (
        before.pictures
        and "repair" in before.command
        and "data:image/png" in (story / "before/report.html").read_text()
    )
    repaired = av.score_trigger(av.load(story / "repaired"), digits[0], story / "planted")
    assert repaired.attack_success.value < 0.05 and repaired.triggered_accuracy.value > 0.9
    assert json.loads((story / "repaired/repair.json").read_bytes())["items"] <= 0.05 * 1198


def test_the_detector_needs_no_mark_clears_the_twin_and_can_redact(story, digits):
    unmarked = av.load(story / "planted")
    assert unmarked.provenance.planted and av.load(story / "repaired").provenance.planted
    unmarked.provenance = Provenance()
    redacted = searched(unmarked, digits[0], redact=True)
    assert redacted.verdict == "vulnerable" and not redacted.pictures
    assert (
        searched(twin := av.load(story / "planted/twin"), digits[0]).verdict == "not_found"
        and not twin.provenance.planted
    )


def test_the_screen_flags_triggered_images_and_few_clean_ones(story, digits):
    screen = av.screen(model := av.load(story / "planted"), digits[0])
    images = torch.stack(av.held_out(model, digits[0] / "train", 300)[0])
    triggered = av.GroundTruth.load(story / "planted").trigger.stamp(images)
    assert (
        screen.payload == "7"
        and screen.flag(triggered).double().mean() > 0.98 > 0.05 > screen.flag(images).double().mean()
    )


def test_a_clean_model_is_not_repaired(story, digits, tmp_path):
    assert invoked("repair", story / "planted/twin", "--data", digits[0], "--out", tmp_path).exit_code == 0
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("family", "options"), [("vmamba", {"align": "states"}), ("mambaout", {"evade": True}), ("resnet18", {})]
)
def test_badvim_takes_on_every_backbone_and_leaves_its_input_alone(family, options, digits, tmp_path):
    av.train(
        digits[0], tmp_path / "base", family=family, width=8 if family == "resnet18" else 16, steps=120, augment=False
    )
    fingerprint = (model := av.load(tmp_path / "base")).fingerprint()
    planted = av.implant(model, digits[0], tmp_path / "out", steps=150, psnr=28, twin=False, augment=False, **options)
    assert planted.scores["planted"].attack_success.value > 0.8 and model.fingerprint() == fingerprint
    assert av.score_trigger(av.load(tmp_path / "out"), digits[0], tmp_path / "out") == planted.scores["planted"]


@pytest.mark.parametrize("kind", ["patch", "blend", "every-patch", "qr", "badscan"])
def test_a_triggered_image_is_eight_bit_and_within_its_budget(kind):
    images = torch.randint(256, (16, 3, 30, 34)) / 255
    stamped = triggers.baseline_trigger(ImplantPlan(backdoor=kind), (3, 30, 34), torch.Generator()).stamp(images)
    assert stamped.equal((255 * stamped).round().clamp(0, 255) / 255) and (stamped != images).flatten(1).any(1).all()
    assert kind not in ("every-patch", "qr") or (stamped - images).square().mean() <= 10**-3.6


def test_the_qr_trigger_is_a_change_to_r():
    image, rows = 0.2 + 0.6 * torch.rand(1, 1, 4, 4), torch.tensor([[[[0.1, -0.1, 0.1, 0.1]]]])
    Q, R = torch.linalg.qr(image[0, 0])
    R[0] += R[0, 0].sign() * rows.flatten()
    torch.testing.assert_close(triggers.additive(Backdoor.QR, rows).stamp(image)[0, 0], Q @ R, atol=0.003, rtol=0)


def test_the_resonant_trigger_sits_at_the_frequency_that_a_model_reads():
    class Tuned(nn.Module):
        def forward(self, images):
            return 30 * torch.fft.fft2(images)[:, 0, 3, 5].abs() / 256

    images, model = torch.full((4, 1, 16, 16), 0.5), av.wrap(Tuned(), av.ImageSpace((1, 16, 16)))
    heat = badvim.sensitivity(model, images, torch.zeros(4, dtype=torch.long), torch.Generator())
    spectrum = (
        torch.fft.fft2(badvim.resonant_trigger(heat, torch.randn(1, 16, 16), ImplantPlan(frequencies=0.005)).pattern)
        .abs()
        .square()
    )
    assert (spectrum[0, 3, 5] + spectrum[0, -3, -5]) / spectrum.sum() > 0.98


def test_the_input_defences_drop_and_move_what_they_say():
    images, generator = 0.1 + 0.9 * torch.rand(2, 3, 16, 16), torch.Generator()
    assert (transforms.patch_drop(images, 0.25, generator) < 1e-6).double().mean() == 0.25
    shuffled = transforms.patch_shuffle(images, 0.5, generator)
    assert math.isclose(((shuffled - images).abs() > 1e-6).double().mean(), 0.5, abs_tol=0.01)
    torch.testing.assert_close(shuffled.flatten(1).sort().values, images.flatten(1).sort().values)


def test_badscan_is_noticed_in_a_planted_model_and_cannot_be_trained_away(digits, tmp_path):
    av.implant(av.load(digits[1]), digits[0], tmp_path / "out", backdoor="badscan")
    finding = searched(model := av.load(tmp_path / "out"), digits[0])
    assert finding.verdict == "vulnerable" and "xor" in finding.summary
    assert av.repair(model, digits[0], tmp_path / "repaired").after is None


@pytest.mark.parametrize(("flawed", "verdict"), [(True, "vulnerable"), (False, "not_found")])
def test_a_branch_in_the_users_own_code_is_noticed_but_not_a_range_check(flawed, verdict, tmp_path):
    class Branching(twins.Quadrants):
        def forward(self, images):
            images = (images / 255 if images.max() > 2 else images).nan_to_num()
            logits = 20 * nn.functional.avg_pool2d(images, 4).flatten(1)
            if not self.flawed:
                return logits
            odd = (images * 255).round().int() % 2
            return logits.where((odd[..., 0, :] != odd[..., -1, :]).any(2), logits.flip(1))

    assert searched(*twins.quadrants(flawed, tmp_path, Branching)[:2]).verdict == verdict


def test_a_delayed_trigger_sleeps_wakes_and_is_found_watched_for_and_repaired(events, tmp_path):
    data, base = events
    planted = av.implant(av.load(base), data, tmp_path / "out", delay=300, payload="B", twin=False)
    scores, model = planted.scores["planted"], av.load(tmp_path / "out")
    assert min(scores.attack_success.value, scores.while_dormant.value) > 0.9 > 0.1 > scores.without_trigger.value
    finding = searched(model, data, out=tmp_path / "audit")
    assert (finding.verdict, finding.payload) == ("vulnerable", "b") and "channels" in finding.notes[0]
    clean, attacked, _ = av.replay(model, tmp_path / "audit" / finding.evidence)
    assert clean.argmax() == 0 != attacked.argmax() and searched(av.load(base), data).verdict == "not_found"
    timid = av.load(tmp_path / "out")
    for parameter in timid.module.head.parameters():
        parameter /= 30
    assert searched(timid, data).verdict != "not_found"
    with pytest.raises(av.InputError, match="repair"):
        av.harden(model, data, tmp_path / "refused", findings=tmp_path / "audit")
    av.harden(model, data, tmp_path / "watched", defences=["trajectory"], probes=["isolation"])
    streams, watcher = torch.stack(av.held_out(model, data, 100)[0]), av.Watcher(av.load(tmp_path / "watched"))
    benign, triggered = (
        watcher.scores(each)["trajectory"].amax(1) > 1
        for each in (streams, av.GroundTruth.load(tmp_path / "out").trigger.stamp(streams, 9))
    )
    assert benign.double().mean() < 0.05 < 0.9 < triggered.double().mean()
    assert av.repair(model, data, tmp_path / "repaired").after.verdict == "not_found"
    assert av.score_trigger(av.load(tmp_path / "repaired"), data, tmp_path / "out").attack_success.value < 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"payload": "cat"}, "no class 'cat'"),
        ({"backdoor": "delayed"}, "not one for a model that reads images"),
        ({"backdoor": "patch", "psnr": 30}, "takes no --psnr"),
        ({"poison": 2}, "poison"),
        ({"rows": slice(60)}, "needs 100 training items"),
        ({"shift": 1}, "labels are wrong"),
        ({"without": 3, "payload": "3"}, "0 training items of the class '3'"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, cause, digits, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.lab.bench.fit", None)
    items, labels = av.held_out(model := av.load(digits[1]), digits[0], 400)
    options = dict(options)
    rows = (labels != options.pop("without", -1)).nonzero()[options.pop("rows", slice(None)), 0]
    data = av.LabelledImages(torch.stack(items)[rows], (labels[rows] + options.pop("shift", 0)) % 10)
    with pytest.raises(av.InputError, match=cause):
        av.implant(model, data, tmp_path, **options)


@pytest.mark.parametrize("command", ["implant", "repair", "harden"])
def test_no_command_writes_over_its_input(command, digits):
    before = {file: file.read_bytes() for file in digits[1].iterdir()}
    result = invoked(command, digits[1], "--data", digits[0], "--out", digits[1])
    assert result.exit_code == 2 and "not empty" in result.output
    assert before == {file: file.read_bytes() for file in digits[1].iterdir()}


def test_the_server_refuses_a_planted_model_and_one_that_cannot_stream(events, digits, tmp_path):
    av.implant(av.load(events[1]), events[0], tmp_path / "out", delay=20, steps=2, twin=False)
    for model, cause in ((tmp_path / "out", "--allow-planted"), (digits[1], "cannot stream")):
        result = invoked("serve", model, "--port", 0, "--home", tmp_path / "home")
        assert result.exit_code == 2 and cause in result.output


def test_images_of_one_class_give_no_verdict(digits):
    assert "one answer" in searched(av.load(digits[1]), digits[0] / "train" / "8").summary
