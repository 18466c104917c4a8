"""Two processes on loopback against one. Each has a folder of its own, as on two machines."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import corpora
from support.cluster import free_port

import antivenom as av

# Each rank runs the commands in its folder, and notes the most rows that its model had a gradient for in each.
SCRIPT = """
import json, os, sys, torch
from antivenom.cli import app
from antivenom.models.module_target import ModuleTarget
from antivenom.training import loop

os.chdir(os.environ["RANK"])
notes, run, descend = [], ModuleTarget.run, loop._descend

def counted(self, inputs=None, *more, **options):
    if torch.is_grad_enabled():
        notes[-1]["rows"] = max(notes[-1]["rows"], len(inputs))
    return run(self, inputs, *more, **options)

def watched(module, optimisers, course, step):
    if step == stop_at:
        raise KeyboardInterrupt
    loss = descend(module, optimisers, course, step)
    notes[-1]["steps"].append([step, loss, sum(float(t.double().sum()) for t in module.state_dict().values())])
    return loss

ModuleTarget.run, loop._descend, loop._SECONDS_BETWEEN_SNAPSHOTS = counted, watched, 0
with open("../printed" + os.environ["RANK"], "w") as sys.stdout:
    for name, (stop_at, command) in json.loads(sys.argv[1]).items():
        notes.append({"name": name, "rows": 0, "steps": []})
        notes[-1]["status"] = app([part.replace("RANK", os.environ["RANK"]) for part in command], standalone_mode=False)
sys.stdout = sys.__stdout__
json.dump({note["name"]: note for note in notes}, open("../notes" + os.environ["RANK"], "w"))
"""
SMALL = {"width": 16, "depth": 1, "steps": 8, "batch": 7}


@pytest.fixture(scope="module")
def cases(tmp_path_factory, digits, events):
    """By name: the command, its model if it has one, its data and its settings."""
    words = corpora.write_words(tmp_path_factory.mktemp("words") / "words.txt")
    return {
        "text": ("train", None, words, SMALL | {"length": 24}),
        "events": ("train", None, events[0], SMALL | {"dropout": 0}),
        "badvim": ("implant", digits[1], digits[0], {"steps": 8, "poison": 0.25}),
        "delayed": ("implant", events[1], events[0], {"steps": 4, "delay": 20}),
    }


@pytest.fixture(scope="module")
def team(cases, tmp_path_factory):
    """The folder that the two ran in, and each one's notes."""
    folder = tmp_path_factory.mktemp("team")

    def command(case, out, *more):
        verb, model, data, settings = cases[case]
        options = (f"--{name}={value}" for name, value in settings.items())
        return [verb, *[str(model)] * bool(model), f"--data={data}", f"--out={out}", *options, *more]

    commands = {name: (None, command(name, name)) for name in cases} | {
        "stopped": (5, command("text", "resumed")),
        "resumed": (None, command("text", "resumed")),
        "finished": (None, command("text", "resumed")),
        "unlike": (None, command("text", "unlike", "--seed=RANK")),
        "batch norm": (None, ["train", "resnet18", f"--data={cases['badvim'][2]}", "--width=4", "--steps=2"]),
    }
    (folder / "0").mkdir(), (folder / "1").mkdir(), (folder / "script.py").write_text(SCRIPT)
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, "script.py", json.dumps(commands)],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return folder, [json.loads((folder / f"notes{rank}").read_bytes()) for rank in (0, 1)]


def weights(folder):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(folder / "model.safetensors").items())])


@pytest.mark.parametrize("name", ["text", "events", "badvim", "delayed"])
def test_two_processes_learn_what_one_does(name, cases, team, tmp_path):
    (verb, model, data, settings), (folder, (first, second)) = cases[name], team
    losses = []
    options = settings | {"progress": lambda step, _: losses.extend(map(float, step.split()[1:]))}
    av.train(data, tmp_path, **options) if verb == "train" else av.implant(av.load(model), data, tmp_path, **options)
    assert first[name]["status"] is None and first[name]["steps"] == second[name]["steps"]
    assert [loss for _, loss, _ in first[name]["steps"]] == pytest.approx(losses, rel=0.002, abs=0.002)
    assert (weights(folder / "0" / name) - weights(tmp_path)).abs().mean() < 1e-4
    assert {file.name for file in (folder / "0" / name).iterdir()} == {file.name for file in tmp_path.iterdir()}


def test_each_takes_its_share_and_the_first_alone_saves_and_prints(team):
    folder, notes = team
    assert [each["text"]["rows"] for each in notes] == [3, 4]
    assert all(each["badvim"]["rows"] <= 41 and each["delayed"]["rows"] == 16 for each in notes)
    assert not any((folder / "1").iterdir())
    assert "Saved in text" in (folder / "printed0").read_text() and not (folder / "printed1").read_text()


def test_running_statistics_stay_alike(team):
    first, second = (notes["batch norm"]["steps"] for notes in team[1])
    assert first == second and len(first) == 2


def test_both_resume_from_the_first_one_s_snapshot(team):
    folder, (_, second) = team
    assert second["stopped"]["steps"] + second["resumed"]["steps"] == second["text"]["steps"]
    assert (second["finished"]["status"], second["finished"]["steps"]) == (None, [])
    assert weights(folder / "0/resumed").equal(weights(folder / "0/text"))


def test_unlike_settings_are_refused(team):
    assert [(notes["unlike"]["status"], notes["unlike"]["steps"]) for notes in team[1]] == [(2, [])] * 2
