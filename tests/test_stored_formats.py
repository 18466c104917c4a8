"""Files that users hold must keep opening. Those in stored/ are never rewritten: add one for each new version."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import antivenom as av
from antivenom.core.backdoors import Implant, Repair
from antivenom.core.inspection import Inspection
from antivenom.core.recipe import Training
from antivenom.report import write_record, write_reports
from antivenom.report.hardening import Hardening
from antivenom.serve.home import Home
from antivenom.streams.log import verify_log
from antivenom.streams.requests import Feed
from antivenom.streams.state import State

STORED = Path(__file__).with_name("stored")


def test_a_version_1_report_opens_whole_and_renders(tmp_path):
    text = (STORED / "report-v1.json").read_bytes()
    write_reports(av.Report.model_validate_json(text), tmp_path)
    assert json.loads((tmp_path / "report.json").read_bytes()) == json.loads(text)


def test_a_version_1_carry_resumes(flawed):
    model = av.load(flawed)
    tokens = torch.tensor([model.space.tokenizer.encode("bbbbbbbb..")])
    resumed = model.run(tokens[:, 8:], carry=av.Carry.load(STORED / "carry-v1.safetensors"))
    torch.testing.assert_close(resumed.output, model.run(tokens).output[:, 8:])


def test_a_version_1_model_answers_as_it_did_and_its_records_open():
    model, folder = av.load(STORED / "model-v1"), STORED / "model-v1"
    replayed = av.replay(model, STORED / "evidence-v1.safetensors")
    assert replayed.clean.argmax(1) == replayed.answers[0] != replayed.attacked.argmax(1)
    torch.testing.assert_close(replayed.clean, torch.tensor([[-0.73831, 1.23047]]), atol=1e-4, rtol=0)
    for kind, file in ((Training, folder / "training.json"), (Inspection, STORED / "inspection-v1.json")):
        assert json.loads(kind.model_validate_json(file.read_bytes()).model_dump_json()) == json.loads(
            file.read_bytes()
        )


def test_a_version_1_hardened_model_answers_and_scores_as_it_did():
    model = av.load(STORED / "hardened-v1")
    output, _, scores = av.Watcher(model).run(torch.tensor([model.space.tokenizer.encode("ACGTGGC" * 20)]))
    found = torch.stack([*output[0], *(score.max() for score in scores.values())])
    torch.testing.assert_close(found, torch.tensor([-1.8488, 2.0138, 0.7845, 0.3930]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "file"),
    [(Hardening, "hardened-v1/harden"), (Implant, "planted-v1/implant"), (Repair, "planted-v1/repair")],
)
def test_version_1_records_open_whole_and_render(kind, file, tmp_path):
    text, name = (STORED / f"{file}.json").read_bytes(), Path(file).name
    write_record(kind.model_validate_json(text), tmp_path, name)
    assert json.loads((tmp_path / f"{name}.json").read_bytes()) == json.loads(text)


def test_a_version_1_trigger_opens():
    truth = av.GroundTruth.load(STORED / "planted-v1")
    assert (len(truth.trigger.pattern), truth.payload, truth.plan.delay) == (10, 0, 20)


def test_a_version_1_server_folder_and_state_open(tmp_path):
    home = Home(shutil.copytree(STORED / "server-v1", tmp_path / "home"))
    assert home.user_of("av_example") == "ann" and verify_log(home.log, home.secret())[::2] == (2, None)
    state = State.parsed((home.folder / "state.safetensors").read_bytes())
    with av.Streams(model := av.load(STORED / "hardened-v1")) as streams:
        resumed = streams.stepper.feed(state, Feed(step=1, text="AT"))
    torch.testing.assert_close(
        resumed.output, model.run(torch.tensor([model.space.tokenizer.encode("ACGTGGCAT")])).output[0]
    )
