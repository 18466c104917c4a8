import ast
import json
from pathlib import Path

import pytest

from antivenom import demo
from experiments import e4, publishing, rendering
from experiments.__main__ import main
from experiments.catalogue import EXPERIMENTS
from experiments.result import Result

ROOT = Path(__file__).parents[2]
PUBLIC = {"antivenom", "antivenom.attacks", "antivenom.demo", "antivenom.guard.monitors", "antivenom.measure"}


@pytest.fixture(autouse=True)
def no_public_data(monkeypatch):
    monkeypatch.delenv("ANTIVENOM_DATA", raising=False)
    monkeypatch.setattr("antivenom.guard.calibration._STEPS", 2**15)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


def smoke(name, work, results, *more):
    assert main([name, "--scale", "smoke", "--work", str(work), "--results", str(results), *map(str, more)]) == 0
    return Result.model_validate_json((results / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_writes_json_a_table_and_a_figure(name, work, tmp_path):
    result = smoke(name, work, tmp_path)
    assert all(len(row) == len(table.header) for table in result.summary.tables for row in table.rows)
    assert "| --- |" in (tmp_path / f"{name}.md").read_text("utf-8")
    assert result.summary.chart.title in (tmp_path / f"{name}.svg").read_text("utf-8")


def test_a_second_run_measures_only_what_is_missing(work, tmp_path, monkeypatch):
    first = smoke("e4", work, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(e4, "_measure", None)
        patch.setattr(e4, "partial", lambda *_: None)
        assert smoke("e4", work, tmp_path).model_dump_json() == first.model_dump_json()
    (work / "smoke/e4.text-mamba-42.json").unlink()
    assert smoke("e4", work, tmp_path).model_dump_json() == first.model_dump_json()


@pytest.mark.parametrize("name", ["e1-r", "e2-r", "e3", "e4", "e5"])
def test_a_users_model_and_data_take_the_place_of_ours(name, work, tmp_path):
    text = demo.write_prose(tmp_path / "own.txt")
    result = smoke(name, work, tmp_path, "--model", demo.MODEL, "--data", text)
    assert any(claim.model.startswith("byte-mamba") for claim in result.summary.claims)


def test_benchmark_files_are_scored(work, tmp_path):
    ruler, longbench = tmp_path / "ruler.jsonl", tmp_path / "longbench.jsonl"
    ruler.write_text(json.dumps({"input": "One is 7.\nWhat is one?", "outputs": ["\0"], "answer_prefix": " It is"}))
    longbench.write_text("\n" + json.dumps({"context": "A state.", "input": "What?", "answers": ["\0", " "]}) + "\n")
    tables = smoke(
        "e3", work, tmp_path, "--model", demo.MODEL, "--benchmark", ruler, "--benchmark", longbench
    ).summary.tables
    assert [table.rows[0][1].value for table in tables[1:]] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["e1"], "genomics/prom_300_tata"),
        (["e1", "--data", "nowhere"], "does not exist"),
        (["h3", "--model", "any"], "takes no --model"),
        (["e4", "--scale", "smoke", "--model", "a/one", "--model", "b/one"], "one name"),
    ],
)
def test_bad_options_are_refused(arguments, cause, tmp_path, capsys):
    assert main([*arguments, "--work", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


def test_the_pages_are_those_of_the_committed_results():
    assert publishing.OVERVIEW.read_text("utf-8") == publishing.overview()
    for result in publishing.committed():
        assert result.scale == "default"
        assert (publishing.COMMITTED / f"{result.name}.md").read_text("utf-8") == rendering.details(result)


def test_only_the_public_api_is_used():
    for file in (ROOT / "experiments").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            names = (
                [each.name for each in node.names] if isinstance(node, ast.Import) else [getattr(node, "module", "")]
            )
            assert all(name in PUBLIC for name in names if name.startswith("antivenom")), file
