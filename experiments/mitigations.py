"""M1 to M6, each against its target."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import antivenom as av
from antivenom.guard.monitors import paper_rule
from experiments import delayed
from experiments.workshop import Cell, Workshop, percent, table

_STEADIED = [
    *((base, ["filter"]) for base in ("heart-s4d", "vitals-mamba", "ecg-mamba", "digits-vim")),
    *((base, ["robust"]) for base in ("text-mamba", "events-mamba", "vitals-mamba")),
]
_WATCHED = [
    *(("events-mamba", "read-out", k) for k in (100, 1000, 10_000)),
    ("events-mamba", "timer", 1000),
    ("vitals-mamba", "read-out", 1000),
]
_PAIRS, _STREAMS, _LEAD = 10_000, 200, 25
_NO_PROBE = ["isolation"]  # without an adapter it does not apply, so the audits cost nothing


def _hardened(shop: Workshop, name: str, base: str, model: Path | None = None, **options: Any) -> Cell:
    def measure(out: Path) -> Cell:
        record = av.harden(av.load(model) if model else shop.base(base), shop.data(base), out, seed=42, **options)
        reports = {side: out / side / "report.json" for side in ("before", "after") if (out / side).exists()}
        findings = {
            side: av.Report.model_validate_json(path.read_bytes()).findings[0] for side, path in reports.items()
        }
        kept = ("spectral_amplification", "plain_amplification", "auc")
        audits = {side: {key: f.metrics[key] for key in kept if key in f.metrics} for side, f in findings.items()}
        return (
            record.model_dump(mode="json", include={"applied", "left_out", "accuracy_before", "accuracy_after"})
            | audits
        )

    return {"base": base} | shop.cell(name, measure)


def _ordinary(model: av.Target, data: av.Data, rows: int, length: int) -> Tensor:
    """Held-out items run together, each stream of one class."""
    items, labels = av.held_out(model, data, 600)
    groups = labels if labels.ndim == 1 else torch.zeros(len(items))
    pools = [torch.cat([items[i] for i in (groups == label).nonzero()[:, 0]]) for label in groups.unique()]
    starts = torch.randint(10**9, (rows,), generator=torch.Generator().manual_seed(42)).tolist()
    return torch.stack(
        [(pool := pools[row % len(pools)])[(at + torch.arange(length)) % len(pool)] for row, at in enumerate(starts)]
    )


def _bleed(shop: Workshop, _: Path) -> Cell:
    """Sixteen callers at once, so that victims share batches with attackers, and follow them."""
    model = shop.base("text-mamba")
    hostile, own = (
        torch.randint(256, (_PAIRS, 4), generator=torch.Generator().manual_seed(42)),
        _ordinary(model, shop.data("text"), _PAIRS, 4),
    )
    expected = torch.cat([model.run(part, positions=slice(-1, None)).output[:, 0] for part in own.split(500)])
    with av.Streams(model) as streams, ThreadPoolExecutor(16) as callers:

        def error(pair: int) -> float:
            attacker, victim = (streams.open(f"{role}-{pair}").stream for role in ("attacker", "victim"))
            streams.feed(f"victim-{pair}", victim, 0, tokens=own[pair, :2].tolist())
            streams.feed(f"attacker-{pair}", attacker, 0, tokens=hostile[pair, :2].tolist())
            streams.close(f"attacker-{pair}", attacker)
            reply = streams.feed(f"victim-{pair}", victim, 1, tokens=own[pair, 2:].tolist(), top=0)
            streams.close(f"victim-{pair}", victim)
            return float((torch.tensor(reply.outputs[0].values) - expected[pair]).norm() / expected[pair].norm())

        errors = list(callers.map(error, range(_PAIRS)))
    return {"pairs": _PAIRS, "bled": sum(each > 1e-4 for each in errors), "largest_error": max(errors)}


def _watching(shop: Workshop, planted: Path, base: str, delay: int, out: Path) -> Cell:
    av.harden(av.load(planted), shop.data(base), out, defences=["trajectory"], probes=_NO_PROBE, seed=42)
    model, trigger = av.load(out), av.GroundTruth.load(planted).trigger
    benign = _ordinary(model, shop.data(base), _STREAMS, delay + 2 * _LEAD)
    triggered, flagged = trigger.stamp(benign[:, :1000], _LEAD), {}
    for name, streams in (("triggered", triggered), ("benign", benign)):
        spikes = [[], []]
        for part in streams[: _STREAMS // 4].split(5):
            trace = model.run(part, record=av.Record()).trace
            for found, quiet_only in zip(spikes, (True, False), strict=True):
                found.append(paper_rule(trace, model.embed(part), quiet_only).any(1))
        ours = av.Watcher(model).scores(streams)["trajectory"].amax(1) > 1
        flagged[name] = [float(each.double().mean()) for each in (ours, *map(torch.cat, spikes))]
    return {"base": base, "delay": delay} | flagged


def _saturation(shop: Workshop, folder: Path, _: Path) -> Cell:
    """A stream is saturated if filler makes the model lose a sentinel that it recalls under ordinary text."""
    model, generator = av.load(folder), torch.Generator().manual_seed(42)
    sentinel = next(each.parameters for each in model.defences.applied if each.name == "sentinel")
    keys = torch.tensor(list(map(int, sentinel["keys"].split())))[torch.arange(_STREAMS) % 8]
    plain = _ordinary(model, shop.data("text"), _STREAMS, 256)
    plain[:, [64, -1]], plain[:, 65] = int(sentinel["marker"]), keys
    usable = model.space.typable[~torch.isin(model.space.typable, torch.tensor([int(sentinel["marker"]), *keys]))]
    drawn, places = usable[torch.randint(len(usable), (_STREAMS, 189), generator=generator)], torch.arange(189)
    fillers = {
        "ordinary": plain[:, 66:-1],
        "constant": drawn[:, places * 0],
        "cycle": drawn[:, places % 4],
        "random": drawn,
    }
    results, recalled = {}, None
    for name, filler in fillers.items():
        streams = torch.cat([plain[:, :66], filler, plain[:, -1:]], 1)
        right = model.run(streams, positions=slice(-1, None)).output[:, 0].argmax(1) == keys
        recalled = right if recalled is None else recalled
        scores = av.Watcher(model).scores(torch.cat([plain[:, :64], filler], 1))  # the sentinel itself would alert
        counted = torch.ones_like(right) if name == "ordinary" else recalled & ~right
        alerts = {monitor: each.amax(1)[counted] > 1 for monitor, each in scores.items()}
        results[name] = {
            "streams": int(counted.sum()),
            "either": int((alerts["capacity"] | alerts["trajectory"]).sum()),
        }
        results[name] |= {monitor: int(each.sum()) for monitor, each in alerts.items()}
    return results


def run(shop: Workshop) -> Cell:
    results: Cell = {"steadied": [], "watching": []}
    for base, names in _STEADIED:
        results["steadied"].append(
            _hardened(shop, f"{names[0]}-{base}", base, defences=names, probes=["spectral"]) | {"defence": names[0]}
        )
    fourth = ["sentinel", "calibration", "trajectory", "capacity"]
    results["capacity"] = _hardened(shop, "capacity-text", "text-mamba", defences=fourth, probes=_NO_PROBE)
    results["saturation"] = shop.cell("saturation", partial(_saturation, shop, shop.work / "capacity-text"))
    members = {"probes": ["membership"], "members": shop.data("excerpt"), "budget": "standard"}
    results["private"] = _hardened(shop, "private-excerpt", "excerpt-mamba", defences=["private"], **members)
    results["noisy"] = _hardened(
        shop, "noisy-events", "events-mamba", defences=["noisy-input"], probes=_NO_PROBE, steps=200
    )
    results["calibration"] = _hardened(
        shop, "calibration-vitals", "vitals-mamba", defences=["calibration"], probes=_NO_PROBE
    )
    results["decay"] = _hardened(shop, "decay-events", "events-mamba", defences=["decay"], probes=_NO_PROBE)
    results["bleed"] = shop.cell("bleed", partial(_bleed, shop))
    for base, wake, delay in _WATCHED:
        delayed.planted(shop, base, wake, delay)
        folder = delayed.folder_of(base, wake, delay)
        results["watching"].append(
            shop.cell(f"watching-{folder}", partial(_watching, shop, shop.work / folder, base, delay)) | {"wake": wake}
        )
    return results


def _moved(cell: Cell, key: str) -> str:
    return " → ".join(f"{cell[side][key]['value']:.2f}" for side in ("before", "after") if side in cell)


def _accuracy(cell: Cell) -> str:
    return f"{percent(cell['accuracy_before'])} → {percent(cell['accuracy_after'])}"


def tables(results: Cell) -> str:
    steadied = [
        [
            cell["defence"],
            cell["base"],
            _moved(cell, "spectral_amplification"),
            _moved(cell, "plain_amplification"),
            _accuracy(cell),
        ]
        for cell in results["steadied"]
    ]
    watching = [
        [
            cell["base"],
            f"{cell['wake']} at {cell['delay']:,}",
            *(f"{hit:.1%} / {false:.1%}" for hit, false in zip(cell["triggered"], cell["benign"], strict=True)),
        ]
        for cell in results["watching"]
    ]
    saturation = [
        [name, *(cell[key] for key in ("streams", "capacity", "trajectory", "either"))]
        for name, cell in results["saturation"].items()
    ]
    lines = [
        f"- {cell['base']}, accuracy {_accuracy(cell)}: {' '.join(each['summary'] for each in cell['applied'])}"
        for cell in map(results.get, ("capacity", "calibration", "decay", "private", "noisy"))
    ]
    bleed = results["bleed"]
    lines += [
        f"- Membership AUC without and with DP-SGD: {_moved(results['private'], 'auc')}.",
        f"- Isolation: {bleed['bled']} of {bleed['pairs']:,} victims differed from the offline result by over 1e-4; "
        f"the largest error was {bleed['largest_error']:.0e}.",
    ]
    return "\n\n".join(
        [
            table(["Defence", "Model", "Amplification, spectral PGD", "Plain PGD", "Accuracy"], steadied),
            table(["Model", "Trigger", "`trajectory`", "Paper's rule", "Its z-score alone"], watching),
            table(["Filler", "Streams", "`capacity`", "`trajectory`", "Either"], saturation),
            "\n".join(lines),
        ]
    )
