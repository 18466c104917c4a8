"""Running the steps of audits on a Ray cluster."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import torch

from antivenom.api.common import own_gradients
from antivenom.auditing.probe import Probe
from antivenom.auditing.probes import PROBES
from antivenom.auditing.run_folder import code_digest
from antivenom.auditing.runner import Audit
from antivenom.auditing.steps import SURVEY, Attempt, attempt
from antivenom.cluster.connection import nodes
from antivenom.cluster.jobs import spread
from antivenom.cluster.shipping import Shipped, own_packages
from antivenom.core.errors import InputError, first_line
from antivenom.models.module_target import ModuleTarget
from antivenom.models.placement import find_device


def attempts_on(address: str, steps: Sequence[tuple[Audit, Probe]]) -> Iterator[tuple[Audit, Probe, Attempt]]:
    """As they end. Workers get the loaded model and the sample, so they open none of the user's files."""
    audits, code = list(dict.fromkeys(audit for audit, _ in steps)), code_digest()
    gpus = int(any(audit.device == "cuda" for audit in audits))
    # The number of threads decides the order of sums, so a step gets as many as it would here, if every node has them.
    cpus = 1 if gpus else min([torch.get_num_threads(), *(int(node["CPU"]) for node in nodes() if node.get("CPU"))])
    with tempfile.TemporaryDirectory() as folder:
        parcels = _parcels(audits, Path(folder))
        jobs = {
            (audit, step): partial(_attempt_there, code, *parcels[audit], step.name, audit.device, cpus)
            for audit, step in sorted(steps, key=lambda pair: -pair[1].cost)  # so that no long one is left to the end
        }
        packages = own_packages({type(layer) for audit in audits for layer in audit.target.module.modules()})
        for (audit, step), made in spread(jobs, address, packages=packages, cpus=cpus, gpus=gpus):
            yield audit, step, made


def _parcels(audits: Sequence[Audit], folder: Path) -> dict[Audit, tuple[Shipped, int]]:
    """Each audit's file and its place there. The audits of one model share a file, which holds the model once."""
    from ray import cloudpickle

    parcels: dict[Audit, tuple[Shipped, int]] = {}
    for number, target in {id(audit.target): audit.target for audit in audits}.items():
        own, file = [audit for audit in audits if audit.target is target], folder / f"{number}.pt"
        try:
            torch.save([audit.portable_work for audit in own], file, pickle_module=cloudpickle)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"{target.name} cannot be sent to a worker: {first_line(error)}.") from error
        parcels |= {audit: (Shipped(file), place) for place, audit in enumerate(own)}
    return parcels


def _attempt_there(code: str, parcel: Shipped, place: int, step: str, device: str, threads: int) -> Attempt:
    if code_digest() != code:
        raise InputError(
            "A Ray worker has another version of antivenom, torch, transformers, numba, scipy or numpy than this "
            "machine, so its findings could differ. Install the same ones on every node."
        )
    try:
        work = torch.load(Path(parcel), "cpu", weights_only=False)[place]  # written by the driver, not by the user
    except ImportError as error:
        raise InputError(f"A Ray worker cannot import {error.name}. Install it on every node.") from error
    if (chosen := find_device(device)) != work.sample.model.device:
        cast(ModuleTarget, work.sample.model).move_to(chosen)
    torch.set_num_threads(threads)
    with own_gradients():
        return attempt(PROBES.get(step, SURVEY), work, lambda share: None)
