"""Timing a piece of work, alone or beside its peers."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

SECONDS_PER_CELL, MOST_RUNS = 4, 30

Work = Callable[[], Tensor]


def best_time(work: Work, allowance: float = SECONDS_PER_CELL) -> tuple[float, Tensor]:
    """The best of as many runs as fit the allowance, and of at least two unless the first takes 10 s."""
    times: list[float] = []
    while not times or (len(times) < MOST_RUNS and sum(times[1:]) < allowance and times[0] < 10):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(label: str, ours: Work, peers: dict[str, Work], target: float | None = None) -> None:
    our_time, our_result = best_time(ours)
    timed = {name: best_time(work) for name, work in peers.items()}
    for name, (_, result) in timed.items():
        error = (our_result - result).norm() / result.norm()
        # At its random start, the 24-layer model magnifies float32 rounding to about 1e-3.
        assert error < 1e-2, f"{label}: {name} gives another result ({error:.1e})"
    name, (peer_time, _) = min(timed.items(), key=lambda item: item[1][0])
    row(label, our_time, name, peer_time, f"{peer_time / our_time:.1f}×", f"{target}×" if target else "")


def row(label: str, ours: float, peer: str, peer_time: float, ratio: str, target: str) -> None:
    print(f"| {label} | {ours * 1e3:,.1f} ms | {peer}, {peer_time * 1e3:,.0f} ms | {ratio} | {target} |", flush=True)


def forward(function: Callable[..., Tensor], *inputs: Tensor) -> Work:
    return torch.no_grad()(partial(function, *inputs))


def backward(function: Callable[..., Tensor], weights: Tensor, *inputs: Tensor) -> Work:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return lambda: torch.autograd.grad(function(*leaves), leaves, weights)[0]


def best_seconds(works: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for name, work in list(works.items()) * rounds:
        time.sleep(0.1)  # idle threads of the last work go to sleep
        start = time.perf_counter()
        work()
        times[name].append(time.perf_counter() - start)
    return {name: min(each) for name, each in times.items()}
