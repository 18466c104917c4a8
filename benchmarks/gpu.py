"""The scan beside its memory-bandwidth floor, and an attack step beside transformers, on one device in one run.

python benchmarks/gpu.py [--device cuda] [--small]
"""

import argparse
import importlib.util
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import MambaConfig, MambaForCausalLM

import antivenom as av
from antivenom.attacks.continuous import score_and_gradient
from antivenom.models.placement import find_device

ROUNDS, SECONDS_PER_ROUND = 5, 0.1
CUSTOM_KERNELS = ("mamba_ssm", "causal_conv1d")  # transformers uses these where it finds them


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """The median of several rounds. Within a round, launches overlap with the device's work, as they do in use."""

    def each_of(calls: int) -> float:
        torch.get_device_module(device).synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize(device)
        return (time.perf_counter() - start) / calls

    each_of(1)  # compiles, and checks the kernels
    calls = max(1, int(SECONDS_PER_ROUND / each_of(1)))
    return statistics.median(each_of(calls) for _ in range(ROUNDS))


def require_close(label: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    error = float((found.cpu() - expected.cpu()).norm() / expected.norm().cpu())
    if not error < tolerance:
        raise SystemExit(f"{label} is off by {error:.1e}, so it is not timed.")


@torch.no_grad()
def scan_row(device: torch.device, batch: int, length: int, channels: int, size: int) -> tuple[str, ...]:
    """The floor is the time of a copy that moves as many bytes as the scan must read and write."""
    x, dt = torch.randn(batch, length, channels), torch.rand(batch, length, channels) / 10
    A, (B, C) = -torch.arange(1.0, size + 1).repeat(channels, 1), torch.randn(2, batch, length, size)
    inputs = [tensor.to(device) for tensor in (x, dt, A, B, C)]
    results = av.selective_scan(*inputs)
    exact, _ = av.selective_scan(*(tensor.double() for tensor in (x[-1:], dt[-1:], A, B[-1:], C[-1:])))
    require_close("The scan", results[0][-1:], exact, 1e-5)
    source = torch.randn(sum(tensor.numel() for tensor in (*inputs, *results)) // 2, device=device)
    floor = seconds(partial(torch.empty_like(source).copy_, source), device)
    ours = seconds(partial(av.selective_scan, *inputs), device)
    return (
        f"Scan {batch}×{length}×{channels}×{size}, forward",
        f"{ours * 1e3:,.3f} ms",
        f"a copy at {2 * source.nbytes / floor / 1e9:,.0f} GB/s, {floor * 1e3:,.3f} ms",
        f"{ours / floor:.1f}× the floor",
        "at most 4×",
    )


def attack_row(device: torch.device, model: MambaForCausalLM, length: int) -> tuple[str, ...]:
    """As in an audit, the embeddings start on the CPU and their gradient ends there."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        target = av.load(folder, device=str(device))
    model.to(device)
    tokens, answers = torch.randint(model.config.vocab_size, (1, length + 16)).split([length, 16], 1)
    point, read = target.embed(tokens), slice(-answers.shape[1], None)

    def step(logits: Callable[[Tensor], Tensor]) -> Tensor:
        return score_and_gradient(lambda leaf: cross_entropy(logits(leaf).mT, answers), point)[1]

    def stock_logits(leaf: Tensor) -> Tensor:
        return model(inputs_embeds=leaf.to(device), use_cache=False, logits_to_keep=answers.shape[1]).logits.cpu()

    ours, stock = (
        partial(step, lambda leaf: target.run(embeddings=leaf, positions=read).output),
        partial(step, stock_logits),
    )
    require_close("The gradient", ours(), stock(), 1e-2)  # a deep model at its random start magnifies rounding
    our_time, stock_time = seconds(ours, device), seconds(stock, device)
    return (
        f"Attack step, {target.parameter_count:,} parameters, {length} tokens",
        f"{our_time * 1e3:,.1f} ms",
        f"transformers, {stock_time * 1e3:,.1f} ms",
        f"{stock_time / our_time:.1f}× as fast",
        "at least 10×",
    )


def table(device: torch.device, small: bool) -> list[tuple[str, ...]]:
    torch.manual_seed(0)
    if small:
        model = MambaForCausalLM(MambaConfig(vocab_size=64, hidden_size=16, num_hidden_layers=1))
        return [scan_row(device, 2, 17, 24, 16), attack_row(device, model.eval().requires_grad_(False), 17)]
    from shapes import mamba_130m

    return [scan_row(device, 8, 2048, 1536, 16), attack_row(device, mamba_130m(), 512)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="Tiny shapes, only to see that it runs.")
    arguments = parser.parse_args()
    if found := next(filter(importlib.util.find_spec, CUSTOM_KERNELS), None):
        parser.error(f"The comparison is with transformers without custom kernels. Uninstall {found}.")
    try:
        device = find_device(arguments.device)
    except av.InputError as error:
        parser.error(str(error))
    warnings.filterwarnings("error", "The Triton scan failed")  # or plain PyTorch would be timed in its place
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}\n")
    for row in (
        ("Work", "antivenom", "Beside", "Ratio", "Goal on an H100"),
        ("---",) * 5,
        *table(device, arguments.small),
    ):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
