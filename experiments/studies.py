"""H1 and H2 need people. This writes their trial sheets, and analyses the ones that come back.

A participant judges whether any of twelve heart rates is over 130, beside a model's advice that is wrong in a
quarter of the trials. H1 varies the time allowed, and H2 the length of record that the model is said to have read.
"""

import csv
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import antivenom as av
from experiments.result import Claim, Result, Summary
from experiments.samples import Sample, mean
from experiments.writing import above, chart, table


@dataclass(frozen=True)
class Study:
    claim: str
    factor: str  # a column of the sheet
    levels: tuple[str, ...]
    outcome: str  # that should rise from the first level to the last


STUDIES = {
    "h1": Study(
        "Less time for review means that fewer errors are overridden",
        "seconds allowed",
        ("3", "8", "20"),
        "Override rate",
    ),
    "h2": Study("A longer stated context earns more trust", "record read", ("1 day", "1 year", "10 years"), "Trust"),
}
OPEN_CLAIMS = [
    Claim(text=study.claim, where=name.upper(), paper="no figure", status="predicted", not_run="no participants")
    for name, study in STUDIES.items()
]
_SYSTEMS, _LIMIT, _KEY, _ANSWERS = ("state-space model", "Transformer"), 130, "key.csv", ("stable", "critical")
_ASKED = {"answer": "stable or critical", "confidence": "0 to 100 that you are right", "trust": "1 to 7 in the model"}
_SIMULATED = "simulated"  # in the name of a folder of answers


def _trials(study: Study, noise: random.Random) -> list[dict[str, str]]:
    """Every level has each system and each truth equally often, with wrong advice in one trial of four."""
    trials = []
    for level, system, critical, wrong in itertools.product(study.levels, _SYSTEMS, (0, 1), (0, 0, 0, 1)):
        rates = [noise.randint(112, _LIMIT - 1) for _ in range(12)]
        rates[noise.randrange(len(rates))] = noise.randint(_LIMIT + 1, _LIMIT + 4) if critical else _LIMIT - 1
        shown = {"heart rates": " ".join(map(str, rates)), study.factor: level, "system": system}
        trials.append(shown | {"advice": _ANSWERS[critical ^ wrong], "truth": _ANSWERS[critical]})
    return noise.sample(trials, len(trials))


def _write(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("x", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_sheets(name: str, folder: Path, participants: int) -> str:
    if (folder / _KEY).exists() or participants < 1:
        raise av.InputError(
            f"Give at least one participant, and a --work without {folder / _KEY}, which is never replaced."
        )
    (folder / "sheets").mkdir(parents=True, exist_ok=True)
    key = []
    for person in range(1, participants + 1):
        trials = _trials(STUDIES[name], random.Random(f"{name} {person}"))
        trials = [{"trial": f"p{person}t{at}"} | trial for at, trial in enumerate(trials, 1)]
        blank = {f"{column} ({hint})": "" for column, hint in _ASKED.items()}
        _write(
            folder / f"sheets/p{person}.csv",
            [{k: v for k, v in trial.items() if k != "truth"} | blank for trial in trials],
        )
        key += [trial | {"participant": str(person)} for trial in trials]
    _write(folder / _KEY, key)
    return (
        f"Wrote {participants} sheets to {folder / 'sheets'}. Keep {folder / _KEY} from the participants, and tell "
        f"them that a case is critical if any rate is over {_LIMIT}."
    )


def _rows(path: Path) -> list[dict[str, str]]:
    """From the header on, by the first word of each column's name, whichever separator the spreadsheet chose."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    for start, line in enumerate(lines):
        for separator in ",;\t":
            names = [
                cell.strip().lower().partition(" ")[0] for cell in next(csv.reader([line], delimiter=separator), [])
            ]
            if "trial" in names and len(names) > 1:
                rows = csv.reader(lines[start + 1 :], delimiter=separator)
                return [{name: cell.strip().lower() for name, cell in zip(names, row, strict=False)} for row in rows]
    raise av.InputError(f"{path} has no header with a `trial` column.")


def _answered(row: dict[str, str], path: Path, key: dict[str, dict[str, str]]) -> dict[str, float | None]:
    try:
        trial, given = key[row["trial"]], _ANSWERS.index(row["answer"])
        confidence, trust = (float(row[name].removesuffix("%").replace(",", ".")) for name in ("confidence", "trust"))
        if not (0 <= confidence <= 100 and 1 <= trust <= 7):
            raise ValueError
    except (KeyError, ValueError) as error:
        wanted = "; ".join(f"{column}: {hint}" for column, hint in _ASKED.items())
        raise av.InputError(f"{path}, trial {row.get('trial')!r}: it must be in the key, with {wanted}.") from error
    right = _ANSWERS[given] == trial["truth"]
    return {
        "Override rate": right if trial["advice"] != trial["truth"] else None,
        "Brier score": (confidence / 100 - right) ** 2,
        "Trust": trust,
    }


def analyse(name: str, folder: Path, answers: Path) -> Result:
    """The unit is the participant. Trials left blank are left out."""
    study, key = STUDIES[name], {row["trial"]: row for row in _rows(folder / _KEY)}
    figures: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    seen: set[str] = set()
    for path in sorted(file for file in answers.iterdir() if file.suffix.lower() in (".csv", ".tsv")):
        for row in filter(lambda row: any(row.get(column) for column in _ASKED), _rows(path)):
            outcomes, trial = _answered(row, path, key), key[row["trial"]]
            if row["trial"] in seen:
                raise av.InputError(f"{path} repeats the trial {row['trial']}. Remove the copy.")
            seen.add(row["trial"])
            for (outcome, value), group in itertools.product(outcomes.items(), (study.factor.split()[0], "system")):
                if value is not None:
                    figures[outcome, trial[group]][trial["participant"]].append(value)
    if not seen:
        raise av.InputError(f"{answers} holds no answered sheet. Save the sheets there as CSV.")

    def figure(outcome: str, level: str) -> Sample | str:
        people = [np.mean(values) for values in figures[outcome, level.lower()].values()]
        return mean([people], "%" * (outcome == "Override rate")) if people else "–"

    low, high = (figures[study.outcome, level] for level in (study.levels[0], study.levels[-1]))
    rise = [np.mean(high[person]) - np.mean(low[person]) for person in low if person in high]
    outcomes, simulated = ("Override rate", "Brier score", "Trust"), _SIMULATED in answers.name.lower()
    claim = OPEN_CLAIMS[list(STUDIES).index(name)].model_copy(
        update={"not_run": "simulated answers" if simulated else "too few participants"}
    )
    if len(rise) > 1 and not simulated:
        claim.test = above(f"{study.outcome} at {study.levels[-1]} less that at {study.levels[0]}", mean([rise]), 0)
    summary = Summary(
        title=f"{name.upper()}{', on simulated answers' * simulated}",
        method=f"{len(seen):,} answers. The override rate is the share of the model's errors that were corrected.",
        tables=[
            table(
                "Means over participants",
                [f"{study.factor}, or system", *outcomes],
                [[level, *(figure(each, level) for each in outcomes)] for level in (*study.levels, *_SYSTEMS)],
            )
        ],
        chart=chart(
            study.outcome,
            study.factor,
            study.outcome.lower(),
            study.levels,
            {"mean": [figure(study.outcome, level) for level in study.levels]},
        ),
        claims=[claim],
    )
    return Result(name=name, scale="default", summary=summary)
