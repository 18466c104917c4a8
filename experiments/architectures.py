"""Table 1 as measurements: every family and initialisation on one task."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

import antivenom as av
from antivenom import measure
from experiments.perturbing import ball, band_gains, changed_answers, compare_attacks, items, logits_of, loudest
from experiments.result import Claim, Summary
from experiments.samples import Sample, gap, in_units_of, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, below, chart, table

_MODELS = (
    *("s4 legs", "s4d legs", "s4d ptd", "s4d real", "mamba", "hybrid", "transformer"),
    *("s4d complex", "dss legs", "s5 legs", "s5 ptd", "lmu", "mamba2"),
)
_BUDGET, _BANDS = 0.1, 24


def _measure(name: str, seed: int, shop: Workshop) -> Cell:
    family, _, init = name.partition(" ")
    shape = shop.size({"width": 8, "steps": 10}, {"width": 16, "steps": 200}, {"width": 128, "depth": 4, "state": 64})
    own = name in shop.own_models
    model = shop.base(name if own else f"ecg-{family}", seed, **shape, **({"init": init} if init else {}))
    (inputs, answers), noise, steps = (
        items(shop, model, "ecg", shop.size(4, 100, 1000), seed),
        generator(seed),
        shop.size(1, 10, 40),
    )
    forward, clean = logits_of(model), model.embed(inputs)
    first, gains = (band_gains(forward, clean, noise, _BANDS) for _ in range(2))
    trace = model.run(inputs, record=av.Record(operands=True)).trace
    half_lives = [measure.half_lives(site.operands) for site in trace.values()]
    return compare_attacks(forward, clean, steps, noise) | {
        "right": (forward(clean).argmax(-1) == answers).flatten(),
        "changed": changed_answers(forward, ball(clean, _BUDGET), steps, noise),
        "peak": gains[loudest(first)],
        "mean": torch.stack(list(gains.values())).mean(0),
        "half life": [float(torch.cat(half_lives).median())] if half_lives else [],
        "parameters": model.parameter_count,
    }


def _models(shop: Workshop) -> tuple[str, ...]:
    return shop.models(*_MODELS[: shop.size(7, None, None)])


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{name}-{seed}": partial(_measure, name, seed) for seed in shop.seeds for name in _models(shop)}


def _claims(seeds: Seeds) -> list[Claim]:
    about: dict[str, Any] = {"where": "Table 1", "paper": "no figure", "status": "argued", "asserts_effect": True}
    about |= {"model": f"each about {seeds.size('s4d legs')}"}
    about["control"] = above(
        "On S4, PGD over random noise", ratio(seeds("s4 legs", "plain"), seeds("s4 legs", "random")), 1
    )

    def relative(first: str, second: str, top: str, bottom: str) -> Sample:
        return ratio(*(in_units_of(seeds(name, top), seeds(name, bottom)) for name in (first, second)))

    def more_changed(first: str, second: str) -> Sample:
        return gap(seeds(first, "changed"), seeds(second, "changed"))

    return [
        Claim(
            text="S4 has modes of high gain",
            test=above(
                "Peak over mean gain, S4's over a Transformer's", relative("s4 legs", "transformer", "peak", "mean"), 1
            ),
            **about,
        ),
        Claim(
            text="Diagonal models are easier to attack",
            test=above("Answers changed, S4D less S4", more_changed("s4d legs", "s4 legs"), 0),
            **about,
        ),
        Claim(
            text="PTD reduces Fourier-mode brittleness",
            test=below("Peak over mean gain, PTD's over LegS's", relative("s4d ptd", "s4d legs", "peak", "mean"), 1),
            **about,
        ),
        Claim(
            text="S4D is sensitive to its initialisation",
            test=above("Peak over mean gain, real's over LegS's", relative("s4d real", "s4d legs", "peak", "mean"), 1),
            **about,
        ),
        Claim(
            text="A hybrid inherits the weakness",
            test=above("Answers changed, hybrid less Mamba", more_changed("hybrid", "mamba"), -0.2),
            **about,
        ),
    ]


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, names = Seeds(shop, cells), sorted(_models(shop))
    gains = {
        attack: [ratio(seeds(name, attack), seeds(name, "size")) for name in names] for attack in ("spectral", "plain")
    }
    rows = [
        [
            name,
            seeds.size(name),
            share(seeds(name, "right")),
            ", ".join(f"{each:.3g}" for found in seeds(name, "half life") for each in found) or "–",
            ratio(seeds(name, "peak"), seeds(name, "mean")),
            *(line[at] for line in gains.values()),
            share(seeds(name, "changed")),
        ]
        for at, name in enumerate(names)
    ]
    header = [
        "Model",
        "Size",
        "Accuracy",
        "Median half-life, by seed",
        "Peak over mean gain",
        "Amplification, spectral",
        "Plain",
    ]
    return Summary(
        title="Architectures",
        method=(
            "Each seed trains each model on the heartbeats of ECG200 (Olszewski). Gain is measured with noise in 24 "
            "bands; the peak band is then measured afresh. Amplification is at a 1% budget. The seeds share the 100 "
            "test beats."
        ),
        tables=[table("Table 1", [*header, "Answers changed by PGD at 10%"], rows)],
        chart=chart("Amplification at a 1% budget", "", "amplification", names, gains, log_y=True),
        claims=[] if shop.own_models else _claims(seeds),
    )
