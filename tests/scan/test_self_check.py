import functools
import math
import sys
from types import SimpleNamespace

import pytest
import torch
from support import relative_error
from support.variants import MAMBA1
from torch.utils.checkpoint import checkpoint

from antivenom.core.operands import Operands
from antivenom.scan import gpu
from antivenom.scan.fused import fused_scan
from antivenom.scan.gpu.self_check import fault
from antivenom.scan.reference import reference_scan

CPU, VARIANT = torch.device("cpu"), MAMBA1._replace(record=True, paired=True)


def spoiled(field, change):
    def backend(*given):
        scanned = fused_scan(*given)
        return scanned._replace(**{field: change(getattr(scanned, field))})

    return backend


def test_a_sound_backend_passes_and_draws_none_of_the_callers_random_numbers():
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert fault(fused_scan, CPU, VARIANT) is None
    assert torch.get_rng_state().equal(before)


def test_a_first_check_inside_a_checkpoint_leaves_its_gradient_alone():
    checked = functools.cache(lambda: fault(reference_scan, CPU, VARIANT))

    def segment(x):
        squared = x * x
        assert checked() is None
        return squared.sin()

    x = torch.randn(3, requires_grad=True)
    checkpoint(segment, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x * (x * x).cos())


@pytest.mark.parametrize(
    ("field", "change", "named"),
    [
        ("y", lambda y: 1.001 * y, "y is"),
        ("state", lambda state: math.nan * state, "the final state"),
        ("sums", lambda sums: sums * torch.tensor([1, 1, 0, 1]), "the distance"),
        ("y", lambda y: 2 * y - y.detach(), "the gradient of"),
    ],
)
def test_a_wrong_result_or_gradient_is_named(field, change, named):
    assert fault(spoiled(field, change), CPU, VARIANT).startswith(named)


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [(SimpleNamespace(triton_scan=spoiled("y", torch.neg)), "y is off by 2"), (None, "ModuleNotFoundError")],
)
def test_kernels_that_are_wrong_or_absent_are_announced_and_not_used(kernels, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "antivenom.scan.gpu.fused", kernels)
    monkeypatch.setattr(gpu, "trusted_backend", gpu.trusted_backend.__wrapped__)
    operands = VARIANT.sample(2, 5, 1, 3)
    state, ops = operands.pop("state"), Operands(**operands, raw_dt=True)
    with pytest.warns(RuntimeWarning, match=cause):
        found = gpu.gpu_scan(ops, state, True, True)
    assert relative_error(found.y, reference_scan(ops, state, True, True).y) < 1e-6
