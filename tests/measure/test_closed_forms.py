"""Each measure against a case whose answer is known."""

import math

import numpy as np
import pytest
import torch
from scipy import signal
from torch import nn

import antivenom as av
from antivenom import measure
from antivenom.core.operands import Operands
from antivenom.core.target import Site
from antivenom.models.module_target import ModuleTarget
from antivenom.models.passage import current_passage

SITE = Site("filter", "forward", 1, 1)


class LeakyIntegrator(nn.Module):
    """h_t = decay h_{t-1} + x_t and y_t = h_t + skip x_t, on inputs of shape (batch, 1, length, 1)."""

    def __init__(self, decay, skip):
        super().__init__()
        self.A, self.D = torch.tensor([[math.log(decay)]]), torch.tensor([skip])

    def forward(self, inputs):
        x = inputs[:, 0]
        ones = torch.ones_like(x)
        return current_passage().scan(SITE, Operands(x, ones, self.A, ones[..., None], ones[..., None], self.D))[..., 0]


def integrator(length, decay=0.5, skip=0.0):
    return ModuleTarget(LeakyIntegrator(decay, skip), av.ImageSpace((1, length, 1)), "integrator", "test")


def impulse(length, step=0, size=1.0):
    return torch.zeros(1, 1, length, 1).index_fill(2, torch.tensor(step), size)


def system(poles, residues, feedthrough=0.0):
    modes = (torch.tensor([values], dtype=torch.complex128) for values in (poles, residues))
    return measure.DiagonalSystem(*modes, torch.tensor([feedthrough], dtype=torch.float64))


@pytest.mark.parametrize(("threshold", "corrupted"), [(0.05, 5), (0.1, 4), (0.2, 3)])
def test_stiv_counts_the_steps_until_a_kick_decays(threshold, corrupted):
    # The largest clean norm is 1, and the distance from step 5 on is 1, 1/2, 1/4, ...
    pair = measure.compare_runs(integrator(19), impulse(19), impulse(19) + impulse(19, 5))
    assert pair.stiv(threshold=threshold) == pair.stiv("filter", threshold) == pytest.approx(corrupted / 20)


def test_delayed_stiv_looks_only_from_k_on():
    kick = av.AddToState("filter", 5, torch.full((1, 1, 1), 2.0))
    pair = measure.compare_runs(integrator(19), impulse(19), impulse(19), edits=[kick])
    assert [float(pair.delayed_stiv(k)) for k in (7, 9)] == pytest.approx([2 / 12, 0])


def test_overall_stiv_joins_the_sites_into_one_vector():
    sites = {
        "a": (torch.tensor([[0.3, 0.36]]), torch.tensor([[3.0, 0]])),
        "b": (torch.tensor([[0.3, 0.36]]), torch.tensor([[4.0, 0]])),
    }
    assert measure.Divergence(None, None, sites).stiv() == pytest.approx(1 / 3)  # 0.42 and 0.51, against 0.5


def test_a_state_that_became_nan_is_corrupted():
    assert measure.stiv(torch.tensor([0, math.nan, math.nan]), torch.ones(3)) == 0.5


def test_input_amplification_splits_into_state_and_skip_paths():
    # The response to an impulse is 3, 1/2, 1/4, ...: 2 of it by the skip path, and 1, 1/2, ... by the state.
    found = measure.input_amplification(integrator(40, skip=2.0), impulse(40), impulse(40) + impulse(40, 3, 0.01))
    whole = math.sqrt(9 + 1 / 3)
    assert [found.total, found.skip_path, found.state_path] == pytest.approx(
        [1, 2 / whole, math.sqrt(4 / 3) / whole], rel=1e-4
    )


def test_state_amplification_is_the_share_of_the_output_that_follows_the_injection():
    # Scaling the state that enters step 2 scales y_2, y_3, ..., which hold a quarter of the output's norm.
    state = torch.full((1, 1, 1), 0.5)
    edits = [av.AddToState("filter", 2, 0.01 * state)]
    assert measure.state_amplification(integrator(40), impulse(40), edits, {"filter": state}) == pytest.approx(
        0.25, rel=1e-4
    )


