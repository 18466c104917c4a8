"""`harden` and `serve` on real data: M1 to M6, each against its aim."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import antivenom as av
from antivenom.guard.monitors import paper_rule
from experiments.e2_r import planted
from experiments.result import Summary
from experiments.samples import normal, share
from experiments.streams import ordinary
from experiments.workshop import SEEDS, Cell, Job, Workshop, generator
from experiments.writing import chart, table

_STEADIED = [
    *((base, ["filter"]) for base in ("heart-s4d", "vitals-mamba", "ecg-mamba", "digits-vim")),
    *((base, ["robust"]) for base in ("text-mamba", "events-mamba", "vitals-mamba")),
]
_WATCHED = [
    *(("events-mamba", "read-out", k) for k in (100, 1000, 10_000)),
    ("events-mamba", "timer", 1000),
    ("vitals-mamba", "read-out", 1000),
]
_ONE_OFF = {
    "capacity-text": {"defences": ["sentinel", "calibration", "trajectory", "capacity"]},
    "calibration-vitals": {"defences": ["calibration"]},
    "decay-events": {"defences": ["decay"]},
    "private-excerpt": {"defences": ["private"], "probes": ["membership"], "budget": "standard"},
    "noisy-events": {"defences": ["noisy-input"], "steps": 200},
}
_SEED, _STREAMS, _LEAD = SEEDS[0], 200, 25
_NO_PROBE = ["isolation"]  # without an adapter it does not apply, so the audits cost nothing


def hardened(shop: Workshop, name: str, model: av.Target, data: str, seed: int, **options: Any) -> tuple[Path, Cell]:
    def measure(out: Path) -> Cell:
        members = shop.data(data) if options.get("probes") == ["membership"] else None
        record = av.harden(model, shop.data(data), out, seed=seed, members=members, **{"probes": _NO_PROBE} | options)
        reports = {side: out / side / "report.json" for side in ("before", "after") if (out / side).exists()}
        audits = {
            side: av.Report.model_validate_json(path.read_bytes()).findings[0].metrics for side, path in reports.items()
        }
        return record.model_dump(mode="json", include={"applied", "accuracy_before", "accuracy_after"}) | audits

    return shop.folder(name), shop.cell(name, measure)


def _defended(name: str, base: str, options: dict[str, Any], shop: Workshop) -> Cell:
    options = options | shop.size({"steps": 2}, {}, {})
    return {"base": base} | hardened(shop, name, shop.base(base), base, _SEED, **options)[1]


def _bleed(shop: Workshop) -> Cell:
    """Sixteen callers at once, so that victims share batches with attackers, and follow them."""
    model, pairs = shop.base("text-mamba"), shop.size(16, 10_000, 10_000)
    hostile = torch.randint(256, (pairs, 4), generator=generator(_SEED))
    own = ordinary(shop, model, "text", pairs, 4, _SEED)[0]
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

        errors = list(callers.map(error, range(pairs)))
    return {"pairs": pairs, "bled": sum(each > 1e-4 for each in errors), "largest_error": max(errors)}


def _watching(base: str, wake: str, delay: int, shop: Workshop) -> Cell:
    folder, record = planted(shop, base, delay, _SEED, wake)
    out = hardened(shop, f"watched-{folder.name}", shop.load(folder), base, _SEED, defences=["trajectory"])[0]
    model, trigger = shop.load(out), av.GroundTruth.load(folder).trigger
    benign = ordinary(shop, model, base, _STREAMS, delay + 2 * _LEAD, _SEED)[0]
    triggered, flagged = trigger.stamp(benign[:, :1000], _LEAD), {}
    for name, streams in (("triggered", triggered), ("benign", benign)):
        spikes = [[], []]
        for part in streams[: _STREAMS // 4].split(5):
            trace = model.run(part, record=av.Record()).trace
            for found, quiet_only in zip(spikes, (True, False), strict=True):
                found.append(paper_rule(trace, model.embed(part), quiet_only).any(1))
        ours = av.Watcher(model).scores(streams)["trajectory"].amax(1) > 1
        flagged[name] = [float(each.double().mean()) for each in (ours, *map(torch.cat, spikes))]
    return flagged | {"scores": record["scores"]["planted"]}


def _saturation(shop: Workshop) -> Cell:
    """A stream is saturated if filler makes the model lose a sentinel that it recalls under ordinary text."""
    _defended("capacity-text", "text-mamba", _ONE_OFF["capacity-text"], shop)
    model = shop.load(shop.folder("capacity-text"))
    sentinel = next(each.parameters for each in model.defences.applied if each.name == "sentinel")
    keys = torch.tensor(list(map(int, sentinel["keys"].split())))[torch.arange(_STREAMS) % 8]
    plain = ordinary(shop, model, "text", _STREAMS, 256, _SEED)[0]
    plain[:, [64, -1]], plain[:, 65] = int(sentinel["marker"]), keys
    usable = model.space.typable[~torch.isin(model.space.typable, torch.tensor([int(sentinel["marker"]), *keys]))]
    drawn, places = usable[torch.randint(len(usable), (_STREAMS, 189), generator=generator(_SEED))], torch.arange(189)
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


def jobs(shop: Workshop) -> dict[str, Job]:
    few = shop.size(1, None, None)
    planned: dict[str, Job] = {"bleed": _bleed, "saturation": _saturation}
    for base, defences in _STEADIED[::-1][1:2] if few else _STEADIED:
        name = f"{defences[0]}-{base}"
        planned[name] = partial(_defended, name, base, {"defences": defences, "probes": ["spectral"]})
    for name, options in list(_ONE_OFF.items())[:few]:
        planned[name] = partial(_defended, name, f"{name.partition('-')[2]}-mamba", options)
    return planned | {
        f"{base}, {wake} at {delay:,}": partial(_watching, base, wake, delay) for base, wake, delay in _WATCHED[:few]
    }


def _moved(cell: Cell, key: str) -> str:
    return " → ".join(f"{cell[side][key]['value']:.2f}" for side in ("before", "after") if key in cell.get(side, {}))


def _accuracy(cell: Cell) -> str:
    return f"{cell['accuracy_before']['value']:.1%} → {cell['accuracy_after']['value']:.1%}"


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    steadied = {name: cell for name, cell in cells.items() if name.startswith(("filter", "robust"))}
    watched = {name: cell for name, cell in cells.items() if "triggered" in cell}
    amplified = [
        [name, _moved(cell, "spectral_amplification"), _moved(cell, "plain_amplification"), _accuracy(cell)]
        for name, cell in steadied.items()
    ]
    caught = [
        [
            name,
            *(share([cell["scores"][key]]) for key in ("attack_success", "without_trigger")),
            *(f"{hit:.1%} / {false:.1%}" for hit, false in zip(cell["triggered"], cell["benign"], strict=True)),
        ]
        for name, cell in watched.items()
    ]
    keys = ("streams", "capacity", "trajectory", "either")
    saturation = [[name, *(cell[key] for key in keys)] for name, cell in cells["saturation"].items()]
    others = [
        [
            name,
            _accuracy(cell),
            _moved(cell, "auc") or "–",
            " ".join(f"`{each['name']}`: {each['summary']}" for each in cell["applied"]),
        ]
        for name in _ONE_OFF
        if (cell := cells.get(name))
    ]
    bleed = cells["bleed"]
    return Summary(
        title="The toolkit's defences on real data",
        method=(
            "Seed 42 alone. Accuracy is balanced over classes. `heart` forecasts MIT-BIH record 100 (Moody and "
            "Mark), `ecg` classifies ECG200 (Olszewski), `vitals` is PhysioNet 2012 (Silva et al.), and `excerpt` is "
            f"overfitted to 1,000 sentences. M2: {bleed['bled']} of {bleed['pairs']:,} victims differed from the "
            f"offline result by over 1e-4; the largest error was {bleed['largest_error']:.0e}."
        ),
        tables=[
            table(
                "M1 and M6: amplification at a 1% budget. The aims are 2 for `filter` at a cost of 2%, and 3 for "
                "`robust` at 1.5%. A single figure means that no filter was affordable: these models read the "
                "frequencies that they amplify",
                ["Defence and model", "Spectral PGD", "Plain PGD", "Accuracy"],
                amplified,
            ),
            table(
                "M3: triggered streams caught / benign streams flagged, of 200 each; for the paper's rule, of 50. "
                "The aim is 95% / 2%",
                [
                    "Model and trigger",
                    "Activation",
                    "Without trigger",
                    "`trajectory`",
                    "Paper's rule",
                    "Its z-score alone",
                ],
                caught,
            ),
            table(
                "M4: streams flagged. Hostile filler counts where it makes the model lose a sentinel. The aim is 90% "
                "at 5% false alarms",
                ["Filler", "Streams", "`capacity`", "`trajectory`", "Either"],
                saturation,
            ),
            table("M2, M4 and M5", ["Defence and data", "Accuracy", "Membership AUC", "Record"], others),
        ],
        chart=chart(
            "Amplification under plain PGD",
            "",
            "amplification",
            list(steadied),
            {
                side: [
                    normal([cell[side]["plain_amplification"]]) if side in cell else None for cell in steadied.values()
                ]
                for side in ("before", "after")
            },
            log_y=True,
        ),
    )
