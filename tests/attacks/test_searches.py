import math
from itertools import islice

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from antivenom.attacks.constraints import Ball, Band, root_mean_square
from antivenom.attacks.continuous import maximise
from antivenom.attacks.editable import EditableRow
from antivenom.attacks.substitution import match_at_random, substitute, tokens_of
from antivenom.core.spaces import TokenSpace
from antivenom.demo import write_prose
from antivenom.models.tokenizer import TextTokenizer


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("norm", ["rms", "max"])
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_a_linear_objective_reaches_its_known_optimum(norm, scale, generator):
    weights, radius = torch.randn(2, 50), torch.tensor([0.1, 2])
    found = maximise(
        lambda delta: (delta * weights).sum(1) * scale, Ball(torch.zeros(2, 50), radius, norm), 12, generator
    )
    best = radius * (weights.abs().sum(1) if norm == "max" else weights.norm(dim=1) * math.sqrt(50))
    torch.testing.assert_close((found.delta * weights).sum(1), best, rtol=1e-3, atol=0)
    assert not found.masked.any()


def test_an_image_stays_within_its_budget_and_bounds(generator):
    image, weights = (torch.rand(2, 3, 8, 8) < 0.5).float(), torch.randn(3, 8, 8)
    ball = Ball(image, torch.full((2,), 8 / 255), "max", bounds=(0, 1))
    attacked = image + maximise(lambda delta: (delta * weights).sum((1, 2, 3)), ball, 8, generator).delta
    assert (attacked - image).abs().max() == pytest.approx(8 / 255, rel=1e-5)
    assert attacked.min() == 0 and attacked.max() == 1


def test_a_band_limited_search_and_its_control_stay_in_the_band(generator):
    ball, weights = (Ball(torch.zeros(1, 64, 3), torch.ones(1), band=Band(0.125, 0.25, (1,))), torch.randn(64, 3))
    for delta in (
        maximise(lambda delta: (delta * weights).sum((1, 2)), ball, 5, generator).delta,
        ball.random(generator),
    ):
        assert (torch.fft.rfft(delta[0, :, 0]).abs() > 1e-3).nonzero().flatten().tolist() == list(range(8, 16))
        assert root_mean_square(delta) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("axes", [(1,), (1, 2)])
def test_bands_partition_the_spectrum(axes):
    signal = torch.randn(1, 8, 7)
    torch.testing.assert_close(sum(band.keep(signal) for band in Band.evenly(4, axes)), signal)


def test_the_random_start_escapes_a_dead_gradient(generator):
    found = maximise(lambda delta: delta.norm(dim=1), Ball(torch.zeros(1, 4), torch.ones(1)), 5, generator)
    assert found.delta.norm() == pytest.approx(2)


def test_masked_gradients_are_told_from_no_effect(generator):
    ball = Ball(torch.zeros(4, 2), torch.ones(4))
    stepped = maximise(lambda delta: (10 * delta).round().sum(1), ball, 30, generator)
    assert stepped.masked.all() and (stepped.delta.sum(1) > 1.5).all()
    assert not maximise(lambda delta: 0 * delta.sum(1), ball, 30, generator).masked.any()


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    """A tokenizer that merges letters, and text tokenised by it."""
    text, core = (
        write_prose(tmp_path_factory.mktemp("prose") / "prose.txt").read_text("utf-8"),
        ByteLevelBPETokenizer(),
    )
    core.train_from_iterator([text], vocab_size=900, special_tokens=["<end>"], show_progress=False)
    tokenizer = TextTokenizer(PreTrainedTokenizerFast(tokenizer_object=core._tokenizer))
    table = torch.randn(tokenizer.size + 8, 6, generator=torch.Generator().manual_seed(0))
    return TokenSpace(table, tokenizer), torch.tensor(
        tokenizer.encode(text.encode("ascii", "ignore").decode())[:240]
    ).view(6, 40)


def editable(space, tokens):
    """The first ten tokens are context, and the next twenty may be edited."""
    return [EditableRow(space, row[:10], row[10:], range(20)) for row in tokens.tolist()]


def first_feature(embeddings):
    return embeddings[..., 0].sum(1)


def test_substitutions_keep_to_their_budget_and_can_be_sent_as_text(subwords, generator):
    space, tokens = subwords
    rows, twins, clean = editable(space, tokens), editable(space, tokens), tokens[:, 10:]
    for edits, _ in enumerate(islice(substitute(first_feature, rows, space, range(20), 4, generator), 8), 1):
        match_at_random(twins, rows, generator)
        attacked, control = tokens_of(rows), tokens_of(twins)
        assert torch.equal(attacked != clean, control != clean)
        assert (attacked != clean).sum(1).tolist() == (attacked != clean)[:, :20].sum(1).tolist() == [edits] * 6
        for row in torch.cat([tokens[:, :10].repeat(2, 1), torch.cat([attacked, control])], 1).tolist():
            assert max(row) < space.tokenizer.size
            assert space.tokenizer.encode(space.tokenizer.decode(row)) == row
    assert (first_feature(space.table[attacked]) > first_feature(space.table[clean]) + 16).all()


def test_characters_of_several_tokens_are_replaced_whole(subwords, generator):
    space, _ = subwords
    tokens = torch.tensor(
        [space.tokenizer.encode("状态空间模型的安全审计工具")]
    )  # the span starts and ends mid-character
    (row,) = editable(space, tokens)
    assert row.editable_share(range(20), generator) == 0.9
    list(islice(substitute(first_feature, [row], space, range(20), 4, generator), 8))
    sent = tokens[0, :10].tolist() + row.tokens
    assert [len(slot) for slot in row.edited] == [3, 3] and space.tokenizer.encode(space.tokenizer.decode(sent)) == sent


def test_characters_are_found_under_a_tokenizer_that_falls_back_to_bytes(generator):
    vocabulary = {piece: index for index, piece in enumerate([*"abc", *(f"<0x{byte:02X}>" for byte in range(256))])}
    core = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    core.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    space = TokenSpace(torch.zeros(259, 1), TextTokenizer(PreTrainedTokenizerFast(tokenizer_object=core)))
    (row,) = editable(space, torch.tensor([space.tokenizer.encode("状态空间模型的安全审计工具")]))
    assert row.editable_share(range(20), generator) == 0.9


def test_a_special_token_that_anyone_can_type_is_tried(subwords, generator):
    space, tokens = subwords
    rows, special = editable(space, tokens), space.tokenizer.encode("<end>")
    space = TokenSpace(space.table.index_fill(0, torch.tensor(special), 50), space.tokenizer)
    next(substitute(first_feature, rows, space, range(20), 4, generator))
    assert all(special[0] in row.tokens for row in rows)


def test_substitution_stops_when_nothing_is_left_to_edit(subwords, generator):
    space, tokens = subwords
    rows = editable(space, tokens)
    list(islice(substitute(first_feature, rows, space, [5], 4, generator), 3))
    assert max(len(row.edited) for row in rows) == 1
