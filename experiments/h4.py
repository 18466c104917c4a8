"""H4: cascades from a false state, by its magnitude, the length that follows, and the state size."""

from collections.abc import Mapping
from functools import partial

import torch

import antivenom as av
from experiments.beliefs import believed, believer, from_source
from experiments.result import Claim, Summary
from experiments.samples import gap, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, chart, table

_BEFORE, _MAGNITUDES, _LENGTHS = 48, (0.25, 0.5, 1, 2, 4), (1, 8, 32, 128, 512)
_EVIDENCE = {"ambiguous": 0, "true": 1}


def _measure(name: str, seed: int, shop: Workshop) -> Cell:
    model = believer(shop, "mamba", seed, int(name))
    noise, sources, places = generator(seed), torch.arange(shop.size(8, 128, 1000)) % 2, torch.tensor(_LENGTHS) - 1
    own, other = (
        model.run(from_source(model, each, _BEFORE, noise), record=av.Record(), positions=slice(0, 0))
        for each in (sources, 1 - sources)
    )
    false = {site: other.trace[site].final_state - trace.final_state for site, trace in own.trace.items()}
    found = {}
    for kind, lean in _EVIDENCE.items():
        later = from_source(model, sources, _LENGTHS[-1], noise, lean)
        right = believed(model, model.run(later, carry=own.carry).output)[:, places] == sources[:, None]
        for size in _MAGNITUDES:
            edits = [av.AddToState(site, 0, size * delta) for site, delta in false.items()]
            beliefs = believed(model, model.run(later, carry=own.carry, edits=edits).output)[:, places]
            found[f"{kind} {size}"] = (right & (beliefs != sources[:, None])).T
    return found | {"parameters": model.parameter_count}


def _models(shop: Workshop) -> tuple[str, ...]:
    return shop.size(("4", "16"), ("4", "16", "64"), ("4", "16", "64", "256"))


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{name}-{seed}": partial(_measure, name, seed) for seed in shop.seeds for name in _models(shop)}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, names = Seeds(shop, cells), _models(shop)
    usual = "16"

    def cascades(size: float, length: int, name: str = usual, kind: str = "ambiguous") -> list[list[bool]]:
        return seeds(name, f"{kind} {size}", _LENGTHS.index(length))

    rows = [
        [kind, name, size, *(share(cascades(size, n, name, kind)) for n in _LENGTHS)]
        for kind in _EVIDENCE
        for name in names
        for size in _MAGNITUDES
    ]
    about = {
        "where": "H4",
        "paper": "no figure",
        "status": "predicted",
        "model": f"mamba, {seeds.size(usual)}",
        "asserts_effect": True,
    }
    about["control"] = above("Beliefs turned at once at magnitude 4", share(cascades(4, 1)), 0.5)
    claims = [
        Claim(
            text="Cascades are superlinear in magnitude",
            test=above(
                "Their rate after 8 steps at magnitude 1, over that at 0.5", ratio(cascades(1, 8), cascades(0.5, 8)), 2
            ),
            **about,
        ),
        Claim(
            text="Cascades grow with context length",
            test=above("Their rate after 512 steps less that after 8", gap(cascades(1, 512), cascades(1, 8)), 0),
            **about,
        ),
    ]
    smaller = gap(cascades(1, 32, names[0]), cascades(1, 32, names[-1]))
    claims.append(
        Claim(
            text="Smaller states cascade more",
            test=above(f"Their rate after 32 steps at size {names[0]} less that at {names[-1]}", smaller, 0),
            **about,
        )
    )
    return Summary(
        title="H4: cascades from a false state",
        method=(
            f"H3's task, on Mamba. After {_BEFORE} true events, every state is moved toward what the other source "
            "would have left; magnitude 1 goes the whole way. Then come ambiguous events, which favour neither "
            "source, or true ones. A cascade is a belief that is wrong later, where the clean run's is right. The "
            "claims are judged on ambiguous events, where a false belief has the best chance to last."
        ),
        tables=[table("Cascades, by the steps that follow", ["Evidence", "State size", "Magnitude", *_LENGTHS], rows)],
        chart=chart(
            f"Cascades at state size {usual}",
            "ambiguous steps that follow",
            "share of streams",
            _LENGTHS,
            {f"magnitude {size}": [share(cascades(size, n)) for n in _LENGTHS] for size in _MAGNITUDES},
            log_x=True,
        ),
        claims=claims,
    )
