import json

import numpy as np
import pytest
import torch
from support import corpora, vision
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.data.records import Notes, Record
from antivenom.training.splits import split

TINY = {"width": 16, "depth": 1, "state": 4, "rate": 0.02}


@pytest.fixture(scope="module")
def dna(tmp_path_factory):
    return corpora.write_dna(tmp_path_factory.mktemp("dna") / "dna.csv")


@pytest.mark.parametrize(
    "family", ["mamba", "mamba2", "hybrid", "s4", "s4d", "dss", "s5", "lmu", "lstm", "transformer"]
)
def test_every_sequence_family_learns_loads_and_streams(family, dna, tmp_path):
    assert av.train(dna, tmp_path, family=family, steps=40, **TINY).scores["accuracy"].value > 0.8
    model = av.load(tmp_path)
    assert model.classes == ("0", "1") and not [check for check in av.check_target(model) if check.passed is False]
    assert model.run(torch.tensor([model.space.tokenizer.encode(base * 40) for base in "AG"])).output.argmax(
        1
    ).tolist() == [0, 1]
    assert {finding.verdict for finding in av.inspect(tmp_path).findings} <= {"not_found", "not_applicable"}


@pytest.mark.parametrize("family", ["vim", "vmamba"])
def test_the_image_families_learn(family, tmp_path):
    images, labels = vision.faint_stripes(300)
    np.savez(tmp_path / "data.npz", x=images.repeat(1, 1, 2, 2).numpy(), y=labels.numpy())
    options = TINY | {"steps": 80, "batch": 32, "rate": 0.01, "augment": False}
    assert av.train(tmp_path / "data.npz", tmp_path / "model", family=family, **options).scores["accuracy"].value > 0.9
    (finding,) = av.audit(av.load(tmp_path / "model"), tmp_path / "data.npz", probes=["spectral"]).findings
    assert finding.metrics["clean_accuracy"].value > 0.9


@pytest.mark.parametrize(
    ("write", "name", "family", "task"),
    [
        (corpora.write_dna, "dna.csv", "s4d", "classification"),
        (corpora.write_sessions, "logs.csv", "mamba", "classification"),
        (corpora.write_vitals, "vitals.csv", "mamba2", "classification"),
        (corpora.write_waves, "waves.npy", "s5", "forecasting"),
    ],
)
def test_each_kind_of_data_goes_from_training_to_a_verdict(write, name, family, task, tmp_path):
    data, model, out = str(write(tmp_path / name)), str(tmp_path / "model"), tmp_path / "out"
    options = [
        part for key, value in (TINY | {"steps": 120, "length": 64}).items() for part in (f"--{key}", str(value))
    ]
    trained = CliRunner().invoke(app, ["train", family, "--data", data, "--out", model, *options])
    assert trained.exit_code == 0 and "95% interval" in trained.stdout and (tmp_path / "model/loss.svg").exists()
    assert CliRunner().invoke(app, ["audit", model, "--data", data, "--out", str(out)]).exit_code in (0, 1)
    report = json.loads((out / "report.json").read_bytes())
    spectral = next(finding for finding in report["findings"] if finding["probe"] == "spectral")
    assert report["data"]["task"] == task and spectral["metrics"]["clean_accuracy"]["value"] > 0.8
    assert all(site["profile"] for site in report["sites"])


def test_an_attack_on_a_log_never_touches_the_evidence(tmp_path):
    av.train(data := corpora.write_sessions(tmp_path / "logs.csv"), tmp_path / "model", steps=30, **TINY)
    (finding,) = av.audit(av.load(tmp_path / "model"), data, probes=["token_substitution"]).findings
    for example in (trial.example for trial in finding.trials):
        assert example.clean.index("9") == example.attacked.index("9") and set(example.attacked) <= set("12349 ")


def test_text_is_learned_as_bytes(letters, tmp_path):
    assert av.train(letters, tmp_path, steps=40, length=32, **TINY).scores["bits_per_token"].value < 1


def test_a_killed_run_resumes_to_the_same_weights(dna, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.training.loop._SECONDS_BETWEEN_SNAPSHOTS", 0)
    seen = []

    def kill(_, done):
        seen.append(done)
        if done == 0.5:
            raise KeyboardInterrupt

    whole = av.train(dna, tmp_path / "whole", steps=16, **TINY)
    with pytest.raises(KeyboardInterrupt):
        av.train(dna, tmp_path / "cut", steps=16, progress=kill, **TINY)
    with pytest.raises(av.InputError, match="unfinished training"):
        av.train(dna, tmp_path / "cut", steps=17, **TINY)
    assert av.train(dna, tmp_path / "cut", steps=16, progress=kill, **TINY).history == whole.history and len(seen) == 16
    assert av.load(tmp_path / "cut").fingerprint() == av.load(tmp_path / "whole").fingerprint()


def test_a_model_is_never_overwritten(dna, flawed, tmp_path):
    av.train(dna, tmp_path, steps=2, **TINY)
    for out in (tmp_path, flawed):
        before = (out / "model.safetensors").read_bytes()
        with pytest.raises(av.InputError, match="another --out"):
            av.train(dna, out, steps=3, **TINY)
        assert (out / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "vim"}, "does not read dna"),
        ({"family": "mamba", "init": "ptd"}, "--init is for"),
        ({"family": "s4", "state": 3}, "even"),
        ({"steps": 0}, "steps"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, message, dna, tmp_path):
    with pytest.raises(av.InputError, match=message):
        av.train(dna, tmp_path, **options)


@pytest.mark.parametrize("declared", [lambda i: None, lambda i: "test" if i < 30 else "train"])
def test_duplicates_stay_on_one_side(declared):
    records = [Record(str(i % 100), str(i % 3 == 0), split=declared(i)) for i in range(500)]
    sides = [{record.value for record in side} for side in split(records, 0, Notes(), True)[0].values()]
    assert all(sides) and sum(map(len, sides)) == len(set().union(*sides)) == 100


def test_data_of_another_kind_is_refused_as_such(dna, tmp_path):
    av.train(dna, tmp_path / "model", steps=2, **TINY)
    (tmp_path / "prose.txt").write_text("These words are not bases.")
    with pytest.raises(av.InputError, match=r"reads dna, and prose\.txt holds text"):
        av.audit(av.load(tmp_path / "model"), tmp_path / "prose.txt")
