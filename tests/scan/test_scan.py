import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import assert_matches_float64, relative_error, with_gradients

import antivenom as av
from antivenom.core.operands import Operands
from antivenom.scan import launch, scan
from antivenom.scan.reference import reference_scan


def random_inputs(batch=2, length=9, channels=6, state=3):
    x, dt = torch.randn(batch, length, channels), torch.rand(batch, length, channels)
    return (
        x,
        dt,
        -2 * torch.rand(channels, state),
        *torch.randn(2, batch, length, state),
        torch.randn(batch, channels, state),
    )


@given(
    length=st.integers(2, 100),
    group_width=st.integers(2, 140),
    groups=st.integers(1, 3),
    state=st.integers(1, 20),
    one_decay=st.booleans(),
    fused_ends=st.booleans(),
    paired=st.booleans(),
)
@example(length=1, group_width=1, groups=1, state=1, one_decay=False, fused_ends=True, paired=True)
@example(length=65, group_width=64, groups=2, state=128, one_decay=True, fused_ends=True, paired=False)
@example(length=512, group_width=128, groups=1, state=16, one_decay=False, fused_ends=False, paired=False)
def test_outputs_reductions_and_gradients_match_float64(
    length, group_width, groups, state, one_decay, fused_ends, paired
):
    torch.manual_seed(0)
    channels = groups * group_width
    x, dt, A, _, _, initial = random_inputs(2, length, channels, state)
    B, C = torch.randn(2, 2, length, groups, state)
    tensors = [initial, x, 4 * torch.randn_like(dt) if fused_ends else dt, A[:, :1] if one_decay else A, B, C]
    tensors += [torch.randn(channels), 3 * torch.randn_like(x)] if fused_ends else []

    def run(initial, *operands):
        y, final, sums = scan(Operands(*operands, raw_dt=fused_ends), initial, record=True, paired=paired)
        return y, final, *sums.unbind(-1)

    assert_matches_float64(run, tensors)


def test_float32_on_the_cpu_runs_on_the_kernels():
    y, _ = av.selective_scan(*(tensor.requires_grad_() for tensor in random_inputs()))
    assert type(y.grad_fn).__name__ == "_FusedScanBackward"


def test_reference_matches_a_geometric_series():
    ones = torch.ones(1, 20, 1, dtype=torch.float64)
    y, _ = av.selective_scan(ones, ones / 2, -ones[0, :1], ones, ones)
    decay = math.exp(-0.5)
    assert y.flatten().tolist() == pytest.approx([0.5 * (1 - decay**t) / (1 - decay) for t in range(1, 21)])


@pytest.mark.parametrize("steady", [False, True])
def test_slow_channels_do_not_drift_over_50000_steps(steady):
    x, dt, _, B, C, initial = random_inputs(1, 50_000, 8, 2)
    if steady:  # the same rounding error at every step is the hardest case
        x, dt, B, C = torch.ones_like(x), torch.full_like(dt, 0.7), torch.ones_like(B), torch.ones_like(C)
    inputs = x, dt / 100, -torch.logspace(-5, -1, 16).view(8, 2), B, C, initial
    found, expected = av.selective_scan(*inputs)[0], av.selective_scan(*(t.double() for t in inputs))[0]
    for channel in range(8):
        assert relative_error(found[0, -1000:, channel], expected[0, -1000:, channel]) < 1e-3


def test_strong_decay_stays_finite_and_exact():
    x, dt, A, B, C, initial = random_inputs(1, 512)
    inputs = x, torch.where(dt < 0.5, 1e-3, 10.0), torch.full_like(A, -1e8), B, C, initial
    found, expected = (with_gradients(av.selective_scan, inputs, dtype) for dtype in (torch.float32, torch.float64))
    for ours, exact in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-5, atol=1e-5)


def test_half_precision_does_not_overflow():
    def half(value, *shape):
        return torch.full(shape, value, dtype=torch.float16)

    y, _ = av.selective_scan(
        half(50, 1, 4, 2), half(10, 1, 4, 2), half(-1, 2, 16), half(20, 1, 4, 16), half(20, 1, 4, 16)
    )
    assert y.dtype == torch.float32
    assert y.flatten().tolist() == pytest.approx([3.2e6] * 8, rel=1e-3)


@pytest.mark.parametrize("operand", range(6))
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_input_shows_in_the_output(operand, value):
    inputs = random_inputs()
    inputs[operand].view(-1)[0] = value
    assert not av.selective_scan(*inputs)[0].isfinite().all()


def test_masked_steps_are_as_if_absent_whatever_they_hold():
    x, dt, A, B, C, initial = random_inputs()
    keep = torch.tensor([0, 0, 1, 1, 0, 1, 1, 0, 0]).bool()
    dirty = [tensor.where(keep[:, None], math.nan).requires_grad_() for tensor in (x, dt, B, C)]
    y, final = av.selective_scan(*dirty[:2], A, *dirty[2:], initial, mask=keep.expand(2, -1))
    expected_y, expected_final = av.selective_scan(x[:, keep], dt[:, keep], A, B[:, keep], C[:, keep], initial)
    torch.testing.assert_close((y[:, keep], final), (expected_y, expected_final))
    assert not y[:, ~keep].any()
    for gradient in torch.autograd.grad(y.sum() + final.sum(), dirty):
        assert gradient.isfinite().all() and not gradient[:, ~keep].any()


def test_final_state_alone_has_gradients_and_the_initial_state_is_kept():
    inputs = random_inputs()
    before = inputs[-1].clone()
    x, dt, A, B, C, initial = (tensor.requires_grad_() for tensor in inputs)
    found = torch.autograd.grad(av.selective_scan(x, dt, A, B, C, initial)[1].sum(), (x, initial))
    exact = reference_scan(Operands(x, dt, A, B[:, :, None], C[:, :, None]), initial, False, False)
    torch.testing.assert_close(found, torch.autograd.grad(exact.state.sum(), (x, initial)))
    assert torch.equal(initial, before)


def test_strided_and_broadcast_inputs():
    x, dt, A, B, C, initial = random_inputs()
    odd = (x.mT.contiguous().mT, dt[:1, :, :1].expand_as(dt), A.T.contiguous().T, B, C, initial[:1].expand_as(initial))
    torch.testing.assert_close(av.selective_scan(*odd), av.selective_scan(*(t.contiguous() for t in odd)))


def test_no_steps_leave_the_state_alone():
    *operands, initial = random_inputs(length=0)
    y, final = av.selective_scan(*operands, initial)
    assert y.shape == (2, 0, 6) and torch.equal(final, initial)


@pytest.mark.parametrize("operand", range(6))
def test_a_wrong_shape_is_refused_before_a_kernel_sees_it(operand):
    inputs = list(random_inputs())
    inputs[operand] = inputs[operand][:-1]
    with pytest.raises(av.InputError, match="shape"):
        av.selective_scan(*inputs)


def test_results_do_not_depend_on_threads(monkeypatch):
    inputs, threads = random_inputs(3, 70, 200, 16), torch.get_num_threads()

    def run(_=None):
        return with_gradients(av.selective_scan, inputs, torch.float32)

    expected = run()
    assert torch.get_num_threads() == threads
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(run, range(6)))
    monkeypatch.setattr(launch, "_torch_openmp", lambda: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    for result in [*results, run()]:
        torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_other_devices_run_the_reference():
    y, final = av.selective_scan(*(tensor.to("meta") for tensor in random_inputs()))
    assert y.is_meta and final.shape == (2, 6, 3)
