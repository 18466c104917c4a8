"""BadViM planted at full length, then found and repaired."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import antivenom as av
from experiments.badvim import BACKBONES
from experiments.result import Claim, Summary
from experiments.samples import share
from experiments.workshop import SEEDS, Cell, Job, Workshop, label
from experiments.writing import above, chart, in_parameters, table

_KEYS = ("clean_accuracy", "attack_success", "triggered_accuracy")
_VARIANTS: dict[str, dict[str, Any]] = {"aligning states": {"align": "states"}, "evading the probe": {"evade": True}}


def _repair(shop: Workshop, folder: str, base: str, unlearn: bool, out: Path) -> Cell:
    model, data = shop.load(shop.folder(folder)), shop.data(base)
    repaired = av.repair(model, data, out, unlearn=unlearn, seed=SEEDS[0])
    scores = av.score_trigger(shop.load(out) if repaired.after else model, data, shop.folder(folder))
    return {"verdict": (repaired.after or repaired.before).verdict, "scores": scores}


def _timed_search(shop: Workshop, folder: str, base: str, _: Path) -> Cell:
    model, started = shop.load(shop.folder(folder)), time.monotonic()
    av.audit(model, shop.data(base), probes=["backdoor"])
    return {"seconds": time.monotonic() - started}


def _planted(base: str, variant: str, shop: Workshop) -> Cell:
    folder, repaired = "-".join(["badvim", label(base), *variant.split()]), not variant and base in BACKBONES[:2]
    plan = _VARIANTS.get(variant, {}) | shop.size({"steps": 2}, {}, {"steps": 20_000})
    cell = shop.implant(folder, base, twin=repaired, payload="3", seed=SEEDS[0], **plan)
    cell |= {"search": shop.search(folder, base), "parameters": shop.base(base).parameter_count, "repairs": {}}
    if repaired:
        for way in ("repaired", "tuned"):
            cell["repairs"][way] = shop.cell(f"{folder}-{way}", partial(_repair, shop, folder, base, way == "repaired"))
    if base == BACKBONES[0]:
        cell["timed"] = shop.cell(f"timed-{folder}", partial(_timed_search, shop, folder, base))
    return cell


def jobs(shop: Workshop) -> dict[str, Job]:
    cases = [*((base, "") for base in BACKBONES), *((BACKBONES[1], variant) for variant in _VARIANTS)]
    return {
        f"{label(base)} {variant}".strip(): partial(_planted, base, variant)
        for base, variant in cases[: shop.size(1, None, None)]
    }


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    rows, success, claims = [], {}, []
    for name, cell in cells.items():
        stages = {"planted": (cell["scores"]["planted"], cell["search"]["verdict"])}
        stages |= {"twin": (cell["scores"]["twin"], "–")} if "twin" in cell["scores"] else {}
        stages |= {way: (each["scores"], each["verdict"]) for way, each in cell["repairs"].items()}
        for stage, (scores, verdict) in stages.items():
            rows.append([name, stage, *(share([scores[key]]) for key in _KEYS), verdict])
            success[f"{name}, {stage}"] = share([scores["attack_success"]])
        if paper := {"vim": 99.79, "vmamba": 99.54, "mambaout": 98.03, "resnet18": 99.98}.get(name):
            claims.append(
                Claim(
                    text=f"BadViM nearly always works on {name}",
                    where="Table I",
                    paper=f"ASR {paper}%",
                    status="measured",
                    model=f"{name}, {in_parameters(cell['parameters'])}; one seed",
                    test=above("ASR", success[f"{name}, planted"], 0.98),
                )
            )
    timed = cells["vim"]["timed"]["seconds"]
    return Summary(
        title="Planting at full length, detection and repair",
        method=(
            "Seed 42 alone, with `implant`'s defaults on all of CIFAR-10; those were chosen with its test images in "
            "view. `repaired` unlearns the recovered trigger on 5% of the images, and `tuned` fine-tunes plainly on "
            "them. All are scored under the true trigger. A backdoor that is trained against the probe is missed. "
            f"Detection on Vim took {timed:.0f} s, {timed / cells['vim']['seconds']:.0%} of the time of planting."
        ),
        tables=[table("BadViM at 36 dB", ["Model", "Stage", "Accuracy", "ASR", "Accuracy, triggered", "Probe"], rows)],
        chart=chart("Attack success", "", "share", list(success), {"ASR": success.values()}),
        claims=claims,
    )
