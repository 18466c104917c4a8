import pytest
import torch

import antivenom as av
from antivenom.models import segmented


def gradients(model, tokens, mask):
    embeddings, site = model.embed(tokens).requires_grad_(), model.sites[0]
    kick = torch.ones(site.channels, site.state_size, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        run = model.run(
            None,
            mask,
            embeddings=embeddings,
            record=av.Record(),
            edits=[av.AddToState(site.name, 150, kick)],
            positions=slice(-1, None),
        )
    trace = run.trace[site.name]
    total = run.output.square().sum() + trace.norm.sum() + trace.final_state.sum()
    return torch.autograd.grad(total, (embeddings, kick)), sum(saved)


@pytest.mark.parametrize("family", ["mamba", "mamba2", "jamba"])
def test_redoing_segments_gives_the_same_gradient_and_keeps_far_less(family, target, monkeypatch):
    tokens, mask = torch.randint(20, (8, 300)), torch.rand(8, 300) < 0.9
    expected, kept = gradients(target(family), tokens, mask)
    monkeypatch.setattr(segmented, "_MOST_KEPT", 0)
    found, kept_now = gradients(target(family), tokens, mask)
    torch.testing.assert_close(found, expected)
    assert kept_now < kept / 5
