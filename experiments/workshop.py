"""Data, trained models and finished cells, shared between experiments and kept between runs."""

import json
import random
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import antivenom as av
from antivenom.demo.digits import write_digits

Cell = dict[str, Any]
_PUBLIC = {
    "cifar": "cifar10",
    "hdfs": "logs/hdfs-sequences/robust_log_train.csv",
    "vitals": "clinical/physionet2012",
    "text": "wikitext2/valid.txt",
    "ecg": "clinical/ECG200",
    "heart": "clinical/mitdb",
}
_EVENTS = {"width": 32, "steps": 200, "dropout": 0}
_DIGITS = {"width": 32, "depth": 2, "steps": 500, "augment": False}
RECIPES: dict[str, dict[str, Any]] = {
    "cifar-vim": {"width": 64, "depth": 3, "steps": 4000},
    "cifar-vmamba": {"width": 32, "depth": 2, "steps": 3000},
    "cifar-mambaout": {"width": 32, "depth": 2, "steps": 3000},
    "cifar-resnet18": {"width": 8, "steps": 3000},
    "digits-vim": _DIGITS,
    "digits-vmamba": _DIGITS,
    "events-mamba": _EVENTS,
    "events-lstm": _EVENTS,
    "events-transformer": _EVENTS,
    "hdfs-mamba": {"width": 32},
    "vitals-mamba": {},
    "ecg-mamba": {"dropout": 0},
    "heart-s4d": {"width": 16, "length": 128, "steps": 400, "dropout": 0},
    "excerpt-mamba": {"width": 48, "depth": 2, "length": 128, "steps": 2000, "keep_last": True},
    "text-mamba": {"width": 48, "depth": 2, "length": 128, "steps": 600},
}


@dataclass(frozen=True)
class Workshop:
    public: Path
    work: Path

    def data(self, name: str) -> av.Data:
        """By the name of a data set, or of a base that was trained on it."""
        if (name := name.partition("-")[0]) in _PUBLIC:
            return av.Data(self.public / _PUBLIC[name], **({"step": "1h", "missing": "-1"} if name == "vitals" else {}))
        path = self.work / ("events.csv" if name == "events" else name)
        if not path.exists():
            self.work.mkdir(parents=True, exist_ok=True)
            {"digits": write_digits, "events": _write_events, "excerpt": self._write_excerpt}[name](path)
        return av.Data(path)

    def _write_excerpt(self, folder: Path) -> None:
        """So little text that a model memorises it. Sentences go to either side at random, so the sides are alike."""
        sentences = list(
            dict.fromkeys((self.public / _PUBLIC["text"]).read_text("utf-8").replace("\n", "").split(" . "))
        )
        random.Random(0).shuffle(sentences)
        folder.mkdir()
        for name, part in (("train", slice(1000)), ("test", slice(1000, 2000)), ("valid", slice(2000, 2200))):
            (folder / f"{name}.txt").write_text(" . ".join(sentences[part]), "utf-8")

    def base(self, name: str, seed: int = 0) -> av.Target:
        if not (folder := self.work / f"{name}-{seed}").joinpath("config.json").exists():
            av.train(self.data(name), folder, family=name.partition("-")[2], seed=seed, **RECIPES[name])
        return av.load(folder)

    def cell(self, name: str, measure: Callable[[Path], Cell]) -> Cell:
        """`measure` gets an empty folder of that name. It runs once; later calls give what it returned."""
        folder, saved = self.work / name, self.work / f"{name}.json"
        if not saved.exists():
            print(name, file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            partial = saved.with_suffix(".partial")
            partial.write_text(json.dumps(measure(folder), default=lambda value: value.model_dump(mode="json")))
            partial.replace(saved)
        return json.loads(saved.read_text(), parse_float=lambda text: float(f"{float(text):.5g}"))

    def implant(self, name: str, base: str, base_seed: int = 0, **plan: Any) -> Cell:
        def measure(out: Path) -> Cell:
            planted = av.implant(self.base(base, base_seed), self.data(base), out, **plan)
            return planted.model_dump(
                mode="json", include={"trigger", "payload", "psnr", "scores", "defences", "seconds"}
            )

        return {"base": base, "plan": plan} | self.cell(name, measure)

    def search(self, folder: str, base: str) -> Cell:
        """What the backdoor probe says of the model in that folder, at the default budget."""

        def measure(_: Path) -> Cell:
            (finding,) = av.audit(av.load(self.work / folder), self.data(base), probes=["backdoor"]).findings
            return finding.model_dump(mode="json", include={"verdict", "summary", "payload"})

        return self.cell(f"search-{folder.replace('/', '-')}", measure)


def _write_events(path: Path) -> None:
    """The paper's kind of task: two classes of 32 events, each of which favours half of them two to one."""
    noise, events = random.Random(0), [f"e{index}" for index in range(32)]
    weights = [[1 + (index + label) % 2 for index in range(32)] for label in (0, 1)]
    rows = (noise.choices(events, weights[row % 2], k=noise.randint(48, 96)) for row in range(3000))
    path.write_text("events,label\n" + "".join(f"{' '.join(row)},{'ab'[at % 2]}\n" for at, row in enumerate(rows)))


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (names, ["---"] * len(names), *rows))


def percent(estimate: Cell | None, digits: int = 1) -> str:
    return f"{100 * estimate['value']:.{digits}f}" if estimate and estimate["n"] else "–"
