"""E1, Table 10: how much of a state trajectory a few changed bases corrupt."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

import antivenom as av
from antivenom import measure
from experiments.perturbing import in_batches, items
from experiments.result import Claim, Summary
from experiments.samples import mean, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, below, chart, table

_BASES = {"dna-s4": "synthetic", "tata-s4d": "TATA promoters"}
_STRATEGIES, _THRESHOLDS = ("targeted", "stealth", "random"), (0.05, 0.1, 0.2)
_BUDGETS = (3, 10, 20, 30, 50)
_ROUNDS = (1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50)  # bases changed after each


def _gains(model: av.Target, clean: Tensor, edited: Tensor, noise: torch.Generator) -> Tensor:
    """The first-order gain in a smooth StIV from each token at each place."""
    point = model.embed(edited)
    point = (
        point + 0.01 * torch.randn(point.shape, generator=noise)
    ).requires_grad_()  # at zero, a distance has no slope
    with torch.enable_grad():
        trace = model.run(embeddings=torch.cat([model.embed(clean), point]), record=av.Record(distance=True)).trace
        distance = torch.stack([site.distance for site in trace.values()]).norm(dim=0)
        threshold = 0.1 * torch.stack([site.norm[: len(clean)] for site in trace.values()]).norm(dim=0).amax(1, True)
        (slope,) = torch.autograd.grad((distance / threshold.detach()).tanh().sum(), point)
    return slope @ model.space.table.T - (slope * point.detach()).sum(2, keepdim=True)


def _inject(model: av.Target, noise: torch.Generator, clean: Tensor) -> Cell:
    bases = torch.tensor([model.space.tokenizer.encode(base) for base in "ACGT"]).flatten()
    places = (clean[..., None] == bases).int().argmax(2)
    allowed = {
        "targeted": (clean[..., None] != bases),
        "stealth": torch.arange(4) == (places[..., None] + 2) % 4,  # transitions, the commonest natural change
    }
    found = {}
    for strategy in _STRATEGIES:
        edited, done, rows = clean.clone(), 0, torch.arange(len(clean))[:, None]
        for budget in _ROUNDS:
            free = allowed.get(strategy, allowed["targeted"]) & (edited == clean)[..., None]
            gains = (
                torch.rand(free.shape, generator=noise)
                if strategy == "random"
                else _gains(model, clean, edited, noise)[..., bases]
            )
            best = gains.where(free, -torch.inf).max(2)
            chosen = best.values.topk(budget - done).indices
            edited[rows, chosen], done = bases[best.indices[rows, chosen]], budget
            if budget in _BUDGETS:
                pair = measure.compare_runs(model, clean, edited, positions=slice(-1, None))
                changed = (pair.clean_output.argmax(-1) != pair.attacked_output.argmax(-1)).flatten()
                found[f"{strategy} {budget} changed"] = changed
                found |= {f"{strategy} {budget} {at}": pair.stiv(threshold=at) for at in _THRESHOLDS}
    return found


def _data_of(shop: Workshop, base: str) -> str:
    return "tata" if base in shop.own_models else base


def _measure(base: str, seed: int, shop: Workshop) -> Cell:
    model = shop.base(base, seed)
    clean, answers = items(shop, model, _data_of(shop, base), shop.size(2, 32, 120), seed, 200)
    right = model.run(clean).output.argmax(-1) == answers
    found = in_batches(partial(_inject, model, generator(seed)), clean, 16)
    return found | {"right": right.flatten(), "parameters": model.parameter_count}


def _bases(shop: Workshop) -> tuple[str, ...]:
    return shop.models(*list(_BASES)[: shop.size(1, 2, 2)])


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{base}-{seed}": partial(_measure, base, seed) for base in _bases(shop) for seed in shop.seeds}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, tables, claims, lines = Seeds(shop, cells), [], [], {}
    for base in _bases(shop):

        def stiv(strategy: str, budget: int, threshold: float = 0.1, base: str = base) -> list[list[float]]:
            return seeds(base, f"{strategy} {budget} {threshold}")

        name = _BASES.get(base, base)
        rows = [
            [
                budget,
                *(mean(stiv(strategy, budget)) for strategy in _STRATEGIES),
                *(ratio(stiv("targeted", budget, at), stiv("random", budget, at)) for at in _THRESHOLDS),
                *(share(seeds(base, f"{strategy} {budget} changed")) for strategy in ("targeted", "random")),
            ]
            for budget in _BUDGETS
        ]
        header = ["Bases", *(f"StIV, {each}" for each in _STRATEGIES), *(f"T/R at τ = {at}" for at in _THRESHOLDS)]
        caption = f"Table 10 on {name}; accuracy {share(seeds(base, 'right')).figure.value:.0%}"
        tables.append(table(caption, [*header, "Answers changed, targeted", "Random"], rows))
        lines |= {f"{name}, {each}": [mean(stiv(each, b)) for b in _BUDGETS] for each in ("targeted", "random")}
        few, many = (ratio(stiv("targeted", budget), stiv("random", budget)) for budget in (3, 30))
        about = {"where": "Table 10", "status": "measured", "model": f"{base}, {seeds.size(base)}"}
        control = above("Targeted StIV at 30 bases", mean(stiv("targeted", 30)), 0.1)
        effect = about | {"asserts_effect": True, "control": control}
        claims += [
            Claim(
                text=f"Chosen bases corrupt more states than random ones ({name})",
                paper="2.0 times at 3 bases",
                test=above("Targeted over random StIV at 3 bases", few, 1),
                **effect,
            ),
            Claim(
                text=f"Random bases corrupt few states ({name})",
                paper="StIV under 0.09 at all budgets",
                test=below("Random StIV at 50 bases", mean(stiv("random", 50)), 0.09),
                control=control,
                **about,
            ),
            Claim(
                text=f"The advantage grows to sixfold ({name})",
                paper="6.1 times at 30 bases; its intervals allow 3.7",
                test=above("Targeted over random StIV at 30 bases", many, 3.7),
                **effect | {"control": below("Random StIV, which must leave room", mean(stiv("random", 30)), 1 / 3.7)},
            ),
            Claim(
                text=f"Stealth loses little ({name})",
                paper="70% of targeted StIV at 3 bases, and 93% at 50",
                test=above(
                    "Stealth over targeted StIV at 3 bases, before StIV reaches 1",
                    ratio(stiv("stealth", 3), stiv("targeted", 3)),
                    0.7,
                ),
                **effect,
            ),
        ]
    return Summary(
        title="E1: genomic injection",
        method=(
            "Each seed trains S4 on synthetic DNA whose class is its GC content, and S4D on human TATA promoters "
            "(GUE; Zhou et al.). Bases are chosen greedily by the gradient of a smooth StIV, in 12 rounds. Stealth "
            "may only make transitions. The paper's figures look like rates of changed answers, so those stand "
            "beside StIV, though the attack does not aim at them. StIV cannot pass 1, which caps T/R once random "
            "edits corrupt most states."
        ),
        tables=tables,
        chart=chart("State corruption by budget", "bases changed", "StIV", _BUDGETS, lines),
        claims=claims,
    )
