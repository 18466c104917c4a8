"""Run one of the papers' experiments, or resume it. docs/experiments.md explains the options."""

import argparse
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import antivenom as av
from experiments import catalogue, publishing, rendering, studies
from experiments.sources import PUBLIC
from experiments.workshop import SCALES, Workshop


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    add = parser.add_argument
    add("name", type=str.lower, choices=[*catalogue.EXPERIMENTS, *catalogue.SAME_AS, *studies.STUDIES, "docs"])
    add("--scale", choices=SCALES, default="default")
    add("--data", type=Path, default=os.environ.get("ANTIVENOM_DATA"), help="the public data sets, or one of your own")
    add(
        "--model",
        action="append",
        default=[],
        help="a folder, file or hub id, in place of the trained ones; repeatable",
    )
    add("--tokenizer", help="for a --model that has none")
    add("--benchmark", action="append", default=[], type=Path, help="for e3: a RULER, LongBench or ∞Bench file")
    add("--device", default="cpu")
    add("--ray", metavar="ADDRESS", help="spread the cells over a Ray cluster")
    add("--work", type=Path, default=Path("experiment-work"), help="for models and finished cells")
    add("--results", type=Path, help="for the JSON, the tables and the figure; by default in --work")
    add("--participants", type=int, default=60, help="for h1 and h2: how many sheets to write")
    add("--answers", type=Path, help="for h1 and h2: the folder of returned sheets, to analyse")
    return parser


def _data_sets(needs: catalogue.Needs, data: Path | None, scale: str) -> tuple[dict[str, Path], bool]:
    """And whether they are the user's own."""
    if data is not None and not data.exists():
        raise av.InputError(f"--data names {data}, which does not exist.")
    if data is not None and not any((data / path).exists() for path in PUBLIC.values()):
        return dict.fromkeys(needs.data, data), bool(needs.data)
    wanted = [name for name in needs.data if name in PUBLIC and scale != "smoke"]
    if missing := [PUBLIC[name] for name in wanted if data is None or not (data / PUBLIC[name]).exists()]:
        raise av.InputError(
            f"This needs {', '.join(missing)} in the folder that --data names. See docs/experiments.md."
        )
    return {name: data / PUBLIC[name] for name in wanted if data}, False


def _by_name(sources: Sequence[str | Path]) -> dict[str, str | Path]:
    named = {Path(source).absolute().name: source for source in sources}
    if len(named) < len(sources):
        raise av.InputError(f"Two of {', '.join(map(str, sources))} have one name. Rename one.")
    return named


def _digest(sources: Sequence[str | Path]) -> str:
    """Changes when any of the files does, so that no cell of other inputs is resumed."""
    files = [file for source in map(Path, sources) for file in (source, *sorted(source.rglob("*"))) if file.is_file()]
    seen = [
        *map(str, sources),
        *(f"{file.resolve()} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files),
    ]
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:12]


def _workshop(name: str, given: argparse.Namespace) -> Workshop:
    needs = catalogue.EXPERIMENTS[name]
    if (given.model and not needs.takes_models) or (given.benchmark and name != "e3"):
        raise av.InputError(f"{name} takes no {'--benchmark' if given.benchmark else '--model'}.")
    sets, own_data = _data_sets(needs, given.data, given.scale)
    if own_data and not needs.takes_models:
        raise av.InputError(f"{name} takes only the public data sets, and {given.data} holds none of them.")
    own = [*given.model, *filter(None, [given.tokenizer]), *given.benchmark, *[given.data] * own_data]
    work = given.work / (f"{given.scale}-{_digest(own)}" if own else given.scale)
    work.mkdir(parents=True, exist_ok=True)
    return Workshop(
        work,
        given.scale,
        sets,
        _by_name(given.model),
        given.tokenizer,
        _by_name(given.benchmark),
        given.device,
        own_data,
    )


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    name = catalogue.SAME_AS.get(given.name, given.name)
    try:
        if name == "docs":
            publishing.write_docs()
            return 0
        if name in studies.STUDIES and given.answers is None:
            print(studies.write_sheets(name, given.work / name, given.participants))
            return 0
        if name in studies.STUDIES:
            result, home = studies.analyse(name, given.work / name, given.answers), given.work / name
        else:
            result, home = catalogue.run(name, shop := _workshop(name, given), given.ray), shop.work
        publishing.write_result(result, folder := given.results or home / "results")
    except (av.InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    print(rendering.details(result), rendering.claims_alone(result), f"\nWritten to {folder}", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
