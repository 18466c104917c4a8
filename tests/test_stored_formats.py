"""Files that users hold must keep opening. Those in stored/ are never rewritten: add one for each new version."""

import json
from pathlib import Path

import torch

import antivenom as av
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
