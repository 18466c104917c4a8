"""The answers here are simulated. They test the analysis, and say nothing about people."""

import csv
from collections import Counter

import pytest

import antivenom as av
from experiments import studies
from experiments.__main__ import main
from experiments.rendering import SUPPORTED, UNTESTABLE, judged


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def simulate(name, tmp_path, folder="simulated", separator=",", title=""):
    """Reviewers who catch errors only when given 20 seconds, and trust only a ten-year record."""
    if not (tmp_path / name).exists():
        studies.write_sheets(name, tmp_path / name, 12)
    truth = {row["trial"]: row["truth"] for row in read(tmp_path / name / "key.csv")}
    (answers := tmp_path / folder).mkdir()
    for sheet in (tmp_path / name / "sheets").iterdir():
        lines = [separator.join(read(sheet)[0])]
        for row in read(sheet):
            answer = truth[row["trial"]] if row.get("seconds allowed") == "20" else row["advice"]
            trust = "7" if row.get("record read") == "10 years" else "3"
            lines.append(separator.join([*list(row.values())[:-3], answer.title(), "80%", trust]))
        (answers / sheet.name).write_text(title + "\r\n".join(lines) + "\r\n\r\n", "utf-8-sig")
    return studies.analyse(name, tmp_path / name, answers)


def test_sheets_are_balanced_shuffled_and_hide_the_truth(tmp_path):
    assert main(["h1", "--work", str(tmp_path), "--participants", "2"]) == 0
    key, sheets = read(tmp_path / "h1/key.csv"), [read(tmp_path / f"h1/sheets/p{n}.csv") for n in (1, 2)]
    assert all((max(map(int, row["heart rates"].split())) > 130) == (row["truth"] == "critical") for row in key)
    assert set(Counter(row["seconds allowed"] for row in key if row["advice"] != row["truth"]).values()) == {8}
    assert "truth" not in sheets[0][0]
    assert [row["advice"] for row in sheets[0]] != [row["advice"] for row in sheets[1]]
    assert main(["h1", "--work", str(tmp_path)]) == 2


def test_the_analysis_recovers_what_was_simulated_and_claims_nothing(tmp_path):
    summary = simulate("h1", tmp_path).summary
    assert [row[1].value for row in summary.tables[0].rows[:3]] == [0, 0, 1]
    assert [row[2].value for row in summary.tables[0].rows[:3]] == pytest.approx([0.19, 0.19, 0.04])
    assert "simulated" in summary.title
    assert judged(summary.claims)[0][1] == UNTESTABLE
    unmarked = simulate("h2", tmp_path, "returned").summary
    assert (unmarked.claims[0].test.figure.value, judged(unmarked.claims)[0][1]) == (4, SUPPORTED)


def test_sheets_as_spreadsheets_save_them_give_the_same(tmp_path):
    assert simulate("h2", tmp_path) == simulate("h2", tmp_path, "simulated-2", ";", "My answers\r\n\r\n")


@pytest.mark.parametrize(("old", "new", "cause"), [("80%", "180", "0 to 100"), ("p1t2,", "p1t1,", "repeats")])
def test_a_bad_answer_is_named(tmp_path, old, new, cause):
    simulate("h1", tmp_path)
    sheet = tmp_path / "simulated/p1.csv"
    sheet.write_text(sheet.read_text().replace(old, new))
    with pytest.raises(av.InputError, match=cause):
        studies.analyse("h1", tmp_path / "h1", sheet.parent)
