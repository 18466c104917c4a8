import pytest
import torch
from support import stock, vision

import antivenom as av


@pytest.mark.parametrize("family", stock.STATEFUL)
def test_reductions_equal_those_of_the_full_states(family, target):
    model, tokens = target(family), torch.randint(256, (10, 140))  # two segments
    trace = model.run(tokens, record=av.Record(distance=True)).trace
    full = model.run(tokens, record=av.Record(states_at=tuple(range(140)), operands=True)).trace
    assert list(trace) == [site.name for site in model.sites]
    for name, site in trace.items():
        states = torch.stack(list(full[name].states.values()), 1).flatten(2)
        changes = states.diff(dim=1, prepend=torch.zeros_like(states[:, :1]))
        expected = (states.norm(dim=2), changes.norm(dim=2), (states[5:] - states[:5]).norm(dim=2), states[:, -1])
        found = site.norm, site.step_change, site.distance, site.final_state.flatten(1)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(site.step_size, full[name].operands.step_sizes.mean(2))


@pytest.mark.parametrize("step", [0, 50, 128, 139])
def test_an_edit_equals_resuming_from_an_edited_carry(step, target):
    model, tokens = target("mamba"), torch.randint(256, (10, 141))
    site = model.sites[0]
    delta = torch.randn(10, site.channels, site.state_size, requires_grad=True)
    start = model.run(tokens[:, :1]).carry
    edited = model.run(tokens[:, 1:], carry=start, edits=[av.AddToState(site.name, step, delta)]).output[:, step:]
    carry = dict(model.run(tokens[:, : step + 1]).carry)
    carry[f"{site.name}.state"] += delta
    resumed = model.run(tokens[:, step + 1 :], carry=av.Carry(carry)).output
    found, expected = ((out, *torch.autograd.grad(out.sum(), delta)) for out in (edited, resumed))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_distance_of_zero_has_a_finite_gradient(target):
    model = target("mamba")
    clean = model.embed(torch.randint(256, (1, 8)))
    change = torch.zeros_like(clean).index_fill(1, torch.tensor(4), 0.1).requires_grad_()
    trace = model.run(embeddings=torch.cat([clean, clean + change]), record=av.Record(distance=True)).trace
    (gradient,) = torch.autograd.grad(sum(site.distance.sum() for site in trace.values()), change)
    assert gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize(
    ("site", "step", "shape", "message"),
    [
        ("nowhere", 0, (40, 5), "no site named"),
        (None, 6, (40, 5), "outside the 6 steps"),
        (None, 0, (5, 40), "has shape"),
    ],
)
def test_an_edit_that_cannot_apply_is_refused(site, step, shape, message, target):
    model = target("mamba")
    with pytest.raises(av.InputError, match=message):
        model.run(
            torch.randint(256, (1, 6)), edits=[av.AddToState(site or model.sites[0].name, step, torch.ones(shape))]
        )


def test_a_bidirectional_image_model_traces_but_does_not_stream():
    module, images = vision.PatchClassifier().eval(), torch.rand(3, *vision.SHAPE)
    model = av.wrap(module, av.ImageSpace(vision.SHAPE))
    run = model.run(images, record=av.Record())
    torch.testing.assert_close(run.output, module(images))
    assert list(run.trace) == ["mixer", "mixer:backward"] and run.carry is None

    images[:, :, -2:, -2:] = 0  # the last patch, which the backward scan reads first
    moved = {
        name: site.norm != run.trace[name].norm for name, site in model.run(images, record=av.Record()).trace.items()
    }
    assert not moved["mixer"][:, :-1].any() and moved["mixer:backward"][:, 0].all()
    with pytest.raises(av.InputError, match="already normalised"):
        model.run(images - 0.5)


def test_a_module_that_computes_something_else_is_refused(monkeypatch):
    monkeypatch.setattr(vision.BidirectionalMixer, "if_divide_out", False)
    with pytest.raises(av.InputError, match="computes something other"):
        av.wrap(vision.PatchClassifier(), av.ImageSpace(vision.SHAPE))
