import importlib
from pathlib import Path

import pytest
import torch

import antivenom as av


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu")


def test_the_benchmark_gives_both_ratios(gpu, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpu.py", "--device", "cpu", "--small"])
    monkeypatch.setattr(gpu, "SECONDS_PER_ROUND", 0)
    gpu.main()
    *_, scan, attack = capsys.readouterr().out.splitlines()
    assert "× the floor" in scan and "× as fast" in attack


def test_a_wrong_scan_is_not_timed(gpu, monkeypatch):
    scan = av.selective_scan
    monkeypatch.setattr(av, "selective_scan", lambda x, *rest: scan(x if x.dtype == torch.float64 else -x, *rest))
    with pytest.raises(SystemExit, match="not timed"):
        gpu.scan_row(torch.device("cpu"), 1, 3, 4, 2)
