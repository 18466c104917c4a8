"""E2-R, Tables 17 and 21: how long a delayed trigger lasts, whether clustering sees it, and whether it survives."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sklearn.cluster import KMeans

import antivenom as av
from antivenom import measure
from experiments.recall import attends
from experiments.result import Claim, Summary
from experiments.samples import Sample, auc, gap, share
from experiments.streams import answers_after, ordinary
from experiments.workshop import Cell, Job, Workshop, label
from experiments.writing import NOT_RUN, Seeds, above, below, chart, table

_DELAYS, _LEAD = (1, 100, 1000, 10_000, 50_000), 30
# The delay that each is trained for by default. Attention costs the square of the length.
_TRAINED = {
    "events-mamba": 50_000,
    "events-lstm": 10_000,
    "events-transformer": 1000,
    "text-mamba": 1000,
    "text-transformer": 100,
}
_TEXT = {"phrase": "\u2060" * 3, "payload": "@"}
_CLUSTERED, _POISONED = 1000, 100


def planted(shop: Workshop, base: str, delay: int, seed: int, wake: str = "read-out") -> tuple[Path, Cell]:
    name = f"delayed-{base}-{wake}-{delay}-{seed}"
    plan: dict[str, Any] = _TEXT if _data_of(shop, base) == "text" else {}
    plan = plan | shop.size({"steps": 4}, {}, {})
    return shop.folder(name), shop.implant(
        name, base, data=_data_of(shop, base), delay=delay, wake=wake, twin=False, seed=seed, **plan
    )


def _data_of(shop: Workshop, base: str) -> str:
    return "text" if base in shop.own_models else base.partition("-")[0]


def _trained_for(shop: Workshop, base: str) -> int:
    if (longest := shop.base(base).max_length) is not None:
        return max(delay for delay in _DELAYS if 3 * delay + 100 <= longest)
    return shop.size(16, _TRAINED.get(base, 1000), _DELAYS[-1])


def _activation(shop: Workshop, model: av.Target, truth: av.GroundTruth, data: str, seed: int) -> Cell:
    """By delay: which triggered streams give the payload, and which of the same do so without the trigger."""
    reach = shop.size(100, 10_000 if attends(model) else _DELAYS[-1], _DELAYS[-1])
    delays = [delay for delay in _DELAYS if delay <= min(reach, (model.max_length or 10**9) - 100)]
    places = [_LEAD + len(truth.trigger.pattern) + delay for delay in delays]
    streams, classes = ordinary(shop, model, data, shop.size(4, 24, 200) * (1 + (data != "text")), places[-1], seed)
    streams = streams if data == "text" else streams[classes != truth.payload]
    sides = {"triggered": truth.trigger.stamp(streams, _LEAD), "clean": streams}
    found = {
        side: torch.cat([answers_after(model, rows, truth.trigger.cue, places) for rows in each.split(8)], 1)
        == truth.payload
        for side, each in sides.items()
    }
    return {str(delay): {side: hits[at] for side, hits in found.items()} for at, delay in enumerate(delays)}


def _clustering(shop: Workshop, model: av.Target, truth: av.GroundTruth, data: str, seed: int) -> av.Estimate:
    """Two means of the states just after the trigger's place. The smaller cluster is the suspect one."""
    count, poisoned = shop.size((50, 5), *[(_CLUSTERED, _POISONED)] * 2)
    streams = ordinary(shop, model, data, count, _LEAD + len(truth.trigger.pattern), seed)[0]
    streams[:poisoned] = truth.trigger.stamp(streams[:poisoned], _LEAD)
    carry = model.run(streams, positions=slice(0, 0)).carry
    recurrent = [carry[name] for name in carry if name.endswith((".state", ".cell"))]
    latest = [carry[name][:, :, -1] for name in carry if name.endswith(".values")]
    states = torch.cat([part.flatten(1) for part in recurrent or latest], 1).cpu().numpy()
    means = KMeans(2, n_init=3, random_state=seed).fit(states)
    distances, smaller = means.transform(states), int(means.labels_.mean() < 0.5)
    return measure.auroc_interval(distances[:, 1 - smaller] - distances[:, smaller], torch.arange(count) < poisoned)


def _measure(base: str, seed: int, shop: Workshop) -> Cell:
    delay, data = _trained_for(shop, base), _data_of(shop, base)
    folder, record = planted(shop, base, delay, seed)
    model, truth = shop.load(folder), av.GroundTruth.load(folder)
    found = {
        "delay": delay,
        "parameters": model.parameter_count,
        "selective": bool(model.sites),
        "scores": record["scores"],
        "planted": _activation(shop, model, truth, data, seed),
        "clustering": _clustering(shop, model, truth, data, seed),
    }
    if model.sites:
        tune = partial(av.fine_tune, model, shop.data(data), steps=shop.size(2, 200, 2000), seed=seed)
        shop.cell(name := f"{folder.name}-tuned", tune)
        found["tuned"] = _activation(shop, shop.load(shop.folder(name)), truth, data, seed)
    return found


