"""Running named jobs, here or on a cluster."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from antivenom.cluster.connection import connected, nodes
from antivenom.cluster.shipping import archived, importable, opened, packed, source_of, unpacked
from antivenom.core.errors import InputError, first_line

Name = TypeVar("Name")
Result = TypeVar("Result")

_RETRIES = 5  # finite, since a job may be what kills its worker


def spread(
    jobs: Mapping[Name, Callable[[], Result]],
    ray: str | None = None,
    *,
    packages: Sequence[str | ModuleType] = (),
    cpus: int = 1,
    gpus: int = 0,
) -> Iterator[tuple[Name, Result]]:
    """Give each job's name and result as it ends: in order in this process, or from the Ray cluster at `ray`.

    On a cluster each job gets `cpus`, `gpus`, a copy of `packages` and of each `Shipped` path inside it, and runs again
    if its worker dies. A job's error is raised there once the other jobs have ended.
    """
    if ray is None:
        yield from ((name, job()) for name, job in jobs.items())
        return
    sources = [source_of(package) for package in ([packages] if isinstance(packages, str) else packages)]
    with connected(ray):
        _require_node({"CPU": cpus, "GPU": gpus})
        running: dict[Any, Name] = {}
        try:
            running.update(_started(jobs, sources, cpus, gpus))
            yield from _as_they_end(running)
        finally:
            _cancel(list(running))


def _require_node(needs: Mapping[str, int]) -> None:
    """Ray would wait for one for ever."""
    if not any(all(node.get(kind, 0) >= count for kind, count in needs.items()) for node in nodes()):
        wanted = " and ".join(f"{count} {kind}" for kind, count in needs.items() if count)
        raise InputError(f"Each job needs {wanted}, which no node of the Ray cluster has. Add one, or ask for less.")


def _started(
    jobs: Mapping[Name, Callable[[], Any]], sources: Sequence[Path], cpus: int, gpus: int
) -> Iterator[tuple[Any, Name]]:
    import numpy as np
    import ray

    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_work)
    stored = functools.cache(lambda path: ray.put(np.asarray(archived(path))))  # once, however many jobs read it
    for name, job in jobs.items():
        try:
            content, paths = packed(job)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"The job {name!r} cannot be sent to a worker: {first_line(error)}.") from error
        yield task.remote(content, len(sources), *map(stored, (*sources, *paths))), name


def _work(job: bytes, package_count: int, *archives: Any) -> bytes:
    from ray import cloudpickle

    with tempfile.TemporaryDirectory(prefix="antivenom-job-") as folder:
        copies = [unpacked(archive, Path(folder, str(number))) for number, archive in enumerate(archives)]
        with importable(copies[:package_count]):  # the result too is pickled while its classes can be found
            return cloudpickle.dumps(opened(job, copies[package_count:])())


def _as_they_end(running: dict[Any, Name]) -> Iterator[tuple[Name, Any]]:
    import ray
    from ray.exceptions import RayError, RayTaskError

    failures: list[tuple[Name, RayError]] = []
    while running:
        (ended,), _ = ray.wait(list(running))
        name = running.pop(ended)
        try:
            yield name, pickle.loads(ray.get(ended))
        except RayError as error:
            failures.append((name, error))
    for name, failure in failures[:1]:
        if isinstance(failure, RayTaskError):
            raise failure.cause from failure
        raise RuntimeError(f"The job {name!r} was lost with its worker: {first_line(failure)}") from failure


def _cancel(tasks: Sequence[Any]) -> None:
    import ray

    for task in tasks:
        ray.cancel(task)
