"""antivenom beside transformers and mambapy, in one run. Prints the table in docs/performance.md.

python benchmarks/run.py [scan] [mamba] [mamba2] [vision] [--compile] [--llama-bench PATH]
"""

import argparse
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers
from llama_cpp import llama_rate, write_gguf
from mambapy.pscan import pscan
from shapes import VISION_SHAPES, mamba2_130m, mamba_130m
from timing import Work, backward, best_seconds, compare, forward, row
from torch import Tensor
from transformers.models.mamba.modeling_mamba import mamba_selective_scan

import antivenom as av
from antivenom.core.operands import Operands, Scanned
from antivenom.scan.linear import linear

LENGTH, COMPILE_SECONDS = 512, 120


def stock_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    return mamba_selective_scan(x.mT, dt.mT, A, B.mT, C.mT).mT


def parallel_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    states = pscan(torch.exp(dt[..., None] * A), (dt * x)[..., None] * B[:, :, None])
    return (states @ C[..., None])[..., 0]


PEER_SCANS = {"transformers": stock_scan, "mambapy": parallel_scan}


class TooSlow(BaseException):
    """Not an Exception, since the compiler would catch that and carry on."""


def compiled(peers: dict[str, Work]) -> dict[str, Work]:
    """Those whose first call, which compiles, works and ends in time."""

    def give_up(*_: object) -> None:
        raise TooSlow(f"not compiled in {COMPILE_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    ready = {}
    for name, work in peers.items():
        signal.alarm(COMPILE_SECONDS)
        try:
            work()
            ready[f"{name}, compiled"] = work
        except (Exception, TooSlow) as error:
            print(f"{name} under torch.compile: {str(error).splitlines()[0]}", file=sys.stderr)
        signal.alarm(0)
    return ready


def side_by_side(label: str, ours: Work, peers: dict[str, Work], target: float, compiles: bool) -> None:
    if peers := compiled(peers) if compiles else peers:
        compare(label, ours, peers, 2 if compiles else target)


def bench_scan(compiles: bool = False) -> None:
    x, dt, B, C = (torch.randn(1, LENGTH, 1536), torch.rand(1, LENGTH, 1536) / 10, *torch.randn(2, 1, LENGTH, 16))
    inputs, weights = (x, dt, -torch.arange(1.0, 17).repeat(1536, 1), B, C), torch.randn_like(x)

    def ours(*operands: Tensor) -> Tensor:
        return av.selective_scan(*operands)[0]

    scans = {name: torch.compile(scan) if compiles else scan for name, scan in PEER_SCANS.items()}
    forwards = {name: forward(scan, *inputs) for name, scan in scans.items()}
    side_by_side("Scan 1×512×1536×16, forward", forward(ours, *inputs), forwards, 40, compiles)
    gradients = {name: backward(scan, weights, *inputs) for name, scan in scans.items()}
    side_by_side("The same, forward and backward", backward(ours, weights, *inputs), gradients, 75, compiles)


def products_alone(model: transformers.PreTrainedModel) -> Work:
    """Each linear layer on an input of the right shape, by the fastest product at hand. The head sees one position."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    inputs = {layer.in_features: torch.randn(LENGTH, layer.in_features) for layer in layers}
    return forward(
        lambda: [
            linear(inputs[each.in_features][: 1 if each is model.lm_head else None], each.weight).shape
            for each in layers
        ]
    )


def bench_model(
    label: str,
    model: transformers.PreTrainedModel,
    targets: tuple[float, float],
    compiles: bool = False,
    llama: str | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        target = av.load(folder)
        embeddings = target.embed(torch.randint(50_000, (1, LENGTH)))
        weights = torch.randn(1, LENGTH, model.config.vocab_size)
        for layer in model.backbone.layers if compiles else ():
            layer.compile()  # the layers are alike, so this compiles once

        def ours(embeddings: Tensor, last: int = 0, record: av.Record | None = None) -> Tensor:
            return target.run(embeddings=embeddings, positions=slice(-last, None), record=record).output

        def stock(embeddings: Tensor, last: int = 0, mambapy: bool = False) -> Tensor:
            for layer in model.backbone.layers:
                layer.mixer.use_mambapy = mambapy
            return model(inputs_embeds=embeddings, use_cache=False, logits_to_keep=last).logits

        peers = {"transformers": stock}
        if model.config.model_type == "mamba":
            peers["transformers with mambapy"] = partial(stock, mambapy=True)
        for last, logits in ((1, "the last position's logits"), (0, "all logits"))[compiles:]:
            forwards = {name: forward(partial(function, last=last), embeddings) for name, function in peers.items()}
            side_by_side(
                f"{label}, 512 tokens, forward, {logits}",
                forward(ours, embeddings, last),
                forwards,
                targets[0],
                compiles,
            )
        # Without mambapy, one Mamba gradient takes minutes, as the scan's row suggests.
        name, best = list(peers.items())[-1]
        gradients = {name: backward(best, weights, embeddings)}
        side_by_side(
            "The same, with the input gradient", backward(ours, weights, embeddings), gradients, targets[1], compiles
        )
        if compiles:
            return
        pair = embeddings.repeat(2, 1, 1)
        works = {
            "plain": forward(ours, embeddings, 1),
            "products": products_alone(model),
            "pair": forward(ours, pair, 1),
            "recorded": forward(ours, pair, 1, av.Record(distance=True)),
        }
        took = best_seconds(works, 7)
        row(
            "Forward, over its matrix products alone",
            took["plain"],
            "products",
            took["products"],
            f"{took['plain'] / took['products']:.2f}× their time",
            "1.4×",
        )
        row(
            "A clean and an attacked row, recording norms and distances",
            took["recorded"],
            "a plain run",
            took["pair"],
            f"{took['recorded'] / took['pair'] - 1:+.0%}",
            "15%",
        )
        if llama:
            write_gguf(model, file := Path(folder) / "model.gguf")
            peer = LENGTH / llama_rate(llama, file, prompt=LENGTH)
            row("Forward, beside llama.cpp", took["plain"], "llama.cpp", peer, f"{peer / took['plain']:.1f}×", "6×")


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


BENCHMARKS: dict[str, Callable[[argparse.Namespace], object]] = {
    "scan": lambda given: bench_scan(given.compile),
    "mamba": lambda given: bench_model("Mamba-130M shape", mamba_130m(), (10, 12), given.compile, given.llama_bench),
    "mamba2": lambda given: bench_model("Mamba-2-130M shape", mamba2_130m(), (3, 3), given.compile),
    "vision": lambda given: [
        bench_vision(label, build()) for label, build in VISION_SHAPES.items() if not given.compile
    ],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    parser.add_argument("--compile", action="store_true", help="put the peers under torch.compile")
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"), help="as in conda-forge's llama.cpp")
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | antivenom | Fastest peer | Ratio | Target |\n|---|---|---|---|---|")
    for name in given.names or BENCHMARKS:
        BENCHMARKS[name](given)
