import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_matches_float64, relative_error

import antivenom as av
from antivenom.scan.convolution import causal_convolution
from antivenom.scan.linear import linear
from antivenom.scan.normalisation import rms_norm


@given(length=st.integers(1, 80), channels=st.integers(2, 140), taps=st.integers(1, 6), masked=st.booleans())
def test_convolution(length, channels, taps, masked):
    torch.manual_seed(0)
    mask = torch.rand(3, length) < 0.6 if masked else None
    tensors = (
        torch.randn(3, length, channels),
        torch.randn(3, taps - 1, channels),
        torch.randn(channels, taps),
        torch.randn(channels),
    )
    assert_matches_float64(lambda *inputs: causal_convolution(*inputs, mask), tensors)


@given(width=st.integers(3, 200), groups=st.integers(1, 3))
def test_normalisation(width, groups):
    torch.manual_seed(0)
    tensors = torch.randn(2, 5, width * groups), torch.randn(width * groups)
    assert_matches_float64(lambda x, weight: [rms_norm(x, weight, 1e-5, groups)], tensors)


@pytest.mark.parametrize("layout", ["plain", "transposed", "sliced"])
def test_linear(layout):
    def run(x, weight, bias):
        weights = {"plain": weight[:130], "transposed": weight[:130].T, "sliced": weight[::2]}
        return [linear(x[:, :, ::2], weights[layout], bias[::2])]

    assert_matches_float64(run, (torch.randn(3, 67, 260), torch.randn(260, 130), torch.randn(260)))


def run_a_kernel(**environment):
    """In a new process; returns how often the kernel came from the disk cache."""
    script = (
        "import torch; from antivenom.scan import normalisation as n;"
        "assert n.rms_norm(torch.full((1, 4), 3.0), torch.ones(4), 0.0).allclose(torch.ones(1, 4));"
        "print(n.__file__, sum(n._normalise.stats.cache_hits.values()))"
    )
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=inherited | environment, capture_output=True, text=True, check=True
    )
    source, hits = done.stdout.rsplit(maxsplit=1)
    assert source.startswith(environment["PYTHONPATH"])
    return int(hits)


def test_kernels_are_cached_and_run_from_a_read_only_install(tmp_path):
    site, blocked = tmp_path / "site", tmp_path / "a-file"
    shutil.copytree(Path(av.__file__).parent, site / "antivenom", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in each folder's place stops even root from writing there.
    (site / "antivenom/scan/__pycache__").touch()
    blocked.touch()

    def run(home):
        return run_a_kernel(PYTHONPATH=str(site), HOME=str(home), XDG_CACHE_HOME=str(home))

    assert [run(blocked), run(tmp_path / "home"), run(tmp_path / "home")] == [0, 0, 1]


@pytest.mark.parametrize("shape", [(1027, 517), (4, 2**17 + 3), (2**15 + 1, 17)])
def test_the_product_of_one_row(shape):
    x, weight, bias = torch.randn(1, 1, shape[1]), torch.randn(shape), torch.randn(shape[0])
    with torch.no_grad():
        assert relative_error(linear(x, weight, bias), x.double() @ weight.double().T + bias) < 1e-5
