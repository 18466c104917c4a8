from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from support import relative_error, stock

import antivenom as av

every_family = pytest.mark.parametrize("family", stock.FAMILIES)


def assert_same(found, expected):
    """Tensors, or lists and mappings of them, each within 1e-5 of its largest value."""
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 * float(expected.abs().max()))
        return
    assert len(found) == len(expected)
    for key in expected if isinstance(expected, dict) else range(len(expected)):
        assert_same(found[key], expected[key])


@every_family
def test_logits_and_input_gradients_equal_the_stock_model(family, target):
    model, tokens = stock.tiny(family), torch.randint(256, (2, 37))
    embeddings = target(family).embed(tokens).requires_grad_()
    expected, found = (
        model(inputs_embeds=embeddings, use_cache=False).logits,
        target(family).run(embeddings=embeddings).output,
    )
    assert relative_error(target(family).run(tokens).output, expected) < 1e-5
    weights = torch.randn_like(expected)
    assert relative_error(*(torch.autograd.grad(logits, embeddings, weights)[0] for logits in (found, expected))) < 1e-4


@pytest.mark.parametrize("family", stock.STATEFUL)
def test_these_models_depend_on_their_state(family, target):
    first, second = torch.randint(256, (2, 1, 6))
    carry = target(family).run(first).carry
    wiped = av.Carry({name: tensor * (not name.endswith(".state")) for name, tensor in carry.items()})
    assert relative_error(*(target(family).run(second, carry=c).output for c in (wiped, carry))) > 1e-3


@every_family
@pytest.mark.parametrize("cuts", [[6, 6], [1, 11], [2, 1, 9], [1] * 12])
def test_a_stream_cut_anywhere_equals_the_whole(family, cuts, target):
    tokens, carry, outputs = torch.randint(256, (2, 12)), None, []
    for piece in tokens.split(cuts, 1):
        run = target(family).run(piece, carry=carry)
        carry = run.carry
        outputs.append(run.output)
    whole = target(family).run(tokens)
    assert_same((torch.cat(outputs, 1), dict(carry)), (whole.output, dict(whole.carry)))


@every_family
@pytest.mark.parametrize("mask", [[0, 0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0], [0, 1, 0, 0, 1, 1, 0]])
@pytest.mark.parametrize("resumed", [False, True])
def test_padding_never_enters_the_state(family, mask, resumed, target):
    carry = target(family).run(torch.tensor([[9, 8]])).carry if resumed else None
    mask, tokens = torch.tensor([mask]), torch.tensor([[5, 6, 7]])
    padded = target(family).run(torch.full((1, 7), -100).masked_scatter(mask.bool(), tokens), mask, carry)
    alone = target(family).run(tokens, carry=carry)
    assert_same((padded.output[mask.bool()], dict(padded.carry)), (alone.output[0], dict(alone.carry)))


@every_family
def test_ragged_batches_resume_as_each_stream_would_alone(family, target):
    tokens, mask = torch.randint(256, (9, 300)), torch.rand(9, 300) < 0.7  # long enough to pass in segments
    mask[0, :20], mask[1, 20:] = False, False
    first = target(family).run(tokens[:, :20], mask[:, :20])
    second = target(family).run(tokens[:, 20:], mask[:, 20:], first.carry)
    for row, output in enumerate(torch.cat([first.output, second.output], 1)):
        assert relative_error(output[mask[row]], target(family).run(tokens[row, mask[row]][None]).output[0]) < 1e-5


@every_family
def test_positions_select_logits_across_segments(family, target):
    tokens, positions = torch.randint(256, (9, 300)), slice(100, 290, 7)
    assert_same(target(family).run(tokens, positions=positions).output, target(family).run(tokens).output[:, positions])


@every_family
def test_branches_share_a_carry_and_runs_leave_nothing_behind(family, target):
    model, (prefix, *branches) = target(family), torch.randint(256, (7, 1, 5))
    carry, fresh = model.run(prefix).carry, model.run(prefix[:, :1]).output
    expected = [model.run(torch.cat([prefix, branch], 1)).output[:, 5:] for branch in branches]
    for tensor in carry.values():
        tensor.zero_()
    with ThreadPoolExecutor(3) as threads:
        assert_same(list(threads.map(lambda branch: model.run(branch, carry=carry).output, branches)), expected)
    assert torch.equal(model.run(prefix[:, :1]).output, fresh)


@every_family
def test_a_saved_carry_resumes(family, target, tmp_path):
    first, second = torch.randint(256, (2, 2, 6))
    carry = target(family).run(first).carry
    carry.save(tmp_path / "state")
    assert_same(*(target(family).run(second, carry=c).output for c in (av.Carry.load(tmp_path / "state"), carry)))


@pytest.mark.parametrize(
    ("value", "version", "message"), [(torch.inf, "1", "NaN or Inf in a.state"), (0.0, "2", "not a saved state")]
)
def test_a_bad_saved_carry_is_refused(value, version, message, tmp_path):
    metadata = {"format": "antivenom-carry", "version": version}
    safetensors.torch.save_file({"a.state": torch.tensor([value])}, tmp_path / "state", metadata)
    with pytest.raises(av.InputError, match=message):
        av.Carry.load(tmp_path / "state")


def test_misuse_is_refused(target):
    tokens = torch.randint(256, (2, 6))
    mamba, carry = target("mamba"), target("mamba").run(tokens).carry
    for message, call in {
        "another model": lambda: target("jamba").run(tokens, carry=carry),
        "another batch": lambda: mamba.run(tokens[:1], carry=carry),
        "outside the model's vocabulary": lambda: mamba.run(tokens + 256),
        "Expected token ids": lambda: mamba.run(tokens[0]),
        "the mask": lambda: mamba.run(tokens, torch.ones(2, 5)),
        "either inputs or embeddings": mamba.run,
        "at most 320 tokens": lambda: target("gpt2").run(tokens.repeat(1, 54)),
        "through `target.run`": lambda: mamba.module(tokens),
    }.items():
        with pytest.raises(av.InputError, match=message):
            call()
