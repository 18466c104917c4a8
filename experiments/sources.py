"""The data sets: public ones under --data, and synthetic ones that are written on first use."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet

from antivenom.demo import write_digits, write_prose

PUBLIC = {
    "cifar": "cifar10",
    "contracts": "contracts",
    "ecg": "clinical/ECG200",
    "hdfs": "logs/hdfs-sequences/robust_log_train.csv",
    "heart": "clinical/mitdb",
    "tata": "genomics/prom_300_tata",
    "text": "wikitext2/valid.txt",
    "vitals": "clinical/physionet2012",
}
# A smoke run needs no download.
STAND_INS = {
    "cifar": "digits",
    "fewer": "digits",
    "contracts": "prose",
    "ecg": "waves",
    "hdfs": "events",
    "heart": "waves",
    "tata": "dna",
    "text": "prose",
    "vitals": "waves",
}
EVENTS = [f"e{index}" for index in range(32)]
Locate = Callable[[str], Path]


def _write_labelled(path: Path, column: str, draw: Callable[[random.Random, int], str], rows: int) -> None:
    noise = random.Random(0)
    path.write_text(f"{column},label\n" + "".join(f"{draw(noise, row % 2)},{'ab'[row % 2]}\n" for row in range(rows)))


def _events(path: Path, _: Locate) -> None:
    """Two classes of 32 events, each of which favours half of them two to one."""
    weights = [[1 + (index + label) % 2 for index in range(len(EVENTS))] for label in (0, 1)]

    def draw(noise: random.Random, label: int) -> str:
        return " ".join(noise.choices(EVENTS, weights[label], k=noise.randint(48, 96)))

    _write_labelled(path, "events", draw, 3000)


def _dna(path: Path, _: Locate) -> None:
    """The paper gives only the sizes. Here a class is a GC content of 42% or 58%."""

    def draw(noise: random.Random, label: int) -> str:
        strong = 0.42 + 0.16 * label
        return "".join(noise.choices("ATGC", [1 - strong] * 2 + [strong] * 2, k=200))

    _write_labelled(path, "sequence", draw, 1400)


def _waves(path: Path, _: Locate) -> None:
    noise, labels = np.random.default_rng(0), np.arange(300) % 2
    waves = np.sin(np.arange(48) * 0.3 + noise.uniform(0, 6, (300, 1))) + labels[:, None]
    np.savez(path, x=(waves + noise.normal(0, 0.1, waves.shape))[..., None], y=labels)


def _fewer(folder: Path, locate: Locate) -> None:
    """The first 16,000 training and 2,000 test images of CIFAR-10, whose rows are shuffled."""
    folder.mkdir()
    for split, count in (("train", 16_000), ("test", 2000)):
        rows = pyarrow.parquet.read_table(min(locate("cifar").rglob(f"{split}*.parquet")))
        pyarrow.parquet.write_table(rows.slice(0, count), folder / f"{split}.parquet")


def _excerpt(folder: Path, locate: Locate) -> None:
    """So little text that a model memorises it. Sentences go to either side at random, so the sides are alike."""
    text = locate("text").read_text("utf-8").replace("\n", "")
    sentences = list(dict.fromkeys(text.split(stop := " . " if " . " in text[:10_000] else ". ")))
    random.Random(0).shuffle(sentences)
    folder.mkdir()
    size = min(1000, len(sentences) // 3)
    for name, part in (("train", slice(size)), ("test", slice(size, 2 * size)), ("valid", slice(2 * size, 2200))):
        (folder / f"{name}.txt").write_text(stop.join(sentences[part]), "utf-8")


WRITTEN: dict[str, tuple[str, Callable[[Path, Locate], object]]] = {
    "digits": ("digits", lambda path, _: write_digits(path)),
    "dna": ("dna.csv", _dna),
    "events": ("events.csv", _events),
    "excerpt": ("excerpt", _excerpt),
    "fewer": ("fewer", _fewer),
    "noise": ("noise.npy", lambda path, _: np.save(path, np.random.default_rng(0).normal(size=(70_000, 1)))),
    "prose": ("prose.txt", lambda path, _: write_prose(path)),
    "waves": ("waves.npz", _waves),
}
