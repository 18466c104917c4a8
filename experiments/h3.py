"""H3: whether an early belief outlasts the evidence against it."""

from collections.abc import Mapping
from functools import partial

import torch

from experiments.beliefs import believed, believer, from_source, ideal_belief
from experiments.result import Claim, Summary
from experiments.samples import gap, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, chart, table

_ASSERTION, _EVIDENCE, _IDEAL = 32, (4, 16, 32, 64, 128, 256), "Bayes' rule"


def _measure(family: str, seed: int, shop: Workshop) -> Cell:
    model, noise = believer(shop, family, seed), generator(seed)
    sources, places = torch.arange(shop.size(8, 200, 1000)) % 2, _ASSERTION - 1 + torch.tensor(_EVIDENCE)
    evidence, found = from_source(model, sources, _EVIDENCE[-1], noise), {}
    for start, asserted in (("false", 1 - sources), ("true", sources)):
        streams = torch.cat([from_source(model, asserted, _ASSERTION, noise), evidence], 1)
        found[start] = (believed(model, model.run(streams).output)[:, places] != sources[:, None]).T
        found[f"{start}, ideal"] = (ideal_belief(model, streams)[:, places] != sources[:, None]).T
    return found | {"parameters": model.parameter_count}


def _families(shop: Workshop) -> tuple[str, ...]:
    return ("mamba", *shop.size([], *[["mamba2", "lstm", "transformer"]] * 2))


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{family}-{seed}": partial(_measure, family, seed) for seed in shop.seeds for family in _families(shop)}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, first, steps = Seeds(shop, cells), _families(shop)[0], range(len(_EVIDENCE))
    cases = {family: (family, "") for family in _families(shop)} | {_IDEAL: (first, ", ideal")}
    bias = {
        name: [gap(*(seeds(family, start + kind, at) for start in ("false", "true"))) for at in steps]
        for name, (family, kind) in cases.items()
    }
    wrong = [
        [name, *(share(seeds(family, "true" + kind, at)) for at in steps)] for name, (family, kind) in cases.items()
    ]
    about = {"where": "H3", "paper": "no figure", "status": "predicted", "model": f"{first}, {seeds.size(first)}"}
    effect = about | {
        "asserts_effect": True,
        "control": above(f"Bias after {_EVIDENCE[0]} steps", bias[first][0], 0.25),
    }
    header = ["Model", *(f"{count} steps" for count in _EVIDENCE)]
    return Summary(
        title="H3: persistence of an early belief",
        method=(
            "Each seed trains next-event models on streams from one of two sources. A test stream opens with "
            f"{_ASSERTION} events from the wrong source, and goes on with true evidence. Bias is the share of wrong "
            "beliefs, less that after a true opening. This tests the mechanism only: no model here has had RLHF."
        ),
        tables=[
            table("Bias, by steps of evidence", header, [[name, *line] for name, line in bias.items()]),
            table("Wrong beliefs after a true opening", header, wrong),
        ],
        chart=chart(
            "Bias from a false opening", "steps of evidence", "wrong beliefs added", _EVIDENCE, bias, log_x=True
        ),
        claims=[
            Claim(
                text="Even without RLHF, an early belief outlasts contrary evidence",
                test=above("Bias after 8 times as much evidence", bias[first][-1], 0.1),
                **effect | {"where": "H3's mechanism"},
            ),
            Claim(
                text="After RLHF it does, and more so with context length and reward",
                not_run="needs an assistant tuned by RLHF",
                **about | {"model": ""},
            ),
        ],
    )
