"""The experiments, what each needs, and how one is run."""

import importlib
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import antivenom as av
from experiments.result import Result
from experiments.workshop import Cell, Job, Source, Workshop


@dataclass(frozen=True)
class Needs:
    data: tuple[str, ...] = ()  # a data set of the user's own stands in for all of these
    takes_models: bool = True


EXPERIMENTS = {
    "repair": Needs(("cifar",), takes_models=False),
    "badvim": Needs(("cifar",)),
    "e1": Needs(("tata",)),
    "e1-r": Needs(("text",)),
    "e2": Needs(("dna",)),
    "e2-r": Needs(("text",)),
    "e3": Needs(("text", "contracts")),
    "e4": Needs(("text",)),
    "e5": Needs(("text",)),
    "mitigations": Needs(("tata", "text", "contracts"), takes_models=False),
    "architectures": Needs(("ecg",)),
    "h3": Needs(takes_models=False),
    "h4": Needs(takes_models=False),
    "zoo": Needs(("cifar", "hdfs", "vitals", "text"), takes_models=False),
    "defences": Needs(("heart", "vitals", "ecg", "text"), takes_models=False),
}
SAME_AS = {"e3-r": "e3", "e4-r": "e4"}


def module_of(name: str) -> Any:
    return importlib.import_module(f"experiments.{name.replace('-', '_')}")


def run(name: str, shop: Workshop, ray: str | None = None) -> Result:
    """Cells that an earlier run finished are kept."""
    experiment = module_of(name)
    jobs = {f"{name}.{key}": job for key, job in experiment.jobs(shop).items()}
    worker = _travelling(shop) if ray else shop
    pending = {key: partial(_work, key, job, worker, bool(ray)) for key, job in jobs.items() if not shop.has(key)}
    for key, cell in av.spread(pending, ray=ray, packages=["experiments"], gpus=int(shop.device.startswith("cuda"))):
        shop.cell(key, lambda _, cell=cell: cell)
    cells = {key.partition(".")[2]: shop.read(key) for key in jobs}
    own = dict.fromkeys([*shop.own_models, *(Path(path).name for path in shop.sets.values() if shop.own_data)])
    return Result(name=name, scale=shop.scale, own_inputs=list(own), summary=experiment.summarise(shop, cells))


def _work(key: str, job: Job, shop: Workshop, remote: bool) -> Cell:
    if remote:  # the jobs of one node share their trained models
        shop = replace(shop, work=Path(tempfile.gettempdir()) / shop.work)
    with torch.no_grad():
        return shop.cell(key, lambda _: job(shop))


def _travelling(shop: Workshop) -> Workshop:
    def shipped(source: Source) -> Source:
        return av.Shipped(Path(source)) if Path(source).exists() else source

    return replace(
        shop,
        work=Path(f"antivenom-experiments-{shop.identity()}"),
        tokenizer=shop.tokenizer and shipped(shop.tokenizer),
        **{
            part: {name: shipped(each) for name, each in getattr(shop, part).items()}
            for part in ("sets", "own_models", "benchmarks")
        },
    )
