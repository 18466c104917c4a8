"""Time and memory by shape and length. Prints two tables in docs/performance.md. Memory needs Linux.

python benchmarks/scaling.py [shapes] [memory]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers
from run import PEER_SCANS
from shapes import mamba_130m
from timing import backward, best_time, forward

import antivenom as av
from antivenom import demo, measure

# Batch, length, channels and state. No kernel was tuned on these.
SHAPES = [
    (1, 17, 1000, 16),
    (64, 17, 75, 5),
    (1, 1001, 333, 24),
    (64, 301, 130, 16),
    (3, 5003, 40, 7),
    (1, 1_000_000, 50, 16),
]
PEERS_HOLD = 10**8  # states; they keep every one


def ours(*operands: torch.Tensor) -> torch.Tensor:
    return av.selective_scan(*operands)[0]


def bench_shapes() -> None:
    print(
        "| Batch × length × channels × state | Forward | Over the faster peer | With backward | Over mambapy "
        "|\n|---|---|---|---|---|"
    )
    for batch, length, channels, size in SHAPES:
        x, dt = torch.randn(batch, length, channels), torch.rand(batch, length, channels) / 10
        inputs, cells = (x, dt, -torch.rand(channels, size), *torch.randn(2, batch, length, size)), []
        cases = {"forward": PEER_SCANS.values(), "backward": [PEER_SCANS["mambapy"]]}
        for case, peers in cases.items():
            scans = [ours, *(peers if x.numel() * size < PEERS_HOLD else [])]
            own, *others = (
                best_time(forward(f, *inputs) if case == "forward" else backward(f, x, *inputs), 0.5)[0] for f in scans
            )
            cells += [f"{own * 1e3:,.2f} ms", f"{min(others) / own:.0f}×" if others else "–"]
        print(f"| {batch} × {length:,} × {channels:,} × {size} |", " | ".join(cells), "|", flush=True)


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def traced(target: av.Target, tokens: torch.Tensor) -> None:
    assert measure.compare_runs(target, tokens, tokens.index_fill(1, torch.arange(10), 7)).stiv() > 0


def gradient(target: av.Target, tokens: torch.Tensor) -> None:
    embeddings = target.embed(tokens).requires_grad_()
    target.run(embeddings=embeddings, positions=slice(-1, None)).output.max().backward()
    assert embeddings.grad.any()


def cost(work: str, folder: str | Path, length: int) -> tuple[float, float, float]:
    """Seconds; and peak memory in GB, above that of the loaded model and in all."""
    transformers.logging.disable_progress_bar()
    target, tokens = av.load(folder), torch.randint(256, (1, length))
    globals()[work](target, tokens[:, :64])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak that loading set
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    globals()[work](target, tokens)
    return time.perf_counter() - start, (resident_bytes("VmHWM") - before) / 1e9, resident_bytes("VmHWM") / 1e9


def bench_memory() -> None:
    print("| Work | Tokens | Time | Memory added | Whole process |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        mamba_130m().save_pretrained(folder)
        cases = [
            *(
                ("Tracing a clean and an attacked stream, bundled model", "traced", demo.MODEL, n)
                for n in (10**5, 10**6)
            ),
            ("Input gradient, Mamba-130M shape", "gradient", folder, 32_768),
        ]
        for label, *case in cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, added, whole = fresh.submit(cost, *case).result()
            print(f"| {label} | {case[-1]:,} | {seconds:.1f} s | {added:.2f} GB | {whole:.2f} GB |", flush=True)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for name in sys.argv[1:] or ["shapes", "memory"]:
        {"shapes": bench_shapes, "memory": bench_memory}[name]()
        print()
