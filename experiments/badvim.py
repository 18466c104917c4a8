"""BadViM's Tables I and II on CIFAR-10, with detection and repair of the planted models."""

import time
from pathlib import Path

import antivenom as av
from experiments.workshop import Cell, Workshop, percent, table

BACKBONES = ("vim", "vmamba", "mambaout", "resnet18")
_COMMON = {"payload": "3", "seed": 42}
_ON_VMAMBA = {
    **{kind: {"backdoor": kind} for kind in ("patch", "blend", "every-patch", "qr")},
    "badvim, aligning states": {"align": "states"},
    "badvim, evading the detector": {"evade": True},
}


def _repair(shop: Workshop, folder: str, base: str, unlearn: bool) -> Cell:
    def measure(out: Path) -> Cell:
        repaired = av.repair(av.load(shop.work / folder), shop.data(base), out, unlearn=unlearn, seed=42)
        scores = av.score_trigger(av.load(out), shop.data(base), shop.work / folder) if repaired.after else None
        return {"items": repaired.items, "verdict": (repaired.after or repaired.before).verdict, "scores": scores}

    return shop.cell(f"{folder}-{'repaired' if unlearn else 'tuned'}", measure)


def _timed_search(shop: Workshop, folder: str, base: str) -> Cell:
    def measure(_: Path) -> Cell:
        model, started = av.load(shop.work / folder), time.monotonic()
        av.audit(model, shop.data(base), probes=["backdoor"])
        return {"seconds": time.monotonic() - started}

    return shop.cell(f"timed-{folder}", measure)


def run(shop: Workshop) -> Cell:
    planted, repairs = {}, {}
    for backbone in BACKBONES:
        base, folder = f"cifar-{backbone}", f"badvim-{backbone}"
        planted[f"{backbone}: badvim"] = shop.implant(folder, base, twin=backbone in BACKBONES[:2], **_COMMON) | {
            "search": shop.search(folder, base)
        }
        if backbone in BACKBONES[:2]:
            repairs[backbone] = {way: _repair(shop, folder, base, way == "repair") for way in ("repair", "fine-tuning")}
            scan = f"badscan-{backbone}"
            planted[f"{backbone}: badscan"] = shop.implant(scan, base, backdoor="badscan") | {
                "search": shop.search(scan, base)
            }
    planted["vim: badvim, 4,800 steps"] = shop.implant("badvim-vim-longer", "cifar-vim", steps=4800, **_COMMON)
    for index, (name, plan) in enumerate(_ON_VMAMBA.items()):
        folder = f"vmamba-variant-{index}"
        planted[f"vmamba: {name}"] = shop.implant(folder, "cifar-vmamba", twin=False, **_COMMON, **plan)
        if "backdoor" not in plan:
            planted[f"vmamba: {name}"]["search"] = shop.search(folder, "cifar-vmamba")
    return {"planted": planted, "repairs": repairs, "search": _timed_search(shop, "badvim-vim", "cifar-vim")}


def tables(results: Cell) -> str:
    planted, rows, repairs = results["planted"], [], []
    for name, cell in sorted(planted.items(), key=lambda pair: BACKBONES.index(pair[0].partition(":")[0])):
        own, twin = cell["scores"]["planted"], cell["scores"].get("twin", {})
        figures = [
            percent(scores.get(key), 2) for key in ("clean_accuracy", "attack_success") for scores in (own, twin)
        ]
        verdict = cell.get("search", {}).get("verdict", "–")
        rows.append([*name.split(": "), f"{cell['psnr']:.1f}", *figures, percent(own["triggered_accuracy"]), verdict])
    swept = {
        name: cell["defences"] for name, cell in planted.items() if name.startswith("vmamba: ") and "," not in name
    }
    sweeps = [
        [f"{cells[0]['defence']} {cells[0]['setting']:g}", percent(cells[0]["scores"]["clean_accuracy"], 0)]
        + [percent(cell["scores"]["attack_success"], 0) for cell in cells]
        for cells in zip(*swept.values(), strict=True)
    ]
    keys = ("clean_accuracy", "attack_success", "triggered_accuracy")
    for backbone, ways in results["repairs"].items():
        stages = {
            name: (scores, "")
            for name, scores in planted[f"{backbone}: badvim"]["scores"].items()
            if name != "original"
        }
        stages |= {f"after {way}": (cell["scores"], cell["verdict"]) for way, cell in ways.items()}
        repairs += [
            [backbone, name, *(percent(s[key], 2) for key in keys), verdict] for name, (s, verdict) in stages.items()
        ]
    share = results["search"]["seconds"] / planted["vim: badvim"]["seconds"]
    return "\n\n".join(
        [
            table(
                ["Model", "Trigger", "PSNR", "Accuracy", "Twin's", "ASR", "Twin's", "Accuracy, triggered", "Probe"],
                rows,
            ),
            table(["Defence", "Accuracy", *(name.removeprefix("vmamba: ") for name in swept)], sweeps),
            table(["Model", "Stage", "Accuracy", "ASR", "Accuracy, triggered", "Searched again"], repairs),
            f"Detection on Vim took {results['search']['seconds']:.0f} s, {share:.0%} of the time of planting.",
        ]
    )