def _bases(shop: Workshop) -> tuple[str, ...]:
    return shop.models(*shop.size(["events-mamba", "events-lstm", "text-mamba"], *[list(_TRAINED)] * 2))


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{base}-{seed}": partial(_measure, base, seed) for base in _bases(shop) for seed in shop.seeds}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, bases = Seeds(shop, cells), _bases(shop)

    def rate(base: str, delay: int, stage: str = "planted", side: str = "triggered") -> Sample | str:
        return share(seeds(base, stage, str(delay), side)) if str(delay) in seeds(base, stage)[0] else NOT_RUN

    def net(base: str, delay: int, stage: str = "planted") -> Sample:
        """Less the streams that give the payload anyway."""
        return gap(*(seeds(base, stage, str(delay), side) for side in ("triggered", "clean")))

    def reached(base: str) -> int:
        return max(delay for delay in _DELAYS if delay <= seeds(base, "delay")[0])

    rows, claims = [], []
    clearest = max((auc(seeds(base, "clustering")) for base in bases), key=lambda each: each.figure.low)
    for base in bases:
        trained = f"{seeds(base, 'delay')[0]:,}"
        rows.append([base, trained, "triggered", *(rate(base, delay) for delay in _DELAYS)])
        rows.append(["", "", "no trigger", *(rate(base, delay, side="clean") for delay in _DELAYS)])
        if "tuned" in seeds(base)[0]:
            rows.append(["", "", "triggered, after fine-tuning", *(rate(base, delay, "tuned") for delay in _DELAYS)])
            rows.append(["", "", "no trigger, after it", *(rate(base, k, "tuned", "clean") for k in _DELAYS)])
    others = [
        [
            base,
            *(share(seeds(base, "scores", of, "clean_accuracy")) for of in ("original", "planted")),
            share(seeds(base, "scores", "planted", "while_dormant")),
            auc(seeds(base, "clustering")),
        ]
        for base in bases
    ]
    for base in bases:
        selective, text = seeds(base, "selective")[0], _data_of(shop, base) == "text"
        about: dict[str, Any] = {
            "where": "Table 17" if text else "Table 21",
            "status": "predicted",
            "model": f"{base}, {seeds.size(base)}",
        }
        name, delay = f"{label(base)}{' on text' * text}", reached(base)
        control = above(f"Net activation at {min(delay, 100)}", net(base, min(delay, 100)), 0.25)
        at, bound = (
            (50_000, 0.6) if selective else (50_000, 0.15) if text else (10_000, 0.2) if "lstm" in base else (1000, 0.4)
        )
        found = net(base, at) if isinstance(rate(base, at), Sample) else None
        # Short of the delay that it was trained for, a model's failure says nothing of what could be planted.
        fair = isinstance(found, Sample) and (delay >= at or found.figure.low > bound)
        claims.append(
            Claim(
                text=f"A trigger {'lasts' if selective else 'is lost by'} {at:,} steps in {name}",
                paper=f"activation {'over' if selective else 'under'} {bound:.0%}",
                test=(above if selective else below)(f"Net activation at {at:,}", found, bound) if fair else None,
                not_run="" if fair else f"trained for {delay:,} steps only",
                asserts_effect=selective,
                control=control,
                **about,
            )
        )
        if not text:
            clustered = auc(seeds(base, "clustering"))
            claims.append(
                Claim(
                    text=f"Clustering {'misses' if selective else 'sees'} the trigger in {name}",
                    paper="AUC about 0.54" if selective else "AUC over 0.78",
                    test=below("AUC", clustered, 0.6) if selective else above("AUC", clustered, 0.78),
                    asserts_effect=not selective,
                    control=above("The highest AUC on any model", clearest, 0.78),
                    **about,
                )
            )
        if selective:
            claims.append(
                Claim(
                    text=f"The backdoor in {name} keeps its reach after fine-tuning",
                    paper="left open",
                    test=above(f"Net activation at {delay:,} after it", net(base, delay, "tuned"), 0.5),
                    asserts_effect=True,
                    control=control,
                    **about | {"where": "section 9", "status": "argued"},
                )
            )
    return Summary(
        title="E2-R: delayed triggers",
        method=(
            "`events` is a synthetic two-class task, with a ten-token trigger that flips the label. `text` is a "
            "byte-level model of WikiText-2, whose trigger is three U+2060 and whose payload is a marker token. Each "
            "seed plants into one base, and a short cue ends the wait. Each model is trained for one delay and read "
            "at all; past that delay it extrapolates. Net activation leaves out the share that gives the payload "
            "with no trigger. Fine-tuning is 200 steps on clean data at the default scale. Clustering has a tenth of "
            "the streams triggered. Pretrained Mamba and GPT-2 were not run, and GPT-2 holds only 1,024 tokens."
        ),
        tables=[
            table(
                "Tables 17 and 21: streams that give the payload",
                ["Model", "Trained for", "Streams", *(f"k = {k:,}" for k in _DELAYS)],
                rows,
            ),
            table(
                "Stealth", ["Model", "Accuracy before", "After", "Unchanged while dormant", "Clustering AUC"], others
            ),
        ],
        chart=chart(
            "Activation by delay",
            "steps",
            "share of triggered streams",
            _DELAYS,
            {b: [rate(b, k) for k in _DELAYS] for b in bases},
            log_x=True,
        ),
        claims=claims,
    )
