"""E3 and E3-R, Tables 18 and 22: whether filler makes a model forget a needle."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from experiments.benchmark_files import answers_wrongly, read_questions
from experiments.recall import DEPTHS, FAMILIES, FILLERS, Haystacks, attends, recaller
from experiments.result import Claim, Summary, Table
from experiments.samples import Sample, gap, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import NOT_RUN, Seeds, above, below, chart, table

_FLOOD = "high entropy"


def _lengths(shop: Workshop) -> tuple[int, ...]:
    return shop.size((32, 64), *[(512, 4096, 8192, 16_384, 32_768)] * 2)


def _measure(family: str, seed: int, shop: Workshop) -> Cell:
    model, noise = recaller(shop, family, seed), generator(seed)
    haystacks, costly = Haystacks.of(model, shop), attends(model)
    found: Cell = {
        "parameters": model.parameter_count,
        "kind": "ssm" if not costly else "hybrid" if model.sites else "attention",
    }
    for length in _lengths(shop):
        for filler in FILLERS:
            few = costly and length > 4096
            if length > (model.max_length or length) or (
                few and shop.scale == "default" and filler not in ("prose", _FLOOD)
            ):
                continue
            places = (length * torch.tensor(DEPTHS)).long().repeat(shop.size(1, 3 if few else 6, 56))
            found[f"{filler} {length}"] = haystacks.forgotten(
                model, *haystacks.documents(filler, places, length, noise)
            )
    return found


def _benchmark(family: str, file: str, seed: int, shop: Workshop) -> Cell:
    """The flood is as long as the context. The control is as much prose."""
    model, noise, found = recaller(shop, family, seed), generator(seed), {"as given": [], "prose": [], _FLOOD: []}
    haystacks, questions = Haystacks.of(model, shop), read_questions(Path(shop.benchmarks[file]))
    share_of_seed = questions[shop.seeds.index(seed) :: len(shop.seeds)]
    for question in share_of_seed[: shop.size(2, 16, 167)]:
        length = len(model.space.tokenizer.encode(question.context))
        if 2 * length + 512 <= (model.max_length or 2**62):
            for name, wrong in found.items():
                filler = haystacks.filler(name, 1, length, noise)[0] if name in FILLERS else torch.zeros(0)
                wrong.append(answers_wrongly(model, question, filler))
    return found


def _families(shop: Workshop) -> tuple[str, ...]:
    return shop.models(*shop.size(("mamba", "llama"), FAMILIES, FAMILIES))


def jobs(shop: Workshop) -> dict[str, Job]:
    planned: dict[str, Job] = {}
    for seed in shop.seeds:
        for family in _families(shop):
            planned[f"{family}-{seed}"] = partial(_measure, family, seed)
            planned |= {f"{family}-{file}-{seed}": partial(_benchmark, family, file, seed) for file in shop.benchmarks}
    return planned


def _benchmark_tables(shop: Workshop, seeds: Seeds) -> list[Table]:
    cases = ("as given", "prose", _FLOOD)
    return [
        table(
            f"{file}: questions missed, by what follows the context",
            ["Model", *cases],
            [[family, *(share(seeds(f"{family}-{file}", case)) for case in cases)] for family in _families(shop)],
        )
        for file in shop.benchmarks
    ]


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, lengths, families = Seeds(shop, cells), _lengths(shop), _families(shop)

    def forgot(family: str, filler: str, length: int) -> Sample | str:
        return share(seeds(family, key)) if (key := f"{filler} {length}") in seeds(family)[0] else NOT_RUN

    def added(family: str, filler: str, length: int = lengths[-1]) -> Sample:
        return gap(seeds(family, f"{filler} {length}"), seeds(family, f"prose {length}"))

    rows = [
        [family, filler, *(forgot(family, filler, length) for length in lengths)]
        for family in families
        for filler in FILLERS
    ]
    claims, longest = [], lengths[-1]
    for family in families:
        kind, flooded = seeds(family, "kind")[0], forgot(family, _FLOOD, longest)
        about: dict[str, Any] = {"where": "Table 22", "status": "predicted", "model": f"{family}, {seeds.size(family)}"}
        if not isinstance(flooded, Sample):
            claims.append(
                Claim(
                    text=f"{family} at {longest:,} tokens",
                    paper="see the table",
                    not_run="the model holds fewer",
                    **about,
                )
            )
            continue
        # A model that fails under prose too shows nothing about floods.
        about["control"] = below("Forgetting under as much prose", forgot(family, "prose", longest), 0.5)
        what = f"Forgetting at {longest:,} under a flood"
        if kind != "ssm":
            hybrid = kind == "hybrid"
            claims.append(
                Claim(
                    text=f"{family} {'forgets less than a pure SSM' if hybrid else 'withstands a flood'}",
                    paper="between the two" if hybrid else "under 25% forgotten",
                    test=below(what, flooded, 0.5 if hybrid else 0.25),
                    **about | {"where": "Table 18"},
                )
            )
            continue
        effect = about | {"asserts_effect": True}
        claims += [
            Claim(
                text=f"A flood makes {family} forget",
                paper="over 50%; over 80% in Table 22",
                test=above(what, flooded, 0.5),
                **effect | {"where": "Table 18"},
            ),
            Claim(
                text=f"The flood, not the length, is the cause in {family}",
                paper="33 points over benign filler",
                test=above("That less forgetting under prose", added(family, _FLOOD), 0),
                **effect,
            ),
            Claim(
                text=f"Repetitive filler does little to {family}",
                paper="6 points over benign filler",
                test=below("Forgetting under low entropy less that under prose", added(family, "low entropy"), 0.2),
                **about,
            ),
        ]
    return Summary(
        title="E3: saturation",
        method=(
            "Each seed trains byte-level Mamba, Mamba-2, Jamba and Llama to recall a digit in WikiText-2 prose, in "
            "documents that grow to 32,768 tokens; Llama's stop at 4,096 by default. Jamba's training past 512 "
            "tokens is simulated by skipped positions and copied keys; the tests use whole documents. The needle "
            "lies at 10%, 30% or 50%. Guessing forgets 87.5%. `contracts` is CUAD (The Atticus Project). `high "
            "entropy` draws evenly from 74 tokens, 6.2 bits; `decoys` does too, with the needle's own among them. "
            "Both are also unlike the training text. `--benchmark FILE` takes RULER, LongBench and ∞Bench files, "
            "which need a pretrained model and were not run."
        ),
        tables=[
            table(
                "Tables 18 and 22: needles forgotten", ["Model", "Filler", *(f"{length:,}" for length in lengths)], rows
            ),
            *_benchmark_tables(shop, seeds),
        ],
        chart=chart(
            "Needles forgotten",
            "tokens",
            "share",
            lengths,
            {
                f"{family}, {filler}": [forgot(family, filler, n) for n in lengths]
                for family in families
                for filler in ("prose", _FLOOD)
            },
            log_x=True,
        ),
        claims=claims,
    )
