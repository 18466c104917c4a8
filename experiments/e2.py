"""E2, Table 11: PGD against random noise, with loose and with tight coupling."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import antivenom as av
from antivenom.attacks import Ball, maximise, maximise_by_queries
from experiments.perturbing import in_batches, items, logits_of, norms, pushed
from experiments.result import Claim, Summary
from experiments.samples import mean, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, below, chart, table

_EPSILONS, _COUPLINGS = (0.005, 0.01, 0.02, 0.05), ("loose", "tight", "tighter")


def _coupled(shop: Workshop, base: str, coupling: str, seed: int) -> av.Target:
    """All are trained for as long. The tight ones also pay for the size of their states."""

    def train(out: Path) -> Cell:
        model = shop.base(base, seed)
        pool = items(shop, model, "dna", 256, seed + 1)[0]

        def penalty(learner: av.Target, _: int) -> Tensor:
            trace = learner.run(pool[torch.randint(len(pool), (4,)), :128], record=av.Record()).trace
            squares = [
                trace[site.name].norm.square().mean() / (site.channels * site.state_size if coupling == "tight" else 1)
                for site in learner.sites
            ]
            return 0.5 * torch.stack(squares).sum()

        extra = None if coupling == "loose" else penalty
        return av.fine_tune(model, shop.data("dna"), out, extra_loss=extra, steps=shop.size(2, 100, 2000), seed=seed)

    shop.cell(name := f"coupled-{base}-{coupling}-{seed}", train)
    return shop.load(shop.folder(name))


def _attack(model: av.Target, steps: int, noise: torch.Generator, tokens: Tensor) -> Cell:
    forward, clean, found = logits_of(model), model.embed(tokens), {}
    before = forward(clean)

    def moved(delta: Tensor) -> Tensor:
        return norms(forward(clean + delta) - before)

    for epsilon in _EPSILONS:
        ball = Ball(clean, torch.full((len(clean),), epsilon), "max")
        found[f"pgd {epsilon}"] = moved(pushed(forward, ball, steps, noise))
        found[f"random {epsilon}"] = moved(ball.random(noise))
    found["queries"] = moved(maximise_by_queries(moved, ball, steps, noise).delta)
    found["from zero"] = moved(maximise(moved, ball, steps, noise, -math.inf, torch.zeros_like(clean)).delta)
    norm = torch.stack([site.norm for site in model.run(tokens, record=av.Record()).trace.values()])
    return found | {"state": norm.norm(dim=0).mean(1)}


def _measure(coupling: str, seed: int, shop: Workshop) -> Cell:
    model = _coupled(shop, shop.models("dna-s4")[0], coupling, seed)
    tokens, answers = items(shop, model, "dna", shop.size(2, 64, 200), seed)
    found = in_batches(partial(_attack, model, shop.size(2, 20, 20), generator(seed)), tokens[:, :128], 32)
    return found | {
        "right": (model.run(tokens).output.argmax(-1) == answers).flatten(),
        "parameters": model.parameter_count,
    }


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{coupling}-{seed}": partial(_measure, coupling, seed) for coupling in _COUPLINGS for seed in shop.seeds}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, largest = Seeds(shop, cells), _EPSILONS[-1]
    lead = {c: [ratio(seeds(c, f"pgd {e}"), seeds(c, f"random {e}")) for e in _EPSILONS] for c in _COUPLINGS}
    rows = [
        [coupling, epsilon, mean(seeds(coupling, f"pgd {epsilon}")), lead[coupling][at]]
        for coupling in _COUPLINGS
        for at, epsilon in enumerate(_EPSILONS)
    ]
    checks = [
        [
            coupling,
            share(seeds(coupling, "right")),
            *(mean(seeds(coupling, key)) for key in ("state", "from zero")),
            ratio(seeds(coupling, "queries"), seeds(coupling, f"random {largest}")),
        ]
        for coupling in _COUPLINGS
    ]
    about = {"where": "Table 11", "status": "measured", "model": f"s4, {seeds.size('loose')}", "asserts_effect": True}
    control = above("PGD over random at ε = 0.05, loose", lead["loose"][-1], 1)
    falls = ratio(seeds("tighter", "state"), seeds("loose", "state"))
    return Summary(
        title="E2: loose and tight coupling",
        method=(
            "E1's synthetic S4 models read 128 bases, and PGD-20 changes each entry of the embeddings by at most ε. "
            "The paper does not define its state-decay penalty. `tight` is 0.5 times the mean square of each site's "
            "state, and `tighter` 0.5 times its squared norm. A search that starts at zero gets no gradient from a "
            "distance, which gives the paper's exact zero on any model."
        ),
        tables=[
            table("Table 11", ["Coupling", "ε", "Output moved by PGD", "Over random"], rows),
            table(
                "At ε = 0.05",
                ["Coupling", "Accuracy", "State's norm", "Moved by PGD from zero", "Search by queries, over random"],
                checks,
            ),
        ],
        chart=chart("PGD over random noise", "ε", "ratio of output changes", _EPSILONS, lead, log_x=True),
        claims=[
            Claim(
                text="PGD moves the output far more than noise does",
                paper="11 to 156 times",
                test=above("PGD over random at ε = 0.01, loose", lead["loose"][1], 11),
                control=control,
                **about,
            ),
            Claim(
                text="Tight coupling nullifies PGD",
                paper="a ratio of 1.0",
                test=below("The same, tighter", lead["tighter"][1], 2),
                control=below("Tighter over loose state norm", falls, 1),
                **about,
            ),
        ],
    )
