import json
import shutil

import pytest
from support import twins
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.cluster.connection import connected

CHEAP = ["token_substitution", "hidden_memory"]
# A model in the user's own files. On a worker, its first gradient kills the process.
OWN_MODEL = """
import os, signal, torch
from own_settings import MARK

class Net(torch.nn.Module):
    def forward(self, series):
        if "NODE" in os.environ and series.requires_grad and not os.path.exists(MARK):
            open(MARK, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.stack([-series.mean((1, 2)), series.mean((1, 2))], 1)
"""


@pytest.fixture(scope="module")
def address(cluster):
    """One connection for all, since each new one has new workers, which import torch again."""
    with connected(cluster.address):
        yield cluster.address


def published(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "results" not in file.parts)
    return {file.relative_to(folder): file.read_bytes() for file in files}


def test_a_cluster_that_cannot_read_the_files_writes_a_local_run_s_reports(address, flawed, letters, tmp_path):
    model = av.load(home := shutil.copytree(flawed, tmp_path / "home"))
    av.audit(model, letters, out=tmp_path / "local")
    ended, saved = [], []

    def progress(step, done):
        shutil.rmtree(home, ignore_errors=True)  # before any probe starts
        ended.append(step)
        saved.append(len(list(tmp_path.glob("spread/results/*/*.json"))))

    av.audit(model, shutil.copy(letters, home), out=tmp_path / "spread", ray=address, progress=progress)
    assert published(tmp_path / "spread") == published(tmp_path / "local")
    assert any((tmp_path / "spread/evidence").iterdir()) and saved[:4] == [0, 1, 2, 3]
    ended.clear()
    av.audit(model, letters, out=tmp_path / "spread", progress=progress)
    assert set(ended) == {"isolation"}


def test_a_killed_worker_loses_nothing_of_the_user_s_own_module(address, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "own_model.py").write_text(OWN_MODEL)
    (home / "own_settings.py").write_text(f"MARK = {str(tmp_path / 'killed')!r}")
    monkeypatch.syspath_prepend(home)
    model = av.wrap(__import__("own_model").Net(), av.SeriesSpace(1))
    _, data, _ = twins.first_impression(False, tmp_path)
    spread = av.audit(model, data, probes=["spectral"], ray=address)
    assert (tmp_path / "killed").exists() and spread.findings[0].trials
    assert spread == av.audit(model, data, probes=["spectral"])


def test_models_and_seeds_are_spread_from_the_command_line(address, flawed, healthy, letters, tmp_path):
    options = [f"--data={letters}", "--seed=3", "--seed=4", *(f"--probe={probe}" for probe in CHEAP)]
    for out, more in (("local", []), ("spread", [f"--ray={address}"])):
        result = CliRunner().invoke(
            app, ["audit", str(healthy), str(flawed), f"--out={tmp_path / out}", *options, *more]
        )
        assert result.exit_code == 1 and result.stdout.count("Full report") == 4
    assert published(tmp_path / "spread") == published(tmp_path / "local")
    assert json.loads((tmp_path / "spread" / flawed.name / "seed-4/report.json").read_bytes())["seed"] == 4


def test_workers_that_do_not_suit_are_refused(address, flawed, letters, tmp_path, monkeypatch):
    def audit(*more):
        command = ["audit", flawed, "--data", letters, "--out", tmp_path, "--probe", CHEAP[1], "--ray", *more]
        result = CliRunner().invoke(app, list(map(str, command)))
        assert result.exit_code == 2
        return result.stderr

    assert "1 GPU, which no node" in audit(address, "--device", "cuda")
    monkeypatch.setattr("antivenom.api.workers.code_digest", lambda: "of another release")
    assert "another version" in audit(address)
