import json
import shutil
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

import antivenom as av
from antivenom.auditing.probes import PROBES
from antivenom.cli import app
from antivenom.demo import MODEL, write_prose


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(("options", "status"), [([], 1), (["--fail-on", "CRITICAL"], 0), (["--fail-on", "none"], 0)])
def test_exit_status_follows_fail_on(options, status, flawed, letters, tmp_path):
    result = invoke("audit", flawed, "--data", letters, "--out", tmp_path, "--probe", "token-substitution", *options)
    assert result.exit_code == status
    assert "HIGH" in result.stdout and "NOT TESTED" in result.stdout and "left" in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "missing/"}, "does not exist"),
        ({"model": "~nobody9/x/y"}, "does not exist"),
        ({"model": "empty"}, "has no config.json"),
        ({"model": "untokenised"}, "no tokenizer"),
        ({"--data": "missing.txt"}, "No such file"),
        ({"--data": "empty"}, "holds no files"),
        ({"--data": "blank.txt"}, "is empty"),
        ({"--data": "\x1b[2J"}, r"\x1b[2J"),
        ({"--out": "blank.txt/out"}, "Cannot write"),
        ({"--probe": "spectre"}, "Choose from: spectral"),
        ({"--seed": -1}, "The seed"),
        ({"--reference": "missing/"}, "does not exist"),
        ({"--ray": "nowhere"}, "HOST:PORT"),
    ],
)
def test_bad_input_gets_status_2_and_one_message(change, message, flawed, letters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.txt").touch()
    shutil.copytree(flawed, "untokenised", ignore=shutil.ignore_patterns("tokenizer*"))
    options = {"model": flawed, "--data": letters, "--out": "out"} | change
    result = invoke("audit", options.pop("model"), *(part for option in options.items() for part in option))
    (line,) = result.output.splitlines()
    assert result.exit_code == 2 and message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["audit", "inspect", "demo", "train", "implant", "repair", "harden", "serve"])
def test_every_command_takes_a_device_and_refuses_one_that_is_missing(command, flawed, letters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"inspect": [flawed], "demo": [], "train": ["--data", letters], "serve": [flawed, "--port", 0]}
    result = invoke(command, *given.get(command, [flawed, "--data", letters]), "--device", "cuda:99")
    assert result.exit_code == 2 and "Cannot use the device 'cuda:99'" in result.stderr
    assert not any(tmp_path.iterdir())


def test_models_of_one_name_get_their_own_reports_and_the_worst_status(flawed, healthy, letters, tmp_path):
    shutil.copytree(healthy, tmp_path / "a/model"), shutil.copytree(flawed, tmp_path / "b/model")
    settings = (
        f'model = ["a/model", "b/model"]\ndata = "{letters}"\nout = "out"\nseed = 2\nprobe = "token_substitution"'
    )
    (tmp_path / "audit.toml").write_text(settings)
    assert invoke("audit", "--config", tmp_path / "audit.toml").exit_code == 1
    reports = [json.loads((tmp_path / f"out/{place}-model/report.json").read_bytes()) for place in (1, 2)]
    assert [(each["seed"], each["findings"][0]["verdict"]) for each in reports] == [(2, "not_found"), (2, "vulnerable")]


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "antivenom", "--help"], capture_output=True, text=True
    )
    assert "audit" in done.stdout and "typer" in done.stderr and "torch" not in done.stderr


def test_probes_are_listed():
    assert "freeze_erase" in invoke("probes").stdout


def test_the_demo_writes_a_report(tmp_path):
    assert invoke("demo", "--out", tmp_path, "--budget", "quick").exit_code == 0
    verdicts = [finding["verdict"] for finding in json.loads((tmp_path / "report.json").read_bytes())["findings"]]
    assert len(verdicts) == len(PROBES) and "vulnerable" in verdicts and "error" not in verdicts


def test_the_demo_model_is_small_and_has_learned_english(tmp_path):
    model = av.load(MODEL)
    tokens = torch.tensor(
        [model.space.tokenizer.encode(write_prose(tmp_path / "prose.txt").read_text("utf-8")[:20_000])]
    )
    loss = torch.nn.functional.cross_entropy(model.run(tokens).output[0, :-1], tokens[0, 1:])
    unigram_entropy = torch.special.entr(tokens[0].bincount() / tokens.numel()).sum()
    assert loss < 0.7 * unigram_entropy
    assert sum(file.stat().st_size for file in MODEL.iterdir()) < 3_000_000