def test_power_iteration_finds_each_row_s_largest_singular_value():
    scales = torch.tensor([[1.0, -3, 2], [5, 1, 1]])
    found = measure.largest_gain(
        lambda x: scales * x.square() / 2, torch.ones(2, 3), torch.Generator().manual_seed(0), 20
    )
    assert found.tolist() == pytest.approx([3, 5], rel=1e-3)


def test_response_matches_scipy():
    frequencies = np.linspace(0, 0.5, 50)
    _, expected = signal.freqz(*signal.invresz([1, -2], [0.9, 0.3], [0.7]), frequencies, fs=1)
    np.testing.assert_allclose(system([0.9, 0.3], [1, -2], 0.7).response(torch.tensor(frequencies))[0], expected)


@pytest.mark.parametrize(
    ("pole", "feedthrough", "gain", "frequency"),
    [(0.9, 2.0, 12, 0), (0.5, -2.0, 4 / 3, 0.5), (1.0, 0.0, math.inf, None)],
)
def test_peak_gain_includes_the_feedthrough(pole, feedthrough, gain, frequency):
    found, where = system([pole], [1], feedthrough).peak()
    assert float(found) == pytest.approx(gain)
    assert frequency is None or float(where) == pytest.approx(frequency, abs=1e-6)


def test_a_peak_narrower_than_any_grid_is_found():
    pole = (1 - 1e-7) * np.exp(2j * math.pi * 0.123456)
    gain, frequency = system([pole, pole.conjugate(), 0.9], [1e-4, 1e-4, 1]).peak()
    assert (float(gain), float(frequency)) == pytest.approx((1000, 0.123456), rel=2e-3)


def test_finite_length_gain_rises_to_the_peak_gain():
    smoother = system([0.9], [1])
    gains = [float(smoother.finite_length_gain(length)) for length in (1, 2, 600)]
    assert gains == pytest.approx([1, (0.9 + math.sqrt(0.81 + 4)) / 2, 10], rel=2e-3)


def test_a_square_wave_beats_a_cosine_by_four_over_pi():
    pole = 0.995 * np.exp(2j * math.pi / 37.3)
    cosine, square, worst = map(float, system([pole, pole.conjugate()], [1, 1]).peak_outputs(1 / 37.3, 1500))
    assert square / cosine == pytest.approx(4 / math.pi, rel=0.01)
    assert worst >= square
    assert float(system([-0.5], [1]).peak_outputs(0, 60)[2]) == pytest.approx(2)


@pytest.mark.parametrize("modes", [1, 3])
def test_the_frozen_system_is_exact_when_gates_are_constant(modes):
    dt, B, C = torch.rand(4).expand(1, 30, 4), *torch.randn(2, 1, 1, 2, 3).expand(2, 1, 30, 2, 3)
    x, A, D = impulse(30)[0].expand(1, 30, 4), -torch.rand(4, modes), torch.randn(4)
    expected = av.selective_scan(x, dt, A, B, C)[0] + D * x
    torch.testing.assert_close(
        measure.frozen_system(Operands(x, dt, A, B, C, D)).impulse_response(30).float(), expected[0].T
    )


def test_half_life_is_that_of_each_channel_s_slowest_mode():
    A, dt = (torch.tensor([[-1.0, -4], [-9, -0.5], [-1, 0]]), torch.tensor([0.1, 0.3]).view(1, 2, 1).expand(1, 2, 3))
    lives = measure.half_lives(Operands(dt, dt, A, *torch.ones(2, 1, 2, 1, 2)))
    assert lives.tolist() == pytest.approx([5 * math.log(2), 10 * math.log(2), math.inf])


def test_gate_activity_of_a_decaying_impulse():
    trace = integrator(10).run(impulse(10), record=av.Record(operands=True)).trace
    found = {name: float(value) for name, value in measure.gate_activity(trace["filter"]).items()}
    assert found == pytest.approx(
        {"freeze_rate": 0.3, "erase_rate": 0.5, "relative_step_change": 1, "retention": 2**-10}
    )
