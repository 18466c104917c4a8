"""The Triton kernels, on a GPU or, with TRITON_INTERPRET=1, in Triton's interpreter."""

import math

import pytest
import torch
from support import relative_error
from support.variants import EVERY_VARIANT, MAMBA1, MAMBA2, PLAIN, VMAMBA

import antivenom as av
from antivenom.scan import gpu
from antivenom.scan.gpu.self_check import errors

triton = pytest.importorskip("triton")
fused = pytest.importorskip("antivenom.scan.gpu.fused")
INTERPRETED = triton.knobs.runtime.interpret
DEVICE = torch.device("cpu" if INTERPRETED else "cuda:0")
pytestmark = [
    pytest.mark.skipif(not INTERPRETED and not torch.cuda.is_available(), reason="needs a GPU, or TRITON_INTERPRET=1"),
    pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered", "error:The Triton scan failed"),
]


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    """Whatever a kernel leaves unwritten shows as NaN."""
    empty = torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *given, **named: empty(*given, **named).fill_(math.nan))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    if INTERPRETED:
        monkeypatch.setattr("antivenom.scan.runs_on_gpu", lambda state, *_: state.dtype == torch.float32)


@pytest.fixture
def unchecked(as_on_a_gpu, monkeypatch):
    """The self-check takes seconds in the interpreter, for each variant."""
    monkeypatch.setattr(gpu, "trusted_backend", lambda *_: fused.triton_scan)


def assert_matches_float64(variant, *shape):
    found = errors(fused.triton_scan, DEVICE, variant, variant.sample(*shape))
    assert not {name: error for name, error in found.items() if not error < 1e-5}


def plain_inputs(*shape, size=3):
    sample = PLAIN._replace(size=size).sample(*shape)
    return [sample[name].to(DEVICE) for name in ("x", "dt", "A", "B", "C", "state")]


def in_float64(inputs):
    return av.selective_scan(*(tensor.cpu().double() for tensor in inputs))


@pytest.mark.parametrize("variant", EVERY_VARIANT, ids=str)
def test_every_variant_matches_float64(variant):
    assert_matches_float64(variant, 2, 3, 1, 3)


@pytest.mark.parametrize(
    "variant",
    [MAMBA1._replace(record=True, paired=True), MAMBA2._replace(size=20, record=True), VMAMBA],
    ids=["mamba1", "mamba2", "vmamba"],
)
@pytest.mark.parametrize(
    ("batch", "length", "groups", "group_width"),
    [(2, 1, 1, 1), (6, 17, 1, 7), (2, 32, 1, 8), (2, 65, 1, 3), (2, 2, 3, 19), (2, 2, 1, 131)],
)
def test_odd_shapes_match_float64(variant, batch, length, groups, group_width):
    assert_matches_float64(variant, batch, length, groups, group_width)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_backward_pass_in_several_spans(batch, monkeypatch):
    monkeypatch.setattr(fused, "_PARTIAL_SUMS", 1)
    assert_matches_float64(MAMBA1._replace(record=True), batch, 70 // batch + 10, 2, 9)


def test_the_scan_function_checks_the_kernels_once_and_then_runs_them(as_on_a_gpu):
    gpu.trusted_backend.cache_clear()
    inputs = plain_inputs(2, 5, 1, 3)
    with torch.inference_mode():
        unrecorded = av.selective_scan(*inputs)
    y, final = av.selective_scan(*(tensor.requires_grad_() for tensor in inputs))
    assert type(y.grad_fn).__name__ == "_TritonScanBackward" and gpu.trusted_backend.cache_info().misses == 1
    assert y.equal(unrecorded[0]) and final.equal(unrecorded[1])


def test_masked_steps_are_as_if_absent_whatever_they_hold(unchecked):
    x, dt, A, B, C, initial = plain_inputs(2, 9, 1, 5)
    keep, before = torch.tensor([0, 0, 1, 1, 0, 1, 1, 0, 0], device=DEVICE).bool(), initial.clone()
    dirty = [tensor.clone() for tensor in (x, dt, B, C)]
    for tensor in dirty:
        tensor[:, ~keep] = math.nan
        tensor.requires_grad_()
    y, final = av.selective_scan(*dirty[:2], A, *dirty[2:], initial, mask=keep.expand(2, -1))
    expected = in_float64((x[:, keep], dt[:, keep], A, B[:, keep], C[:, keep], initial))
    assert relative_error(y[:, keep].cpu(), expected[0]) < 1e-5 and relative_error(final.cpu(), expected[1]) < 1e-5
    assert not y[:, ~keep].any() and initial.equal(before)
    for gradient in torch.autograd.grad(final.sum(), dirty):
        assert gradient.isfinite().all() and not gradient[:, ~keep].any()


def test_strided_and_broadcast_inputs(unchecked):
    x, dt, A, B, C, initial = plain_inputs(2, 4, 1, 5)
    odd = x.mT.contiguous().mT, dt[:1, :, :1].expand_as(dt), A.T.contiguous().T, B, C, initial[:1].expand_as(initial)
    assert relative_error(av.selective_scan(*odd)[0].cpu(), in_float64(odd)[0]) < 1e-5


def test_slow_channels_do_not_drift_and_strong_decay_is_exact(unchecked):
    """Multiplying by the rounded decay would leave these about 4e-5 out."""
    x, dt, _, B, C, initial = plain_inputs(1, 1000, 1, 8, size=2)
    A = -torch.cat([torch.logspace(-3.3, -2, 14), torch.tensor([30, 1e8])]).view(8, 2).to(DEVICE)
    inputs = 0 * x, torch.full_like(dt, 0.7), A, B, C, initial
    found, expected = av.selective_scan(*inputs)[1].cpu().double(), in_float64(inputs)[1]
    torch.testing.assert_close(found[0, 1:], expected[0, 1:], rtol=5e-6, atol=0)


@pytest.mark.parametrize("operand", range(6))
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_input_shows_in_the_output(operand, value, unchecked):
    inputs = plain_inputs(1, 2, 1, 3)
    inputs[operand].view(-1)[0] = value
    assert not av.selective_scan(*inputs)[0].isfinite().all()


@pytest.mark.parametrize("family", ["mamba", "mamba2"])
def test_a_model_gives_the_same_trace_and_gradient_as_on_the_cpu_kernels(family, checkpoint, request):
    def results(model):
        point = model.embed(torch.tensor([[5, 6, 7, 8], [5, 9, 7, 8]])).requires_grad_()
        mask, site = torch.tensor([[1, 1, 0, 1]] * 2), model.sites[0]
        edit = av.AddToState(site.name, 1, torch.ones(site.channels, site.state_size))
        run = model.run(None, mask, embeddings=point, record=av.Record(distance=True), edits=[edit])
        trace = run.trace[model.sites[-1].name]
        entries = av.Follow({site.name: (torch.tensor([0, 3]), torch.tensor([1, 2]))})
        found = run.output, trace.norm, trace.step_change, trace.step_size, trace.distance, trace.final_state
        gradient = torch.autograd.grad(sum(each.sum() for each in found), point)
        return *found, *gradient, model.run(embeddings=point, record=entries).followed

    expected, placed = results(av.load(checkpoint(family))), av.load(checkpoint(family), device=str(DEVICE))
    request.getfixturevalue("unchecked")
    for found, exact in zip(results(placed), expected, strict=True):
        assert relative_error(found, exact.double()) < 1e-4
