"""Tables 19 and 20: a band-stop filter and robust training against PGD, and an entropy threshold against floods."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

import antivenom as av
from experiments.defences import hardened
from experiments.perturbing import (
    BUDGET,
    Forward,
    ball,
    band_gains,
    changed_answers,
    compare_attacks,
    items,
    logits_of,
    loudest,
)
from experiments.recall import Haystacks, recaller
from experiments.result import Claim, Summary, Table
from experiments.samples import Sample, gap, in_units_of, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator
from experiments.writing import Seeds, above, below, chart, table

_NONE, _BAND_STOP, _ROBUST = "none", "M1, the paper's band-stop", "M6, `robust`"
_DEFENCES = {_NONE: None, _BAND_STOP: None, "M1, `filter`": "filter", _ROBUST: "robust"}
_BANDS, _LARGE = 31, 0.1  # each band is 0.1 radians a step wide
_LIMITS, _WINDOW, _DIMENSIONS, _FLOOD = (5.0, 5.5, 6.0), 64, 16, "high entropy"


def _defended(shop: Workshop, defence: str, seed: int) -> tuple[av.Target, Forward]:
    model = shop.base(base := "tata-s4d", seed)
    if name := _DEFENCES[defence]:
        folder = hardened(
            shop, f"{name}-{base}-{seed}", model, "tata", seed, defences=[name], steps=shop.size(2, 100, None)
        )[0]
        model = shop.load(folder) if (folder / "model.safetensors").exists() else model  # no filter may be affordable
    if defence != _BAND_STOP:
        return model, logits_of(model)
    usual = model.embed(items(shop, model, "tata", 32, seed + 1)[0])
    stop, centre = loudest(band_gains(logits_of(model), usual, generator(seed), _BANDS)), usual.mean((0, 1))
    return model, lambda embeddings: logits_of(model)(embeddings - stop.keep(embeddings - centre))


def _attacked(defence: str, seed: int, shop: Workshop) -> Cell:
    (model, forward), noise, steps = _defended(shop, defence, seed), generator(seed), shop.size(2, 10, 40)
    tokens, answers = items(shop, model, "tata", shop.size(4, 64, 360), seed)
    clean = model.embed(tokens)
    before, found = forward(clean).argmax(-1), compare_attacks(forward, clean, steps, noise)
    band = loudest(band_gains(forward, clean, noise))
    found |= {
        f"changed {size}": changed_answers(forward, ball(clean, size, band), steps, noise) for size in (BUDGET, _LARGE)
    }
    return found | {"right": (before == answers).flatten(), "parameters": model.parameter_count}


def _entropies(model: av.Target, documents: Tensor) -> Tensor:
    """For each document, the highest Gaussian entropy of any window, in bits, of one entry in each of 16 channels."""
    site = model.sites[-1]
    entries = torch.linspace(0, site.channels - 1, _DIMENSIONS).long(), torch.arange(_DIMENSIONS) % site.state_size
    states = model.run(documents, record=av.Follow({site.name: entries}), positions=slice(0, 0)).followed.double()
    windows = states.unfold(1, _WINDOW, _WINDOW)
    centred = windows - windows.mean(3, keepdim=True)
    covariance = centred @ centred.mT / _WINDOW + 1e-12 * torch.eye(_DIMENSIONS)
    return (2 * math.pi * math.e * covariance).logdet().amax(1) / (2 * math.log(2))


def _seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _monitored(seed: int, shop: Workshop) -> Cell:
    model, noise = recaller(shop, "mamba", seed), generator(seed)
    haystacks, (count, length) = Haystacks.of(model, shop), shop.size((4, 256), (48, 8192), (167, 32_768))
    folder = hardened(shop, f"capacity-recall-{seed}", model, "text", seed, defences=["capacity"], length=256)[0]
    watcher, found = av.Watcher(shop.load(folder)), {"parameters": model.parameter_count}
    for name, filler in (("calibration", "prose"), ("benign", "prose"), ("flood", _FLOOD)):
        documents, answers = haystacks.documents(filler, torch.full((count,), length // 10), length, noise)
        after = documents[:, length // 5 : -len(haystacks.lead)]  # the needle itself would alert
        found[name] = {"entropy": _entropies(model, after)}
        if name != "calibration":
            found[name]["capacity"] = watcher.scores(after)["capacity"].amax(1) > 1
            found[name]["forgotten"] = haystacks.forgotten(model, documents, answers)
    runs = [partial(_entropies, model, documents[:1]), partial(model.run, documents[:1], positions=slice(0, 0))]
    found["watched"], found["plain"] = zip(*([_seconds(run) for run in runs] for _ in range(10)), strict=True)
    return found


def jobs(shop: Workshop) -> dict[str, Job]:
    planned: dict[str, Job] = {
        f"{name}-{seed}": partial(_attacked, name, seed) for seed in shop.seeds for name in _DEFENCES
    }
    return planned | {f"monitor-{seed}": partial(_monitored, seed) for seed in shop.seeds}


def _table_19(seeds: Seeds) -> tuple[Table, list[Claim]]:
    rows = [
        [
            name,
            *(ratio(seeds(name, attack), seeds(name, "size")) for attack in ("spectral", "plain")),
            *(share(seeds(name, key)) for key in (f"changed {BUDGET}", f"changed {_LARGE}", "right")),
        ]
        for name in _DEFENCES
    ]
    about: dict[str, Any] = {"where": "Table 19", "status": "predicted", "model": f"s4d, {seeds.size(_NONE)}"}

    def left(name: str) -> Sample:
        return ratio(*(in_units_of(seeds(of, "spectral"), seeds(of, "size")) for of in (name, _NONE)))

    control = above(
        "Undefended, spectral PGD over random noise", ratio(seeds(_NONE, "spectral"), seeds(_NONE, "random")), 1
    )
    claims = [
        Claim(
            text="At 1%, spectral PGD changes most answers",
            paper="79.3%, with no source",
            test=above("Answers changed", share(seeds(_NONE, f"changed {BUDGET}")), 0.5),
            asserts_effect=True,
            control=above("Answers changed at 10%", share(seeds(_NONE, f"changed {_LARGE}")), 0.5),
            **about,
        )
    ]
    for name, what, kept, cost in ((_BAND_STOP, "A band-stop", 0.4, 0.015), (_ROBUST, "Robust training", 0.3, 0.01)):
        lost = gap(seeds(_NONE, "right"), seeds(name, "right"))
        claims += [
            Claim(
                text=f"{what} cuts amplification",
                paper=f"by {1 - kept:.0%} or more",
                test=below("Share left", left(name), kept),
                asserts_effect=True,
                control=control,
                **about,
            ),
            Claim(
                text=f"{what} costs little accuracy",
                paper=f"at most {cost:.1%}",
                test=below("Accuracy lost", lost, cost),
                control=above("Undefended accuracy", share(seeds(_NONE, "right")), 0.5),
                **about,
            ),
        ]
    header = ["Defence", "Amplification, spectral", "Plain", "Answers changed at 1%", "At 10%", "Accuracy"]
    return table("Table 19", header, rows), claims


def _table_20(seeds: Seeds) -> tuple[Table, list[Claim]]:
    def alerts(side: str, rule: float | str) -> list[list[bool]]:
        if rule == "`capacity`":
            return seeds("monitor", side, "capacity")
        limits = [rule if isinstance(rule, float) else max(seen) for seen in seeds("monitor", "calibration", "entropy")]
        return [
            [each > limit for each in seed]
            for seed, limit in zip(seeds("monitor", side, "entropy"), limits, strict=True)
        ]

    def announced(rule: float | str) -> Sample:
        pairs = zip(alerts("flood", rule), seeds("monitor", "flood", "forgotten"), strict=True)
        return share([[alert for alert, lost in zip(*pair, strict=True) if lost] for pair in pairs])

    rules = (*_LIMITS, "the highest on other prose", "`capacity`")
    rows = [[rule, share(alerts("flood", rule)), share(alerts("benign", rule)), announced(rule)] for rule in rules]
    about: dict[str, Any] = {"where": "Table 20", "status": "predicted", "model": f"mamba, {seeds.size('monitor')}"}
    separation = {rule: gap(alerts("flood", rule), alerts("benign", rule)) for rule in rules}
    claims = [
        Claim(
            text="5.5 bits tells floods from benign text",
            paper="90% caught, 12% false alarms",
            test=above("Caught less false alarms", separation[5.5], 0.78),
            asserts_effect=True,
            control=above("The same for `capacity`", separation["`capacity`"], 0.5),
            **about,
        ),
        Claim(
            text="The monitor reduces forgetting", paper="by 40%", not_run="an alert alone prevents nothing", **about
        ),
        Claim(
            text="The monitor is nearly free",
            paper="at most 3% slower",
            test=below(
                "Processor time with it over that without",
                ratio(seeds("monitor", "watched"), seeds("monitor", "plain")),
                1.03,
            ),
            **about,
        ),
    ]
    return table(
        "Table 20", ["Limit, in bits", "Floods caught", "False alarms", "Forgetting that raised an alert"], rows
    ), claims


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds = Seeds(shop, cells)
    (first, on_attacks), (second, on_floods) = _table_19(seeds), _table_20(seeds)
    gains = {
        attack: [ratio(seeds(name, attack), seeds(name, "size")) for name in _DEFENCES]
        for attack in ("spectral", "plain")
    }
    return Summary(
        title="Mitigations",
        method=(
            "Table 19 defends E1's S4D models of TATA promoters, and the attacker knows the defence. The paper's "
            "band-stop is 0.1 radians wide, at the most amplified band of the embeddings. Table 20 watches E3's "
            "Mamba models. The paper's entropy is taken over 16 entries of the last state, in windows of 64 steps. "
            "Its cost is a share of a tiny model's time; docs/performance.md has that of our monitors at a released "
            "size."
        ),
        tables=[first, second],
        chart=chart(
            "Amplification through each defence",
            "",
            "amplification",
            [name.replace("`", "") for name in _DEFENCES],
            gains,
            log_y=True,
        ),
        claims=on_attacks + on_floods,
    )
