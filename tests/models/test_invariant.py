import math

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import torch
from support import relative_error

import antivenom as av
from antivenom import measure
from antivenom.core.choices import Discretisation, Family, Init
from antivenom.core.operands import FixedOperands, as_rotations
from antivenom.models.invariant.layers import fresh_layer, own_tensors
from antivenom.scan import hippo
from antivenom.scan.fixed import convolution, recurrence
from antivenom.scan.forms import dynamics_of

FAMILIES = [family for family in Family if family.is_time_invariant]
every_layer = pytest.mark.parametrize(
    ("family", "init", "method"),
    [(family, Init.LEGS, method) for family in FAMILIES for method in Discretisation]
    + [(family, init, None) for family in (Family.S4, Family.S4D, Family.DSS, Family.S5) for init in list(Init)[1:]],
)


def layer_of(family, init, method):
    return fresh_layer(family, "layer", 3, 6, init, method).requires_grad_(False)


def run(system, x, state=None):
    ops = FixedOperands(x, system)
    return recurrence(ops, x.new_zeros(ops.state_shape) if state is None else state, False, False)


@every_layer
def test_convolution_and_recurrence_agree(family, init, method):
    system = layer_of(family, init, method).system()
    channels, inputs, size = system.B.shape
    x, state = torch.randn(2, 150, channels, inputs), torch.randn(2, channels, size)
    if inputs > 1:  # S5 has only the recurrence, so its kernel stands in
        matrix = measure.exact_system(system).convolution_matrix(150)[0]
        assert relative_error(run(system, x).y.flatten(1), x.flatten(1).double() @ matrix.T) < 1e-4
        return
    expected = run(system, x.double(), state.double())
    for found in (convolution(FixedOperands(x, system), state), run(system, x, state)):
        assert relative_error(found.y, expected.y) < 1e-4 and relative_error(found.state, expected.state) < 1e-4


@every_layer
def test_discretisation_and_peak_gain_are_scipys(family, init, method):
    layer = layer_of(family, init, method)
    continuous, system = dynamics_of(layer.form, own_tensors(layer)), layer.system()
    A = (as_rotations(continuous.A) if continuous.A.is_complex() else continuous.A)[0].numpy()
    C, D = system.C[0].numpy(), system.D[0].numpy()
    A, B, *_ = scipy.signal.cont2discrete((A, continuous.B[0].T.numpy(), C, D), 1, str(layer.method))
    np.testing.assert_allclose(system.dense_A[0], A, atol=1e-10)
    np.testing.assert_allclose(system.B[0].T, B, atol=1e-10)

    def gain(frequency):
        delay = np.exp(-2j * np.pi * np.atleast_1d(frequency))[:, None, None]
        return np.linalg.norm(D + C @ np.linalg.solve(np.eye(len(A)) - A * delay, B), 2, (1, 2))

    grid = np.concatenate([[0], np.geomspace(1e-7, 0.5, 8000)])
    best = gain(grid).argmax()
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    peak = -scipy.optimize.minimize_scalar(lambda f: -gain(f)[0], bounds=around, options={"xatol": 1e-12}).fun
    assert float(measure.exact_system(system).peak()[0][0]) == pytest.approx(peak, rel=1e-5)


@pytest.mark.parametrize("family", [Family.S4, Family.S4D, Family.DSS, Family.LMU])
def test_a_sinusoid_at_the_peak_attains_the_bound(family):
    system = layer_of(family, Init.COMPLEX, None).system()
    gains, frequencies = measure.exact_system(system).peak()
    wave = torch.exp(2j * math.pi * torch.arange(40_000, dtype=torch.float64)[:, None] * frequencies)
    ops = FixedOperands(torch.stack([wave.real, wave.imag])[..., None], system)
    y = convolution(ops, torch.zeros(ops.state_shape, dtype=torch.float64)).y
    torch.testing.assert_close(y[:, -1, :, 0].norm(dim=0), gains, rtol=1e-4, atol=0)


