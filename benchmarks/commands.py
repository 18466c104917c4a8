"""Each command on a small input and on ten times as much, through the library and the command line.

python benchmarks/commands.py [commands] [quick] [probes] [readers]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from PIL import Image

import antivenom as av
from antivenom import demo
from antivenom.report import write_reports

SMALL = 2000  # items
_HEADER = (
    f"| Command | Library, {SMALL:,} items | {10 * SMALL:,} items | Command line, {SMALL:,} items |\n|---|---|---|---|"
)
_FRESH = (f"out-{number}" for number in count())


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command_line(*arguments: object) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "antivenom", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert done.returncode < 2, done.stderr


def write_events(path: str, items: int) -> str:
    noise, events = random.Random(0), [f"e{index}" for index in range(23)]
    rows = (
        noise.choices(events, [1 + (at + row) % 2 for at in range(23)], k=noise.randint(41, 77)) for row in range(items)
    )
    Path(path).write_text(
        "events,label\n" + "".join(f"{' '.join(row)},{'ab'[at % 2]}\n" for at, row in enumerate(rows))
    )
    return path


def bench_commands() -> None:
    small, large = write_events("small.csv", SMALL), write_events("large.csv", 10 * SMALL)
    av.train(small, "model", width=22, steps=100)
    av.implant(av.load("model"), small, "planted", delay=300, twin=False)
    cases = {
        "train": ("", {"width": 22, "steps": 100}),
        "audit": ("model", {}),
        "implant": ("model", {"steps": 40, "delay": 100}),
        "repair": ("planted", {}),
        "harden": ("model", {"probes": ["spectral"], "defences": ["robust", "trajectory"], "steps": 40}),
    }
    print(_HEADER)
    for name, (model, options) in cases.items():

        def library(data: str, name: str = name, model: str = model, options: dict = options) -> None:
            getattr(av, name)(*[av.load(model)] if model else [], data, out=next(_FRESH), **options)

        flags = [
            f"--{key.removesuffix('s') if isinstance(value, list) else key}={each}"
            for key, value in options.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        typed = partial(command_line, name, *filter(None, [model]), "--data", small, "--out", next(_FRESH), *flags)
        show(name, partial(library, small), partial(library, large), typed)


def bench_quick_commands() -> None:
    small, large = write_events("small.csv", SMALL), write_events("large.csv", 10 * SMALL)
    print(_HEADER)
    show("data", partial(av.describe, small), partial(av.describe, large), partial(command_line, "data", small))
    show("inspect", partial(av.inspect, demo.MODEL), None, partial(command_line, "inspect", demo.MODEL))
    report = av.audit(av.load(demo.MODEL), demo.write_prose(Path("prose.txt")), probes=["state_injection"])
    show("writing the reports", partial(write_reports, report, Path("report")), None, None)
    show("compare", partial(av.compare, "report", "report"), None, partial(command_line, "compare", "report", "report"))
    show("--help", None, None, partial(command_line, "--help"))


def show(name: str, *works: Callable[[], object] | None) -> None:
    print(f"| {name} |", " | ".join(f"{seconds(work):.2f} s" if work else "–" for work in works), "|", flush=True)


def bench_probes() -> None:
    prose, model = demo.write_prose(Path("prose.txt")), av.load(demo.MODEL)
    started: dict[str, float] = {}
    av.audit(model, prose, progress=lambda step, _: started.setdefault(step, time.perf_counter()))
    marks = [*started.items(), ("", time.perf_counter())]
    print("| Step of a quick audit of the bundled model | Time |\n|---|---|")
    for (step, start), (_, stop) in pairwise(marks):
        print(f"| {step} | {stop - start:.1f} s |")


def bench_readers() -> None:
    def inputs(items: int) -> dict[str, str]:
        noise, csv = np.random.default_rng(0), write_events(f"{items}.csv", items)
        table = pyarrow.csv.read_csv(csv)
        pyarrow.parquet.write_table(table, f"{items}.parquet")
        texts = {
            "jsonl": "\n".join(map(json.dumps, table.to_pylist())),
            "fasta": "".join(f">s{at}\n{''.join(noise.choice(list('ACGT'), 99))}\n" for at in range(items)),
            "log": "".join(
                f"2027-01-04 10:00:{at % 60:02} INFO block {at} sent to host{at % 9}\n" for at in range(items)
            ),
            "txt": "".join(f"Sentence number {at} is of no interest.\n\n" for at in range(items)),
            "tsv": "time\tpulse\tpressure\n"
            + "".join(f"{at}\t{a:.2f}\t{b:.2f}\n" for at, (a, b) in enumerate(noise.random((items, 2)))),
        }
        for suffix, text in texts.items():
            Path(f"{items}.{suffix}").write_text(text)
        np.save(f"{items}.npy", noise.random((items, 37, 3)))
        for at in range(items // 10):
            (folder := Path(f"{items}-images/{at % 3}")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise.integers(256, size=(19, 19), dtype=np.uint8)).save(folder / f"{at}.png")
        return {kind: f"{items}.{kind}" for kind in ("csv", "parquet", "npy", *texts)} | {
            "images, a tenth as many": f"{items}-images"
        }

    small, large = inputs(10_000), inputs(100_000)
    print("| Reader | 10,000 items | 100,000 items |\n|---|---|---|")
    for kind in small:
        av.describe(small[kind])
        show(kind, partial(av.describe, small[kind]), partial(av.describe, large[kind]))


BENCHMARKS = {
    "commands": bench_commands,
    "quick": bench_quick_commands,
    "probes": bench_probes,
    "readers": bench_readers,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[name]()
            print()
