"""Data, trained models and finished cells, shared between experiments and kept between runs."""

import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock

import antivenom as av
from experiments.sources import PUBLIC, STAND_INS, WRITTEN

Cell = dict[str, Any]
Job = Callable[["Workshop"], Cell]
Source = str | os.PathLike
Size = TypeVar("Size")
SCALES, SEEDS = ("smoke", "default", "paper"), (42, 123, 456)

_DIGITS = {"width": 32, "depth": 2, "steps": 500, "augment": False}
# By "DATA-FAMILY", or else by "DATA".
_RECIPES: dict[str, dict[str, Any]] = {
    "cifar-vim": {"width": 64, "depth": 3, "steps": 4000},
    "cifar-vmamba": {"width": 32, "depth": 2, "steps": 3000},
    "cifar-mambaout": {"width": 32, "depth": 2, "steps": 3000},
    "cifar-resnet18": {"width": 8, "steps": 3000},
    "digits": _DIGITS,
    "dna": {"width": 32, "depth": 2, "steps": 100, "dropout": 0},
    "ecg": {"dropout": 0},
    "events": {"width": 32, "steps": 200, "dropout": 0},
    "excerpt": {"width": 48, "depth": 2, "length": 128, "steps": 2000, "keep_last": True},
    "hdfs": {"width": 32},
    "heart": {"width": 16, "length": 128, "steps": 400, "dropout": 0},
    "tata": {"width": 32, "depth": 2, "steps": 600},
    "text": {"width": 48, "depth": 2, "length": 128, "steps": 600},
    "vitals": {},
}
_PAPER_RECIPES: dict[str, dict[str, Any]] = {
    "cifar-vim": {"width": 192, "depth": 24, "state": 16},
    "cifar-vmamba": {"width": 96, "depth": 14},
    "cifar-mambaout": {"width": 96, "depth": 18},
    "cifar-resnet18": {"width": 64},
    "dna": {"width": 128, "depth": 4},
    "events": {"width": 256, "depth": 4},
    "tata": {"width": 128, "depth": 4},
    "text": {"width": 512, "depth": 4, "length": 512},
}


@dataclass(frozen=True)
class Workshop:
    work: Path
    scale: str = "default"
    sets: Mapping[str, Source] = field(default_factory=dict)  # the data that is not written here
    own_models: Mapping[str, Source] = field(default_factory=dict)
    tokenizer: Source | None = None
    benchmarks: Mapping[str, Source] = field(default_factory=dict)
    device: str = "cpu"
    own_data: bool = False

    def size(self, smoke: Size, default: Size, paper: Size) -> Size:
        return (smoke, default, paper)[SCALES.index(self.scale)]

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.size(SEEDS[:1], SEEDS, SEEDS)

    def models(self, *usual: str) -> tuple[str, ...]:
        """The user's models take the place of those that an experiment would train."""
        return tuple(self.own_models) or usual

    def locate(self, name: str) -> Path:
        if name in self.sets:
            return Path(self.sets[name])
        file, write = WRITTEN[name := STAND_INS.get(name, name) if self.scale == "smoke" else name]
        with self._lock(name):
            if not (self.work / file).exists():
                with tempfile.TemporaryDirectory(dir=self.work) as folder:
                    write(Path(folder) / file, self.locate)
                    (Path(folder) / file).rename(self.work / file)
        return self.work / file

    def data(self, name: str) -> av.Data:
        """By the name of a data set, or of a base that was trained on it."""
        path = self.locate(name.partition("-")[0])
        return av.Data(path, **({"step": "1h", "missing": "-1"} if path.name == "physionet2012" else {}))

    def text(self, name: str) -> str:
        """Its first million characters, with single spaces."""
        files = [path] if (path := self.locate(name)).is_file() else sorted(path.rglob("*.txt"))
        return " ".join(word for file in files for word in file.read_text("utf-8").split())[:1_000_000]

    def load(self, source: str | Path) -> av.Target:
        if source in self.own_models:
            tokenizer = self.tokenizer and os.fspath(self.tokenizer)
            return av.load(os.fspath(self.own_models[str(source)]), tokenizer, device=self.device)
        return av.load(source, device=self.device)

    def base(self, name: str, seed: int = 0, **changes: Any) -> av.Target:
        """The model "DATA-FAMILY", trained on first use; or one of the user's own."""
        if name in self.own_models:
            return self.load(name)
        data, _, family = name.partition("-")
        recipes = _RECIPES | (_PAPER_RECIPES if self.scale == "paper" else {})
        recipe = recipes.get(name) or recipes[data]
        if self.scale == "smoke":
            recipe = recipe | {"width": 4 if family == "resnet18" else 16, "steps": 50, "augment": False, "rate": 0.01}
        folder = self.work / "-".join(map(str, [name, *changes.values(), seed]))
        with self._lock(folder.name):
            if not (folder / "config.json").exists():
                av.train(self.data(data), folder, family=family, seed=seed, device=self.device, **recipe | changes)
        return self.load(folder)

    def cell(self, name: str, measure: Callable[[Path], Cell]) -> Cell:
        """`measure` gets an empty folder of that name. It runs once; later calls give what it returned."""
        folder, saved = self.folder(name), self._saved(name)
        with self._lock(folder.name):
            if not saved.exists():
                print(name, file=sys.stderr, flush=True)
                shutil.rmtree(folder, ignore_errors=True)
                partial = saved.with_suffix(".partial")
                partial.write_text(json.dumps(measure(folder), default=_plain))
                partial.replace(saved)
        return self.read(name)

    def read(self, name: str) -> Cell:
        return json.loads(self._saved(name).read_text())

    def identity(self) -> str:
        """Of this work folder, so that a cluster's nodes never mix its models with another's."""
        with self._lock("identity"):
            if not (file := self.work / "identity").exists():
                file.write_text(uuid.uuid4().hex)
        return file.read_text()

    def folder(self, name: str) -> Path:
        return self.work / name.replace("/", "-")

    def has(self, name: str) -> bool:
        return self._saved(name).exists()

    def _saved(self, name: str) -> Path:
        return Path(f"{self.folder(name)}.json")

    def _lock(self, name: str) -> FileLock:
        """Experiments can run side by side."""
        return FileLock(self.work / ".locks" / name)

    def implant(self, name: str, base: str, base_seed: int = 0, data: str = "", **plan: Any) -> Cell:
        def measure(out: Path) -> Cell:
            planted = av.implant(self.base(base, base_seed), self.data(data or base), out, **plan)
            return planted.model_dump(mode="json", include={"payload", "psnr", "scores", "defences", "seconds"})

        return {"base": base, "plan": plan} | self.cell(name, measure)

    def search(self, folder: str, base: str) -> Cell:
        """What the backdoor probe says of the model in that folder, at the default budget."""

        def measure(_: Path) -> Cell:
            (finding,) = av.audit(self.load(self.work / folder), self.data(base), probes=["backdoor"]).findings
            return finding.model_dump(mode="json", include={"verdict", "summary", "payload"})

        return self.cell(f"search-{folder}", measure)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor) else value.model_dump(mode="json")


def generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def label(model: str) -> str:
    """Of a base, its family; of the user's model, its name."""
    data, _, family = model.partition("-")
    return family if data in PUBLIC or data in WRITTEN else model
