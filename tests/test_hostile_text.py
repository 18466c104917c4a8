"""Text from data, labels, column names and file names stays text, through every command."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.torch
from PIL import Image
from support.pages import Page
from typer.testing import CliRunner

from antivenom.cli import app
from antivenom.core.results import Plot, Series
from antivenom.report.charts import plot_svg

# Without a slash, so that it can name a file.
HOSTILE = "=1+1<script>\"'[red]:bomb:\\[a\\](b){0}$\\x{$\x1b[2J\x9b\u202e"
NAME = HOSTILE + "\udcff"  # a byte that is not UTF-8
UNSEEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]")


def run(*arguments):
    """The status and the output. With colour on, as otherwise Click strips escape codes."""
    result = CliRunner().invoke(app, list(map(str, arguments)), color=True, env={"COLUMNS": "999"})
    assert result.exit_code in (0, 1, 2) and not isinstance(result.exception, Exception), result.output
    assert not UNSEEN.search(result.output), result.output
    return result.exit_code, result.output


def shown(*arguments):
    status, output = run(*arguments)
    assert status != 2 and "[red]:bomb:" in output, output
    return output


def check_files(folder, *expected):
    assert all((folder / name).exists() for name in expected)
    for file in folder.rglob("*.html"):
        page = Page(file.read_text("utf-8"))
        assert "script" not in page.tags and "<script>" in page.text and not UNSEEN.search(page.text), file
    for file in folder.rglob("*.sarif"):
        for text in re.findall(r'"text": (".*")', file.read_text("utf-8")):
            assert not UNSEEN.search(message := json.loads(text))
            assert not re.search(r"[\[\]{}]", re.sub(r"\\.|{{|}}", "", message)), message


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A table and a model of it, in which every name is hostile."""
    folder = tmp_path_factory.mktemp("hostile")
    rows = [
        {"id": f"{NAME}{item}", "t": step, NAME: item % 2 + noise, f"{NAME}!note": NAME, "label": f"{NAME}{item % 2}"}
        for (item, step), noise in np.ndenumerate(np.random.default_rng(0).normal(0, 0.3, (160, 12)))
    ]
    (data := folder / f"{NAME}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shown("train", "--data", data, "--out", folder / NAME, "--width", 8, "--depth", 1, "--steps", 60, "--rate", 0.02)
    return folder / NAME, data


def test_data(trained):
    assert "<script>" in shown("data", trained[1]) and json.loads(shown("data", trained[1], "--json"))["items"] == 160


def test_audit_and_compare(trained, tmp_path):
    model, data = trained
    (document := tmp_path / f"{NAME}.pdf").touch()
    out = tmp_path / NAME
    shown("audit", model, "--data", data, "--out", out, "--probe", "plausible_noise", "--document", f"7={document}")
    check_files(out, "report.html", "report.sarif")
    report = json.loads((out / "report.json").read_bytes())
    report["findings"][0] |= {"probe": HOSTILE}
    (tmp_path / "report.json").write_text(json.dumps(report))
    shown("compare", tmp_path, out)
    shown("compare", tmp_path, tmp_path)


def test_inspect(trained, tmp_path):
    weights = safetensors.torch.load((trained[0] / "model.safetensors").read_bytes())
    (file := tmp_path / f"{HOSTILE}.safetensors").write_bytes(
        safetensors.torch.save({f"{HOSTILE}.{name}": tensor for name, tensor in weights.items()})
    )
    shown("inspect", file, "--reference", trained[0], "--out", tmp_path)
    shown("inspect", trained[0], "--json")
    check_files(tmp_path, "inspection.html")


def test_harden(trained, tmp_path):
    options = ["--defence", "calibration", "--probe", "read_out"]
    shown("harden", trained[0], "--data", trained[1], "--out", tmp_path / NAME, *options)
    check_files(tmp_path / NAME, "harden.html", "after/report.html")


def test_implant_and_repair(tmp_path):
    data, model, planted, repaired = (tmp_path / f"{NAME}{index}" for index in range(4))
    for index, noise in enumerate(np.random.default_rng(0).integers(0, 60, (300, 8, 8), np.uint8)):
        (folder := data / f"{NAME}{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise + 150 * (index % 2)).save(folder / f"{NAME}{index}.png")
    shown("train", "--data", data, "--out", model, "--width", 8, "--depth", 1, "--steps", 30)
    shown("implant", model, "--data", data, "--out", planted, "--backdoor", "patch", "--steps", 10, "--no-twin")
    check_files(planted, "implant.html")
    shown("repair", planted, "--data", data, "--out", repaired, "--share", 1, "--steps", 2)
    check_files(repaired, "repair.html")


@pytest.mark.parametrize(
    "command", [["data"], ["inspect"], ["compare", NAME], ["audit", "--config"], ["serve"]], ids=range(5)
)
def test_errors(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = run(*command, NAME)
    assert status == 2 and "[red]:bomb:" in output


def test_a_chart_shows_its_labels_as_they_are():
    plot = Plot(title="", x_label=r"$\x{$", y_label="\x1b", series=[Series(label="<b>$a$", x=[0, 1], y=[0, 1])])
    assert {r"$\x{$", r"\x1b", "<b>$a$"} <= set(ElementTree.fromstring(plot_svg(plot)).itertext())
