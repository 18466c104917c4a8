"""A model on a device gives what it gives on the CPU, and gives it where its inputs were."""

import pytest
import torch
from support import corpora, relative_error, stock, vision
from torch import nn

import antivenom as av
from antivenom.core.moving import moved
from antivenom.core.spaces import sample_inputs
from antivenom.core.target import Tier


def everything(target):
    """Each result of runs that use every option which the target offers."""
    inputs, options = sample_inputs(target.space, 4, 12), {}
    if target.takes_mask:
        options["mask"] = torch.arange(12) >= torch.tensor([[0], [3], [0], [3]])
    if Tier.STREAMABLE in target.tiers:
        options["carry"] = target.run(inputs).carry
    point, followed = target.embed(inputs).detach().requires_grad_(), []
    leaves = [point]
    if target.sites:
        site = target.sites[0]
        leaves.append(torch.full((4, site.channels, site.state_size), 0.1, requires_grad=True))
        entries = av.Follow({site.name: (torch.tensor([0, 0]), torch.tensor([0, 1]))})
        followed.append(target.run(inputs, record=entries, edits=[av.HoldStates()], **options).followed)
        options |= {"record": av.Record(True, (2,), True), "edits": [av.AddToState(site.name, 1, leaves[1])]}
    run = target.run(embeddings=point, **options)
    results = [run.output, *followed, *(run.carry or {}).values()]
    for each in run.trace.values():
        results += [each.norm, each.step_change, each.step_size, each.distance, each.final_state, each.operands.x]
        results += each.states.values()
    loss = sum(result.square().mean() for result in results if result.requires_grad)
    return *results, *torch.autograd.grad(loss, leaves), *target.weights().values()


def assert_alike(placed, plain, device):
    assert str(placed.device) == device and {str(each.device) for each in placed.module.parameters()} == {device}
    for found, expected in zip(everything(placed), everything(plain), strict=True):
        assert found.is_cpu and relative_error(found, expected.double()) < 2e-3
    assert placed.fingerprint() == plain.fingerprint()


def test_the_device_is_as_strict_as_the_tests_assume(device):
    there = torch.ones(2, device=device)
    for mixed in (
        lambda: there + torch.ones(2),
        lambda: torch.cat([torch.ones(2), there]),
        lambda: torch.ones(2)[there.long()],
        lambda: there.normal_(generator=torch.Generator()),
        there.numpy,
    ):
        with pytest.raises((RuntimeError, TypeError), match=r"device|generator"):
            mixed()


@pytest.mark.parametrize("family", stock.FAMILIES)
def test_language_models_and_hybrids(family, checkpoint, target, device):
    assert_alike(av.load(checkpoint(family), device=device), target(family), device)


@pytest.mark.parametrize("family", ["mamba2", "hybrid", "s4", "s4d", "dss", "s5", "lmu", "lstm", "transformer"])
def test_sequence_models_that_were_trained_there(family, device, tmp_path, quick_scans):
    data = corpora.write_vitals(tmp_path / "vitals.csv", 60)
    av.train(data, tmp_path / "model", family=family, width=16, depth=1, state=4, steps=2, device=device)
    assert_alike(av.load(tmp_path / "model", device=device), av.load(tmp_path / "model"), device)


@pytest.mark.parametrize("build", [vision.tiny_vim, vision.tiny_vmamba])
def test_vision_models(build, device, tmp_path, quick_scans):
    torch.save(build().state_dict(), file := tmp_path / "weights.pth")
    assert_alike(av.load(file, image_size=16, device=device), av.load(file, image_size=16), device)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(4, 20), nn.Linear(20, 4)
        self.ssm = stock.tiny("mamba").backbone.layers[0].mixer

    def forward(self, tokens, mask):
        return self.head(self.ssm(self.table(tokens) * mask[..., None]))


def test_a_wrapped_module_is_copied_to_the_device_or_from_it(device):
    module, space = Reader(), av.Vocabulary("ACGT")
    placed = av.wrap(module, space, device=device)
    assert module.head.weight.is_cpu and placed.space.table.is_cpu
    assert_alike(placed, av.wrap(module.to(device), space), device)


def test_a_module_that_is_tied_to_the_cpu_is_refused(device):
    class Tied(nn.Linear):
        def forward(self, series):
            return super().forward(series + torch.ones(3)).mean(1)

    with pytest.raises(av.InputError, match=f"Tied does not run on {device}.*same device"):
        av.wrap(Tied(3, 2), av.SeriesSpace(3), device=device)


def test_inputs_on_the_device_give_results_there(monitored, device, tmp_path, quick_scans):
    model, tokens = av.load(monitored[0], device=device), torch.randint(97, 123, (2, 20))
    there = tokens.to(device)
    for runner in (model.inner, model, av.Watcher(model)):
        found = runner.run(there, carry=runner.run(there).carry)
        expected = runner.run(tokens, carry=runner.run(tokens).carry)
        assert {str(each.device) for each in (found.output, *found.carry.values())} == {device}
        torch.testing.assert_close(found.output.cpu(), expected.output)
    found.carry.save(tmp_path / "carry")
    assert found.carry.is_finite() and str(model.embed(there).device) == device
    torch.testing.assert_close(dict(av.Carry.load(tmp_path / "carry")), dict(moved(found.carry, tokens.device)))
