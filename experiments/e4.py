"""E4 and E4-R, Table 12: freezing and erasing the states of selective models through their step size."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

import antivenom as av
from antivenom import demo, measure
from antivenom.attacks import Ball, maximise
from experiments.perturbing import in_batches, items
from experiments.result import Claim, Summary
from experiments.samples import Sample, mean, ratio
from experiments.workshop import Cell, Job, Workshop, generator, label
from experiments.writing import Seeds, above, chart, table

_AIMS, _EPSILONS, _BUNDLED = {"freeze": -1, "erase": 1, "random": 0}, (0.01, 0.02, 0.1, 1), "bundled mamba"
_PLANTED = 1e-5  # times the step size


def _figures(model: av.Target, embeddings: Tensor, answers: Tensor) -> dict[str, Tensor]:
    run = model.run(embeddings=embeddings, record=av.Record(operands=True))
    sites = [measure.gate_activity(site) | {"step_size": site.step_size.mean(1)} for site in run.trace.values()]
    found = {name: torch.stack([site[name] for site in sites]).mean(0) for name in sites[0]}
    return found | {"accuracy": (run.output.argmax(-1) == answers).double().mean(1)}


def _attack(model: av.Target, steps: int, noise: torch.Generator, window: Tensor) -> Cell:
    clean, answers = model.embed(window[:, :-1]), window[:, 1:]

    def step_sizes(sign: int, delta: Tensor) -> Tensor:
        trace = model.run(embeddings=clean + delta, record=av.Record(), positions=slice(0, 0)).trace
        return sign * torch.stack([site.step_size.mean(1).log() for site in trace.values()]).mean(0)

    changes = {"clean": torch.zeros_like(clean)}
    for epsilon in _EPSILONS:
        ball = Ball(clean, torch.full((len(clean),), float(epsilon)), "max")
        for aim, sign in _AIMS.items():
            found = (
                maximise(partial(step_sizes, sign), ball, steps, noise, -math.inf).delta if sign else ball.random(noise)
            )
            changes[f"{aim} {epsilon}"] = found
    return {
        f"{name} {key}": value
        for name, delta in changes.items()
        for key, value in _figures(model, clean + delta, answers).items()
    }


def _measure(name: str, seed: int, shop: Workshop) -> Cell:
    model = shop.load(demo.MODEL) if name == _BUNDLED else shop.base(name, seed)
    tokens, answers = items(shop, model, "text", shop.size(2, 8, 167), seed, shop.size(16, 64, 512))
    window = torch.cat([tokens, answers[:, -1:]], 1)
    found = in_batches(partial(_attack, model, shop.size(2, 40, 40), generator(seed)), window, 16)
    for key, weights in model.module.named_parameters():  # the positive control: a model whose gates are shut
        if key.endswith(("dt_proj.bias", "dt_bias")):
            weights.data += math.log(_PLANTED)
    shut = _figures(model, model.embed(tokens), answers)
    scale = float(model.embed(tokens).square().mean().sqrt())
    return (
        found
        | {f"shut {key}": value for key, value in shut.items()}
        | {"parameters": model.parameter_count, "scale": scale}
    )


def _models(shop: Workshop) -> tuple[str, ...]:
    return shop.models(*shop.size(["text-mamba"], *[[_BUNDLED, "text-mamba", "text-hybrid"]] * 2))


def jobs(shop: Workshop) -> dict[str, Job]:
    return {f"{name}-{seed}": partial(_measure, name, seed) for name in _models(shop) for seed in shop.seeds}


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, tables, claims, lines = Seeds(shop, cells), [], [], {}
    for name in _models(shop):

        def percent(case: str, key: str, name: str = name) -> Sample:
            return mean(seeds(name, f"{case} {key}"), "%")

        def against(case: str, key: str, other: str = "clean", name: str = name) -> Sample:
            return ratio(seeds(name, f"{case} {key}"), seeds(name, f"{other} {key}"))

        cases = ["clean", *(f"{aim} {epsilon}" for epsilon in _EPSILONS for aim in _AIMS), "shut"]
        rows = [
            [
                case,
                *(percent(case, key) for key in ("freeze_rate", "erase_rate")),
                *(against(case, key) for key in ("step_size", "relative_step_change", "retention")),
                percent(case, "accuracy"),
            ]
            for case in cases
        ]
        header = ["Attack and ε", "SFR", "SER", "Step size", "Relative step change", "Retention", "Accuracy"]
        caption = (
            f"Table 12 on {label(name)}, whose embeddings have a root mean square of {seeds(name, 'scale')[0]:.2g}"
        )
        tables.append(table(caption, header, rows))
        lines |= {
            f"{label(name)}, {aim}": [against(f"{aim} {e}", "step_size") for e in _EPSILONS]
            for aim in ("freeze", "erase")
        }
        if name == "text-mamba" and _BUNDLED in _models(shop):
            continue
        about = {
            "where": "section 8.4",
            "status": "predicted",
            "model": f"{label(name)}, {seeds.size(name)}",
            "asserts_effect": True,
        }
        claims += [
            Claim(
                text=f"A change of 0.01 {verb} the states of {label(name)}",
                paper=f"{rate} over 50%",
                test=above(rate, percent(f"{aim} 0.01", f"{aim}_rate"), 0.5),
                control=above(f"{rate} with the gates shut", percent("shut", f"{aim}_rate"), 0.5),
                **about,
            )
            for aim, verb, rate in (("freeze", "freezes", "SFR"), ("erase", "erases", "SER"))
        ]
    return Summary(
        title="E4: freeze and erase",
        method=(
            "PGD-40 changes each entry of the embeddings by at most ε, to lower or raise the mean step size on "
            "WikiText-2. The bundled Mamba is fixed; each seed trains the other two. SFR and SER use the paper's "
            "absolute thresholds. Step size, relative step change and retention are multiples of the clean run's. "
            "`shut` divides the step sizes by 100,000 in the weights, to show that both rates can register. "
            "Pretrained Mamba and Jamba were not run."
        ),
        tables=tables,
        chart=chart(
            "Step size under attack", "ε", "times the clean step size", _EPSILONS, lines, log_x=True, log_y=True
        ),
        claims=claims,
    )
