"""Streams at the Mamba-130M shape, beside llama.cpp. Prints the table in docs/performance.md.

python benchmarks/serving.py [--llama-bench PATH]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx
import torch
import transformers
from llama_cpp import llama_rate, write_gguf
from shapes import mamba_130m
from timing import best_seconds

import antivenom as av
from antivenom.core.choices import Defence
from antivenom.core.defences import Defences
from antivenom.core.heap import keep_freed_memory
from antivenom.data.supply import Supply
from antivenom.guard import calibration
from antivenom.guard.defended import defend
from antivenom.scan.launch import dismiss_team
from antivenom.serve.home import Home

TOKENS, STREAMS, ROUNDS = 48, 32, 5


def generated(streams: av.Streams, prompt: int) -> list[int]:
    stream = streams.open("user").stream
    streams.feed("user", stream, 0, tokens=[prompt])
    tokens = streams.generate("user", stream, 1, count=TOKENS - 1).tokens
    streams.close("user", stream)
    return tokens


def with_monitors(model: av.Target) -> av.Target:
    """Calibrated on a few random streams: their cost does not depend on that."""
    supply, names = Supply([torch.randint(50_000, (4096,))]), [Defence.TRAJECTORY, Defence.CAPACITY]
    with mock.patch.multiple(calibration, _LENGTH=256, _FEWEST_STREAMS=4, _STEPS=0):
        return defend(
            model, Defences(watched=calibration.calibrate_monitors(model, names, supply, supply, torch.Generator()))
        )


def over_http(folder: Path) -> tuple[float, float, float]:
    """Tokens a second of one stream and of many, and the median seconds of a reset."""
    key = Home(folder / "home").add_key("user")
    command = [sys.executable, "-m", "antivenom", "serve", str(folder), "--port", "0", "--home", str(folder / "home")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(STREAMS) as callers:
        url, resets = next(line for line in server.stdout if "http://" in line).split()[-1], []
        client = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False)

        def session(count: int) -> str:
            stream = f"/v1/streams/{client.post('/v1/streams').json()['stream']}"
            client.post(f"{stream}/feed", json={"step": 0, "tokens": [1]}).raise_for_status()
            client.post(f"{stream}/generate", json={"step": 1, "count": count - 1}).raise_for_status()
            return stream

        try:
            one = best_seconds({"": lambda: session(TOKENS)}, 3)[""]
            many = best_seconds({"": lambda: list(callers.map(session, [TOKENS] * STREAMS))}, 2)[""]
            for stream in [session(2) for _ in range(20)]:
                resets.append(
                    client.post(f"{stream}/reset", json={"step": 2}).raise_for_status().elapsed.total_seconds()
                )
        finally:
            server.terminate()
            server.communicate()
    return TOKENS / one, STREAMS * TOKENS / many, statistics.median(resets)


def main(llama_bench: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(STREAMS) as callers:
        (stock := mamba_130m()).save_pretrained(folder := Path(scratch))
        write_gguf(stock, folder / "model.gguf")
        model, prompt = av.load(folder), torch.randint(50_000, (512,)).tolist()
        with av.Streams(model) as plain, av.Streams(with_monitors(model)) as watched:
            dismiss_team()
            pools = {"plain": plain, "watched": watched}
            works = {
                "one": lambda each: generated(each, 1),
                "many": lambda each: list(callers.map(generated, [each] * STREAMS, range(1, STREAMS + 1))),
                "read": lambda each: each.feed("user", each.open("user").stream, 0, tokens=prompt),
            }
            one, many, read = (
                best_seconds(
                    {name: lambda each=each, work=work: work(each) for name, each in pools.items()},
                    3 if label == "many" else 8,
                )
                for label, work in works.items()
            )
            assert works["many"](plain)[0][:8] == generated(plain, 1)[:8], "neighbours changed a stream's tokens"
        peer = llama_rate(llama_bench, folder / "model.gguf", generated=TOKENS) if llama_bench else float("nan")
        http_one, http_many, reset = over_http(folder)
    rate, total = TOKENS / one["plain"], STREAMS * TOKENS / many["plain"]
    costs = ", ".join(f"{each['watched'] / each['plain'] - 1:+.1%}" for each in (one, many, read))
    print(f"""| Work | Library | HTTP | Target |
|---|---|---|---|
| One stream, tokens a second | {rate:.1f} | {http_one:.1f} | |
| Over llama.cpp's {peer:.1f} | {rate / peer:.2f}× | {http_one / peer:.2f}× | 0.9× |
| {STREAMS} streams together, over one | {total / rate:.1f}× | {http_many / http_one:.1f}× | 8× |
| Both monitors: on one stream, on {STREAMS}, on reading 512 tokens | {costs} | | 3% |
| A reset, with its log entry; median | | {1000 * reset:.1f} ms | 5 ms |""")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", default=shutil.which("llama-bench"), help="as in conda-forge's llama.cpp")
    transformers.logging.disable_progress_bar()
    keep_freed_memory()
    main(parser.parse_args().llama_bench)
