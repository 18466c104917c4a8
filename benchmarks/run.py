"""antivenom beside transformers and mambapy, in one run. Prints the table in docs/performance.md.

python benchmarks/run.py [scan] [mamba] [mamba2] [vision] [memory]
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers
from mambapy.pscan import pscan
from shapes import VISION_SHAPES, mamba2_130m, mamba_130m
from torch import Tensor
from transformers.models.mamba.modeling_mamba import mamba_selective_scan

import antivenom as av
from antivenom.core.operands import Operands, Scanned
from antivenom.measure import compare_runs

LENGTH, LONG = 512, 32_768
SECONDS_PER_CELL, MOST_RUNS = 4, 30

Work = Callable[[], Tensor]


def best_time(work: Work) -> tuple[float, Tensor]:
    """The best of as many runs as fit the allowance, and of at least two unless the first takes 20 s."""
    times: list[float] = []
    while not times or (len(times) < MOST_RUNS and sum(times[1:]) < SECONDS_PER_CELL and times[0] < 20):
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
    cells = (label, f"{our_time * 1e3:,.1f} ms", f"{name}, {peer_time * 1e3:,.0f} ms", f"{peer_time / our_time:.1f}×")
    print("|", " | ".join(cells), "|", f"{target}× |" if target else "|", flush=True)


def forward(function: Callable[..., Tensor], *inputs: Tensor) -> Work:
    return torch.no_grad()(partial(function, *inputs))


def backward(function: Callable[..., Tensor], weights: Tensor, *inputs: Tensor) -> Work:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return lambda: torch.autograd.grad(function(*leaves), leaves, weights)[0]


def stock_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    return mamba_selective_scan(x.mT, dt.mT, A, B.mT, C.mT).mT


def parallel_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    states = pscan(torch.exp(dt[..., None] * A), (dt * x)[..., None] * B[:, :, None])
    return (states @ C[..., None])[..., 0]


PEER_SCANS = {"transformers": stock_scan, "mambapy": parallel_scan}


def bench_scan() -> None:
    x, dt, B, C = (torch.randn(1, LENGTH, 1536), torch.rand(1, LENGTH, 1536) / 10, *torch.randn(2, 1, LENGTH, 16))
    inputs, weights = (x, dt, -torch.arange(1.0, 17).repeat(1536, 1), B, C), torch.randn_like(x)

    def ours(*operands: Tensor) -> Tensor:
        return av.selective_scan(*operands)[0]

    compare(
        "Scan 1×512×1536×16, forward",
        forward(ours, *inputs),
        {n: forward(f, *inputs) for n, f in PEER_SCANS.items()},
        25,
    )
    gradients = {name: backward(function, weights, *inputs) for name, function in PEER_SCANS.items()}
    compare("The same, forward and backward", backward(ours, weights, *inputs), gradients, 40)


def bench_model(label: str, model: transformers.PreTrainedModel, targets: tuple[float, float]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        target = av.load(folder)
        embeddings = target.embed(torch.randint(50_000, (1, LENGTH)))
        weights = torch.randn(1, LENGTH, model.config.vocab_size)

        def ours(embeddings: Tensor) -> Tensor:
            return target.run(embeddings=embeddings).output

        def stock(embeddings: Tensor, mambapy: bool = False) -> Tensor:
            for layer in model.backbone.layers:
                layer.mixer.use_mambapy = mambapy
            return model(inputs_embeds=embeddings, use_cache=False).logits

        peers = {"transformers": stock}
        if model.config.model_type == "mamba":
            peers["transformers with mambapy"] = partial(stock, mambapy=True)
        forwards = {name: forward(function, embeddings) for name, function in peers.items()}
        compare(f"{label}, 512 tokens, forward", forward(ours, embeddings), forwards, targets[0])
        # Without mambapy, one Mamba gradient takes minutes, as the scan's row suggests.
        name, best = list(peers.items())[-1]
        gradients = {name: backward(best, weights, embeddings)}
        compare("The same, forward and input gradient", backward(ours, weights, embeddings), gradients, targets[1])


def bench_vision(label: str, model: torch.nn.Module) -> None:
    """The same model both times; the peers take over its scans and nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), f"{folder}/weights.pth")
        target = av.load(f"{folder}/weights.pth")
    images, weights = torch.rand(1, 3, 224, 224), torch.randn(1, 1000)

    def ours(images: Tensor) -> Tensor:
        return target.run(images).output

    def on_peer(peer_scan: Callable[..., Tensor], images: Tensor) -> Tensor:
        def scan(ops: Operands, state: Tensor, **_: bool) -> Scanned:
            y = peer_scan(ops.x, ops.step_sizes, ops.A, ops.B[:, :, 0], ops.C[:, :, 0]) + ops.D * ops.x
            return Scanned(y if ops.z is None else y * torch.nn.functional.silu(ops.z), state, None)

        with mock.patch("antivenom.models.passage.scan", scan):
            return ours(images)

    peers = {name: partial(on_peer, peer_scan) for name, peer_scan in PEER_SCANS.items()}
    compare(f"{label}, one image, forward", forward(ours, images), {n: forward(f, images) for n, f in peers.items()}, 5)
    gradients = {"mambapy": backward(peers["mambapy"], weights, images)}
    compare("The same, forward and input gradient", backward(ours, weights, images), gradients, 5)


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def long_stiv(folder: str) -> tuple[float, float]:
    """Seconds, and the growth in peak memory from after loading the weights, in GB. Linux only."""
    target = av.load(folder)
    clean = torch.randint(50_000, (1, LONG))
    attacked = clean.index_fill(1, torch.arange(100, 110), 7)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak that loading set
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    assert compare_runs(target, clean, attacked).stiv() > 0
    return time.perf_counter() - start, (resident_bytes("VmHWM") - before) / 1e9


def bench_memory() -> None:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        mamba_130m().save_pretrained(folder)
        seconds, growth = fresh.submit(long_stiv, folder).result()
    print(
        f"| StIV over 32,768 tokens, Mamba-130M shape | {growth:.2f} GB above the weights, {seconds:.0f} s | | | 1 GB |"
    )


BENCHMARKS = {
    "scan": bench_scan,
    "mamba": lambda: bench_model("Mamba-130M shape", mamba_130m(), (6, 8)),
    "mamba2": lambda: bench_model("Mamba-2-130M shape", mamba2_130m(), (2, 2)),
    "vision": lambda: [bench_vision(label, build()) for label, build in VISION_SHAPES.items()],
    "memory": bench_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | antivenom | Fastest peer | Ratio | Target |\n|---|---|---|---|---|")
    for name in names:
        BENCHMARKS[name]()
