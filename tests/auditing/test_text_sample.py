import copy
import tracemalloc

import pytest
import torch

import antivenom as av
from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.sample import draw_sample
from antivenom.data.opening import open_for
from antivenom.demo import write_prose


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    return write_prose(tmp_path_factory.mktemp("prose") / "prose.txt").read_text("utf-8")


@pytest.fixture
def sample(target, tmp_path):
    def draw(content, seed=0, max_length=None):
        (tmp_path / "data.txt").write_bytes(content)
        (model := copy.copy(target("mamba"))).max_length = max_length
        drawn = draw_sample(model, open_for(model, tmp_path / "data.txt"), EFFORTS["quick"], seed)
        return drawn.task, drawn.summary.sha256

    return draw


def test_passages_are_distinct_pieces_of_the_text_labelled_by_their_next_tokens(sample, prose, target):
    task, _ = sample(prose.encode())
    passages = torch.cat([task.context, task.inputs, task.labels[:, -1:]], 1).tolist()
    texts = {target("mamba").space.tokenizer.decode(tokens).strip("\ufffd") for tokens in passages}
    assert len(texts) == 16 and all(text in prose for text in texts)
    assert torch.equal(task.labels[:, :-1], task.inputs[:, task.readout.start + 1 :])
    assert not torch.equal(sample(prose.encode(), seed=1)[0].inputs, task.inputs)


def test_text_saved_on_windows_gives_the_same_sample(sample, prose):
    (plain, digest), (windows, same_digest) = (
        sample(prose.encode()),
        sample(prose.replace("\n", "\r\n").encode("utf-8-sig")),
    )
    assert torch.equal(plain.inputs, windows.inputs) and digest == same_digest


def test_context_shrinks_to_fit_short_text_or_a_short_model(sample, prose):
    assert sample(prose[:1000].encode())[0].context.shape == (10, 32)
    assert sample(prose.encode(), max_length=100)[0].context.shape == (16, 36)


def test_a_large_file_is_not_held_in_memory(prose, target, tmp_path):
    (tmp_path / "large.txt").write_text(prose * 300, "utf-8")
    model = target("mamba")
    tracemalloc.start()
    draw_sample(model, open_for(model, tmp_path / "large.txt"), EFFORTS["quick"], 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "large.txt").stat().st_size / 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (b"A few words.", "too short"),
        (b"a" * 50_000, "too repetitive"),
        (
            b"One sentence, which is said again and again, is one piece of evidence and no more. " * 400,
            "too repetitive",
        ),
        ("caf\xe9 ".encode("latin-1") * 999, "not UTF-8"),
        ("text ".encode("utf-16-le") * 999, "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_text_is_refused_by_cause(content, message, sample):
    with pytest.raises(av.InputError, match=message):
        sample(content)