def test_s4_starts_as_hippo_legs():
    layer, (A, _) = layer_of(Family.S4, Init.LEGS, None), hippo.legs(6)
    dynamics = dynamics_of(layer.form, own_tensors(layer))
    found = dynamics.A[0] / dynamics.dt[0]
    torch.testing.assert_close(torch.linalg.svdvals(found), torch.linalg.svdvals(A), rtol=1e-5, atol=0)
    torch.testing.assert_close(
        torch.linalg.eigvals(found).real.sort().values, -torch.arange(6.0, 0, -1).double(), atol=0.05, rtol=0
    )


def test_ptd_is_stable_and_far_better_conditioned_than_hippo():
    modes, (A, _) = hippo.initial_modes(Init.PTD, 16), hippo.legs(16)
    rebuilt = modes.basis @ modes.poles.diag() @ modes.basis.inverse()
    assert torch.linalg.matrix_norm(rebuilt - A, 2) == pytest.approx(hippo.PTD_PERTURBATION, rel=1e-4)
    assert modes.poles.real.max() < 0 and torch.linalg.cond(modes.basis) < 1e-6 * torch.linalg.cond(
        torch.linalg.eig(A)[1]
    )


def test_the_lmu_delays_by_its_window():
    A, B = hippo.legendre_delay(12)
    at_end = (2 * torch.arange(12.0).double() + 1).sqrt() + 0j
    assert complex(at_end @ torch.linalg.solve(3j * torch.eye(12) - A, B + 0j)) == pytest.approx(np.exp(-3j), abs=1e-6)


def s4d_weights(width=4, modes=3):
    shapes = {"kernel.log_dt": [width], "kernel.log_A_real": [width, modes], "kernel.A_imag": [width, modes]}
    shapes |= {"kernel.C": [width, modes, 2], "D": [width]}
    shapes |= {"output_linear.0.weight": [2 * width, width, 1], "output_linear.0.bias": [2 * width]}
    return {name: torch.randn(shape) - 2 * name.endswith("dt") for name, shape in shapes.items()}


def test_an_upstream_s4d_file_computes_its_formula(tmp_path):
    torch.save({"model": (w := s4d_weights())}, tmp_path / "s4d.pt")
    x, A = torch.randn(1, 70, 4), -w["kernel.log_A_real"].exp() + 1j * w["kernel.A_imag"]
    step = w["kernel.log_dt"].exp()[:, None] * A
    kernel = (
        2
        * (
            (torch.view_as_complex(w["kernel.C"]) * step.expm1() / A)[..., None]
            * (step[..., None] * torch.arange(70)).exp()
        )
        .sum(1)
        .real
    )
    y = torch.conv1d(x.mT, kernel.flip(1)[:, None], padding=69, groups=4)[..., :70] + w["D"][:, None] * x.mT
    expected = torch.nn.functional.glu(
        torch.conv1d(torch.nn.functional.gelu(y), w["output_linear.0.weight"], w["output_linear.0.bias"]), 1
    )
    assert relative_error(av.load(tmp_path / "s4d.pt").run(x).output, expected.mT) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"), [({"gate.weight": torch.ones(1)}, "unexpected"), ({"D": torch.ones(9)}, "not laid out")]
)
def test_an_s4_file_is_loaded_strictly(change, message, tmp_path):
    torch.save(s4d_weights() | change, tmp_path / "s4d.pt")
    with pytest.raises(av.InputError, match=message):
        av.load(tmp_path / "s4d.pt")


@pytest.mark.parametrize("family", [Family.S4, Family.S5])
def test_what_is_recorded_describes_the_states(family):
    system = layer_of(family, Init.LEGS, None).system()
    ops = FixedOperands(torch.randn(2, 6, *system.B.shape[:2]), system)
    before, last = (run(system, ops.x[:, :stop]).state for stop in (5, 6))
    found = recurrence(ops, torch.zeros(ops.state_shape), True, True).sums[1, -1]
    expected = [each.square().sum() for each in (last[1], last[1] - before[1], last[1] - last[0])]
    torch.testing.assert_close(found, torch.stack([*expected, system.dt.sum().float()]))
