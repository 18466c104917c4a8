from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from support import corpora, planted, twins

import antivenom as av
from antivenom.core.defences import BandStop, Defences, Temperatures, Threshold
from antivenom.core.spaces import sample_inputs
from antivenom.guard import monitors
from antivenom.guard.defended import defend
from antivenom.guard.filters import CausalFilter, sections


@pytest.mark.parametrize(
    "bands", [[(0.1, 0.2)], [(0, 0.03), (0.3, 0.5)], [(0.03125, 0.0625), (0.125, 0.16), (0.4, 0.5)]]
)
@pytest.mark.parametrize("cut", [3, 100])
def test_the_filter_is_scipys_and_resumes(bands, cut):
    series, stop = 5 + torch.randn(2, 300, 3), CausalFilter(BandStop(bands=bands, centre=[5] * 3))
    first, state = stop(series[:, :cut], None, None)
    expected = 5 + signal.sosfilt(sections(bands), series.numpy() - 5, axis=1)
    np.testing.assert_allclose(torch.cat([first, stop(series[:, cut:], None, state)[0]], 1), expected, atol=1e-4)


def test_a_defended_model_still_chunks_pads_and_gives_gradients(tmp_path):
    av.train(corpora.write_vitals(tmp_path / "vitals.csv"), tmp_path / "model", steps=20, width=8, depth=1)
    stop, cooling = BandStop(bands=[(0.2, 0.3)], centre=[70, 7.4]), Temperatures(lengths=[10], values=[1, 3])
    model = defend(plain := av.load(tmp_path / "model"), Defences(band_stop=stop, temperatures=cooling))
    assert (
        all(check.passed is not False for check in av.check_target(model))
        and model.fingerprint() != plain.fingerprint()
    )
    with pytest.raises(av.InputError, match="another model"):
        model.run(inputs := sample_inputs(model.space), carry=plain.run(inputs).carry)


@pytest.mark.parametrize("family", ["mamba", "mamba2", "s4d", "s5", "lmu"])
def test_followed_entries_are_those_of_the_whole_state(family, target, tmp_path):
    if not family.startswith("mamba"):
        av.train(corpora.write_dna(tmp_path / "dna.csv"), tmp_path / "model", family=family, steps=2, width=8)
    model = target(family) if family.startswith("mamba") else av.load(tmp_path / "model")
    inputs, site = sample_inputs(model.space), model.sites[-1]
    entries = torch.randint(site.channels, (9,)), torch.randint(site.state_size, (9,))
    carry = model.run(inputs[:, :5]).carry
    states = model.run(inputs, carry=carry, record=av.Record(states_at=tuple(range(48)))).trace[site.name].states
    expected = torch.stack([states[step][:, *entries] for step in range(48)], 1)
    torch.testing.assert_close(
        model.run(inputs, carry=carry, record=av.Follow({site.name: entries})).followed, expected, atol=1e-4, rtol=1e-4
    )


def test_window_changes_are_those_since_each_window_opened():
    values = torch.cat([torch.zeros(1, 1, 2), torch.randn(1, 1100, 2)], 1)
    changes, _ = monitors.window_changes(values[:, 1:], torch.zeros(1, dtype=torch.long), torch.zeros(1, 3, 2))
    expected = [
        [(values[0, t] - values[0, (t - 1) // w * w]).abs().tolist() for w in monitors.WINDOWS] for t in range(1, 1101)
    ]
    torch.testing.assert_close(changes[0], torch.tensor(expected))


@pytest.fixture(scope="module")
def watcher(monitored):
    return av.Watcher(av.load(monitored[0]))


@given(st.sets(st.integers(1, 299), max_size=6))
def test_any_chunking_gives_the_same_scores(watcher, cuts):
    streams, carry, parts = torch.randint(97, 123, (2, 300)), None, []
    for start, stop in pairwise([0, *sorted(cuts), 300]):
        _, carry, scores = watcher.run(streams[:, start:stop], carry)
        parts.append(scores)
    for name, whole in watcher.run(streams).scores.items():
        torch.testing.assert_close(torch.cat([part[name] for part in parts], 1), whole, atol=1e-3, rtol=1e-3)


def test_a_state_of_nan_is_an_alert(watcher):
    scores = watcher.run(embeddings=torch.full((1, 200, 16), torch.nan)).scores
    assert all(score[0, -1] > 1 for score in scores.values())


def test_the_chances_of_a_false_alarm_have_a_small_sum_at_any_length():
    blocks = torch.arange(1, 10**6, dtype=torch.float64)
    assert (1 / monitors.limit_at(Threshold(base=0, slope=1), monitors.BLOCK * blocks)).sum() < 1.7


def test_a_run_of_tokens_that_wipes_the_state_is_caught(tmp_path):
    model, data, _ = twins.watched_letters(True, tmp_path, blind=False)
    text = data.read_text()[9000:9400]
    calm, wiped = (
        torch.tensor([model.space.tokenizer.encode(each)])
        for each in (text, text[:300] + 3 * planted.POISON + text[303:])
    )
    assert (
        av.Watcher(model).scores(calm)["trajectory"].max()
        < 1
        < av.Watcher(model).scores(wiped)["trajectory"][0, 300:303].max()
    )


def test_the_papers_rule_sees_a_spike_in_the_state_under_steady_input(target):
    model, tokens = target("mamba"), torch.randint(256, (1, 200))
    site = model.sites[0]
    kick = av.AddToState(site.name, 150, torch.full((site.channels, site.state_size), 1e3))
    trace = model.run(tokens, record=av.Record(), edits=[kick]).trace
    assert monitors.paper_rule(trace, model.embed(tokens), quiet_only=False)[0, 150]
