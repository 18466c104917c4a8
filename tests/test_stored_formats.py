"""Files that users hold must keep opening. Those in stored/ are never rewritten: add one for each new version."""

import json
from pathlib import Path

import torch

import antivenom as av
from antivenom.core.inspection import Inspection
from antivenom.core.recipe import Training
from antivenom.report import write_reports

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
