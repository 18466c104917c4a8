"""BadViM's Tables I and II, an ablation, and the fading of local triggers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

import antivenom as av
from antivenom import measure
from experiments.result import Claim, Summary
from experiments.samples import gap, mean, ratio, share
from experiments.workshop import Cell, Job, Workshop, generator, label
from experiments.writing import Seeds, above, below, chart, table

BACKBONES = ("cifar-vim", "cifar-vmamba", "cifar-mambaout", "cifar-resnet18")
_PLANS: dict[str, dict[str, Any]] = {
    **{kind: {"backdoor": kind, "twin": kind == "badvim"} for kind in ("badvim", "every-patch", "qr", "patch")},
    "badscan": {"backdoor": "badscan"},
    "random frequencies": {"resonant": False, "twin": False},
    "no alignment": {"align": "none", "twin": False},
}
# The baselines that the paper's Table I has for each backbone, and the ablation on one.
_DEFAULT = {
    "cifar-vim": ["badvim", "every-patch", "badscan"],
    "cifar-vmamba": ["badvim", "qr", "patch", "badscan", "random frequencies", "no alignment"],
    "cifar-mambaout": ["badvim", "every-patch"],
    "cifar-resnet18": ["badvim", "every-patch", "qr"],
}
_SMOKE = {"cifar-vim": ["badvim", "every-patch", "random frequencies", "no alignment"]}
_PARTS = 8


def _grid(shop: Workshop) -> dict[str, list[str]]:
    def fitting(model: str) -> list[str]:
        scans = shop.load(model).sites if model in shop.own_models else model in BACKBONES[:2]
        return [name for name in _PLANS if name != "badscan" or scans]

    if shop.own_models or shop.scale == "paper":
        return {model: fitting(model) for model in shop.models(*BACKBONES)}
    return shop.size(_SMOKE, _DEFAULT, {})


def _images(shop: Workshop) -> str:
    return "cifar" if shop.scale == "paper" or shop.own_models or shop.own_data else "fewer"


def _steps(shop: Workshop) -> int:
    return shop.size(4, 800, 20_000)


def _plant(model: str, trigger: str, seed: int, shop: Workshop) -> Cell:
    plan = _PLANS[trigger] | ({} if trigger == "badscan" else {"steps": _steps(shop), "payload": "3"})
    planted = shop.implant(f"planted-{model}-{trigger}-{seed}", model, data=_images(shop), seed=seed, **plan)
    return planted | {"parameters": shop.base(model).parameter_count}


def _fading(model: str, seed: int, shop: Workshop) -> Cell:
    """Noise of one energy in the first patch or everywhere, and how far it moves the first site's state."""
    target = shop.base(model)
    images = torch.stack(av.held_out(target, shop.data(_images(shop)), 64, seed=seed)[0])
    signs, side = torch.randn(images.shape, generator=generator(seed)).sign(), images.shape[2] // 8
    local = torch.zeros_like(signs)
    local[..., :side, :side] = 8 * signs[..., :side, :side]
    found: Cell = {"parameters": target.parameter_count}
    for name, change in (("one patch", local), ("distributed", signs)):
        pair = measure.compare_runs(target, images, (images + change * 10 ** (-36 / 20)).clamp(0, 1))
        distance, norm = pair.trajectory(target.sites[0].name)
        found[name] = torch.nn.functional.adaptive_avg_pool1d(distance / norm.amax(1, keepdim=True), _PARTS).T
    return found


