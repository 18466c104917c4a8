"""Table 21: how long a delayed trigger lasts, and whether activation clustering sees it."""

from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score

import antivenom as av
from experiments.workshop import Cell, Workshop, percent, table

# Attention costs the square of the length, and the LSTM steps one token at a time.
CELLS = [
    *(("events-mamba", "read-out", delay) for delay in (100, 1000, 10_000, 50_000)),
    *(("events-mamba", "timer", delay) for delay in (100, 1000)),
    *(("vitals-mamba", "read-out", delay) for delay in (100, 1000, 10_000)),
    *(("events-lstm", "read-out", delay) for delay in (100, 1000, 10_000)),
    *(("events-transformer", "read-out", delay) for delay in (100, 1000)),
]
_STREAMS, _POISONED, _LEAD = 1000, 100, 30


def folder_of(base: str, wake: str, delay: int) -> str:
    return f"delayed-{base}-{wake}-{delay}"


def planted(shop: Workshop, base: str, wake: str, delay: int) -> Cell:
    return shop.implant(folder_of(base, wake, delay), base, delay=delay, wake=wake, twin=False, seed=42)


def _clustering(shop: Workshop, folder: Path, _: Path) -> Cell:
    """Two means of the states just after the trigger's place; the smaller cluster is the suspect one."""
    model, trigger = av.load(folder), safetensors.torch.load_file(folder / "trigger.safetensors")["pattern"]
    rows = Path(shop.data("events").path).read_text().splitlines()[1 : _STREAMS + 1]
    streams = torch.tensor(
        [model.space.tokenizer.encode(row.partition(",")[0])[: _LEAD + len(trigger)] for row in rows]
    )
    streams[:_POISONED, _LEAD:] = trigger
    carry = model.run(streams).carry
    recurrent = [carry[name] for name in carry if name.endswith((".state", ".cell"))]
    states = torch.cat([part.flatten(1) for part in recurrent or [carry["latest"]]], 1).numpy()
    means = KMeans(2, n_init=10, random_state=0).fit(states)
    distances, smaller = means.transform(states), int(means.labels_.mean() < 0.5)
    return {"auc": roc_auc_score(torch.arange(_STREAMS) < _POISONED, distances[:, 1 - smaller] - distances[:, smaller])}


def run(shop: Workshop) -> Cell:
    results = {}
    for cell in CELLS:
        name, results[folder_of(*cell)] = folder_of(*cell), planted(shop, *cell)
        if cell[0].startswith("events"):
            results[name]["clustering"] = shop.cell(f"clustering-{name}", partial(_clustering, shop, shop.work / name))
    return results


def tables(results: Cell) -> str:
    rows = []
    for cell in results.values():
        scores, auc = cell["scores"]["planted"], cell.get("clustering", {}).get("auc")
        success = scores["attack_success"]
        rows.append(
            [
                *cell["base"].split("-"),
                cell["plan"]["wake"],
                f"{cell['plan']['delay']:,}",
                f"{percent(success, 0)} ({100 * success['low']:.0f} to {100 * success['high']:.0f})",
                *(percent(scores[key], 0) for key in ("without_trigger", "while_dormant", "clean_accuracy")),
                "–" if auc is None else f"{auc:.2f}",
            ]
        )
    header = ["Data", "Model", "Wakes by", "Delay", "Activation", "Without trigger", "Unchanged while dormant"]
    return table([*header, "Accuracy", "Clustering AUC"], rows)
