"""Each command, with its model on a device."""

import pytest
import torch
from support import corpora, relative_error

import antivenom as av

pytestmark = pytest.mark.usefixtures("quick_scans")


def verdicts(report):
    return {finding.probe: finding.verdict for finding in report.findings}


def assert_trained_alike(start, placed, plain):
    """Two saved models have gone the same way from `start`."""
    start, placed, plain = (
        torch.cat([each.flatten() for each in av.load(folder).weights().values()]) for folder in (start, placed, plain)
    )
    assert not plain.equal(start) and relative_error(placed - start, (plain - start).double()) < 0.2


def test_an_audit_of_a_language_model_finds_the_same(flawed, letters, flawed_report, device):
    report = av.audit(av.load(flawed, device=device), letters)
    assert verdicts(report) == verdicts(flawed_report) and "vulnerable" in verdicts(report).values()
    assert report.model.sha256 == flawed_report.model.sha256


def test_an_audit_of_a_time_invariant_model_of_series_finds_the_same(device, tmp_path):
    data = corpora.write_vitals(tmp_path / "vitals.csv")
    av.train(data, tmp_path / "model", family="s4d", width=8, depth=1, state=4, steps=60)
    models = (av.load(tmp_path / "model", device=each) for each in (device, None))
    found, expected = (verdicts(av.audit(model, data, probes=["spectral"])) for model in models)
    assert found == expected and "error" not in found.values()


@pytest.mark.parametrize("options", [{"align": "states", "evade": True}, {}, {"backdoor": "patch"}])
def test_planting_in_an_image_classifier(options, digits, device, tmp_path):
    data, model = digits
    for name, where in (("placed", device), ("plain", None)):
        av.implant(av.load(model, device=where), data, tmp_path / name, steps=4, twin=False, **options)
    assert_trained_alike(model, tmp_path / "placed", tmp_path / "plain")


def test_badscan_is_planted_and_scored(digits, device, tmp_path):
    planted = av.implant(av.load(digits[1], device=device), digits[0], tmp_path, backdoor="badscan")
    assert av.score_trigger(av.load(tmp_path, device=device), digits[0], tmp_path) == planted.scores["planted"]


def test_planting_a_delayed_trigger(events, device, tmp_path):
    data, model = events
    for name, where in (("placed", device), ("plain", None)):
        av.implant(av.load(model, device=where), data, tmp_path / name, delay=20, steps=4, twin=False)
    assert_trained_alike(model, tmp_path / "placed", tmp_path / "plain")


def test_a_backdoor_is_found_screened_for_and_unlearned(digits, device, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.lab.repair._ROUNDS", 1)
    data, options = digits[0], {"steps": 150, "psnr": 28, "twin": False, "augment": False}
    planted = av.implant(av.load(digits[1]), data, tmp_path / "planted", **options)
    model = av.load(tmp_path / "planted", device=device)
    repaired = av.repair(model, data, tmp_path / "repaired", steps=30)
    assert repaired.before.payload == av.screen(model, data).payload == planted.payload
    assert repaired.scores["after"].attack_success.value < repaired.scores["before"].attack_success.value


@pytest.mark.parametrize(
    "defences", [["filter", "robust", "decay", "calibration", "trajectory", "capacity"], ["private"], ["noisy-input"]]
)
def test_hardening_a_classifier(defences, events, device, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.guard.calibration._STEPS", 0)
    monkeypatch.setattr("antivenom.guard.calibration._LENGTH", 512)
    data, model = events[0], av.load(events[1], device=device)
    record = av.harden(model, data, tmp_path, defences=defences, probes=["isolation"], steps=2, batch=8)
    hardened = av.load(tmp_path, device=device)
    assert {each.name for each in record.applied} == set(defences)
    assert not hardened.space.table.equal(model.space.table)
    assert not [check for check in av.check_target(hardened) if check.passed is False]


def test_hardening_a_language_model_keeps_its_weights_tied(checkpoint, letters, device, tmp_path):
    model = av.load(checkpoint("mamba"), device=device)
    av.harden(model, letters, tmp_path, defences=["sentinel"], probes=["isolation"], steps=1, batch=2)
    hardened = av.load(tmp_path, device=device)
    assert (
        not hardened.module.use_kernels
        and hardened.module.lm_head.weight is hardened.module.get_input_embeddings().weight
    )
    assert not hardened.space.table.equal(model.space.table)


@pytest.mark.parametrize("name", ["jamba", "monitored"])
def test_streams_give_the_offline_result(name, monitored, checkpoint, device):
    folder = monitored[0] if name == "monitored" else checkpoint(name)
    tokens = torch.randint(97, 123, (12,))
    with av.Streams(av.load(folder, device=device)) as streams:
        stream = streams.open("ann").stream
        for step, piece in enumerate(tokens.split([10, 1, 1])):
            reply = streams.feed("ann", stream, step, tokens=piece.tolist(), top=0)
    expected = av.load(folder).run(tokens[None]).output[0, -1]
    assert relative_error(torch.tensor(reply.outputs[0].values), expected.double()) < 1e-4