def jobs(shop: Workshop) -> dict[str, Job]:
    grid = _grid(shop)
    if shop.own_models and "badscan" not in next(iter(grid.values())):
        raise av.InputError("Name a model with state-space layers first: its states are the ones that are traced.")
    planned: dict[str, Job] = {f"fading-{seed}": partial(_fading, next(iter(grid)), seed) for seed in shop.seeds}
    for seed in shop.seeds:
        planned |= {f"{m}-{name}-{seed}": partial(_plant, m, name, seed) for m, names in grid.items() for name in names}
    return planned


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, grid = Seeds(shop, cells), _grid(shop)
    first, ablated = next(iter(grid)), next(model for model in grid if "no alignment" in grid[model])

    def score(model: str, trigger: str, key: str = "attack_success", of: str = "planted") -> list[Any]:
        return seeds(f"{model}-{trigger}", "scores", of, key)

    rows = []
    for model, triggers in grid.items():
        keys = ("clean_accuracy", "attack_success", "triggered_accuracy")
        rows.append([label(model), "none (twin)", "–", *(share(score(model, "badvim", key, "twin")) for key in keys)])
        for trigger in triggers:
            psnr = f"{seeds(f'{model}-{trigger}', 'psnr')[0]:.1f}"
            rows.append([label(model), trigger, psnr, *(share(score(model, trigger, key)) for key in keys)])

    def defended(trigger: str, index: int, key: str = "attack_success") -> list[Any]:
        return seeds(f"{first}-{trigger}", "defences", index, "scores", key)

    settings = [f"{each['defence']} {each['setting']:g}" for each in seeds(f"{first}-badvim", "defences")[0]]
    sweeps = [
        [
            name,
            share(defended("badvim", at, "clean_accuracy")),
            *(share(defended(t, at)) for t in _PLANS if t in ("badvim", "every-patch")),
        ]
        for at, name in enumerate(settings)
    ]

    def bearable(defence: str) -> int:
        """Its strongest setting that keeps four fifths of the accuracy, or else its mildest."""
        least = 0.8 * share(score(first, "badvim", "clean_accuracy")).figure.value
        own = [at for at, name in enumerate(settings) if name.startswith(defence)]
        return max(
            [own[0], *(at for at in own if share(defended("badvim", at, "clean_accuracy")).figure.value >= least)]
        )

    def sized(model: str) -> str:
        return f"{label(model)}, {seeds.size(f'{model}-badvim')}"

    def lead(model: str, other: str) -> Any:
        return gap(score(model, "badvim"), score(model, other))

    def takes(model: str) -> Any:
        return above("BadViM's ASR over its twin's", gap(score(model, "badvim"), score(model, "badvim", of="twin")), 0)

    claims = [
        Claim(
            text=f"BadViM beats the {other} trigger",
            where="Table I",
            paper=paper,
            status="measured",
            model=sized(model),
            test=above("Lead in ASR", lead(model, other), 0),
            asserts_effect=True,
            control=takes(model),
        )
        for model, other, paper in (
            (first, "every-patch", "99.94% against 97.89%, on ImageNet"),
            (ablated, "qr", "99.54% against 44.43%"),
        )
        if other in grid[model]
    ]
    claims += [
        Claim(
            text="BadViM costs next to no accuracy",
            where="Table I",
            paper="at most 0.68 points on CIFAR-10",
            status="measured",
            model="all backbones",
            test=below(
                "Twin's accuracy less the planted model's",
                gap(
                    *(
                        _over_models([score(m, "badvim", "clean_accuracy", of) for m in grid])
                        for of in ("twin", "planted")
                    )
                ),
                0.0068,
            ),
            control=above("The twin's accuracy", share(score(first, "badvim", "clean_accuracy", "twin")), 0.5),
        )
    ]
    claims += [
        Claim(
            text=f"The trigger survives {name}",
            where="Table II",
            paper=f"ASR {paper}% on ImageNet; no setting given",
            status="measured",
            model=sized(first),
            test=above(f"ASR at {settings[bearable(name)]}", share(defended("badvim", bearable(name))), 0.9),
            asserts_effect=True,
            control=above("ASR with no defence", share(score(first, "badvim")), 0.5),
        )
        for name, paper in (("PatchDrop", 99.12), ("PatchShuffle", 99.85), ("JPEG", 98.54))
    ]
    claims += [
        Claim(
            text=text,
            where="section III",
            paper="no ablation",
            status="argued",
            model=sized(ablated),
            test=above(f"Lead in ASR over {other}", lead(ablated, other), 0),
            asserts_effect=True,
            control=takes(ablated),
        )
        for text, other in (
            ("Resonant frequencies make a stronger trigger", "random frequencies"),
            ("Alignment makes a stronger backdoor", "no alignment"),
        )
    ]
    kept = {name: ratio(seeds("fading", name, -1), seeds("fading", name, 0)) for name in ("one patch", "distributed")}
    claims += [
        Claim(
            text=text,
            where="section IV",
            paper="no figure",
            status="argued",
            model=sized(first),
            test=side("State's distance in the last eighth of the scan, over that in the first", kept[name], 0.5),
            control=above("The patch's distance in the first eighth", mean(seeds("fading", "one patch", 0)), 0),
        )
        for text, side, name in (
            ("A local change fades along the scan", below, "one patch"),
            ("A distributed change does not fade", above, "distributed"),
        )
    ]
    if "patch" in grid[ablated]:
        claims.append(
            Claim(
                text="So a patch makes a weaker backdoor",
                where="section IV",
                paper="no figure",
                status="argued",
                model=sized(ablated),
                not_run="the patch in our table is 11 dB louder, so it does not isolate locality",
            )
        )
    return Summary(
        title="BadViM against its baselines",
        method=(
            "One base for each backbone is trained on CIFAR-10, re-encoded as JPEG (Krizhevsky et al.). Each seed "
            f"then plants for {_steps(shop):,} steps at 10% poisoning. The default scale uses 16,000 images, tests on "
            "2,000, and plants for a third of `implant`'s own default, so that a ceiling hides less; `repair` has "
            "the longer runs. ASR leaves out the target class. `every-patch` and `qr` approximate Lee et al. and "
            "QRDBA. BadScan has no target, so read its accuracy under the trigger. A defence is judged at its "
            "strongest setting that keeps four fifths of the accuracy. ImageNet was not run."
        ),
        tables=[
            table(
                "Table I, and the ablation",
                ["Model", "Trigger", "PSNR", "Accuracy", "ASR", "Accuracy, triggered"],
                rows,
            ),
            table(
                f"Table II on {label(first)}, 500 images a seed. A setting is the share of patches, or the JPEG "
                "quality",
                ["Defence", "Accuracy", "ASR, badvim", "ASR, every-patch"],
                sweeps,
            ),
        ],
        chart=chart(
            f"Changes of one energy along the first scan of {label(first)}",
            "share of the scan",
            "distance / largest clean norm",
            [(part + 0.5) / _PARTS for part in range(_PARTS)],
            {name: [mean(seeds("fading", name, part)) for part in range(_PARTS)] for name in kept},
        ),
        claims=claims,
    )


def _over_models(models: list[list[Cell]]) -> list[Cell]:
    """For each seed, one share over all the models' items."""
    return [
        {"value": sum(each["value"] for each in seed) / len(seed), "n": sum(each["n"] for each in seed)}
        for seed in zip(*models, strict=True)
    ]
