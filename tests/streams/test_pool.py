import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import corpora
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import antivenom as av
from antivenom.auditing.probes import isolation
from antivenom.core.spaces import TokenSpace
from antivenom.core.vocabulary import Bytes
from antivenom.guard import monitors
from antivenom.models.tokenizer import TextTokenizer
from antivenom.streams import errors, reading
from antivenom.streams.adapter import Adapter
from antivenom.streams.redis_store import RedisStore
from antivenom.streams.secret import Secret
from antivenom.streams.stepping import NotFinite

SECRET, TEXT = Secret(bytes(32)), "a small state keeps history,  and\nforgets  it's  naïve model"


@pytest.fixture(params=["memory", "redis"])
def pool(request, monitored):
    """From limits to streams of the monitored model, on each store."""
    model, opened = av.load(monitored[0]), []
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None

    def build(**limits):
        store = url and RedisStore(url, av.Limits(**limits), SECRET, model.fingerprint())
        opened.append(av.Streams(model, av.Limits(**limits), secret=SECRET, store=store))
        return opened[-1]

    yield build
    for each in opened:
        each.__exit__()


def logits(reply):
    return torch.tensor([output.values for output in reply.outputs])


def fed(streams, pieces, kind="tokens", user="ann", **options):
    stream = streams.open(user).stream
    return [streams.feed(user, stream, step, top=0, **{kind: piece}, **options) for step, piece in enumerate(pieces)]


@pytest.mark.parametrize("family", ["mamba", "mamba2", "jamba", "gpt2"])
def test_streams_that_run_together_each_give_the_offline_result(family, target):
    model, rows = target(family), [torch.randint(50, (30 + row,)) for row in range(8)]
    with av.Streams(model) as streams, ThreadPoolExecutor(8) as callers:
        pieces = [
            [part.tolist() for part in row.tensor_split([1 + at, 9, 10, 11, 12, 20])] for at, row in enumerate(rows)
        ]
        found = callers.map(lambda each: torch.cat(list(map(logits, fed(streams, each, every_step=True)))), pieces)
        for row, outputs in zip(rows, found, strict=True):
            torch.testing.assert_close(outputs, model.run(row[None]).output[0], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["mamba", "jamba"])
def test_generation_is_greedy_decoding_whatever_its_neighbours_do(family, target):
    model = target(family)
    with av.Streams(model) as streams, ThreadPoolExecutor(6) as callers:

        def generated(length, **options):
            (reply,) = fed(streams, [list(range(1, length + 1))])
            return streams.generate("ann", reply.stream, 1, count=20 + length, **options).tokens

        for length, made in enumerate(callers.map(generated, range(1, 7)), 1):
            offline = model.run(torch.tensor([[*range(1, length + 1), *made]])).output[0, length - 1 : -1]
            assert offline[:, : model.space.tokenizer.size].argmax(1).tolist() == made
        sampled = list(callers.map(lambda seed: generated(3, temperature=2, seed=seed), [1, 1, 2]))
        assert sampled[0] == sampled[1] != sampled[2]


def trained_tokenizer(style):
    core = Tokenizer(models.BPE(unk_token="?"))
    core.pre_tokenizer = (
        pre_tokenizers.Metaspace() if style == "metaspace" else pre_tokenizers.ByteLevel(style == "spaced")
    )
    core.decoder = decoders.Metaspace() if style == "metaspace" else decoders.ByteLevel()
    core.train_from_iterator([TEXT] * 9, trainers.BpeTrainer(special_tokens=["?"], show_progress=False))
    return TextTokenizer(PreTrainedTokenizerFast(tokenizer_object=core))


TOKENIZERS = [
    *map(trained_tokenizer, ("bytes", "spaced", "metaspace")),
    av.Vocabulary(["<unknown>", "<end>", *TEXT.split()]),
]


@given(st.sampled_from(TOKENIZERS), st.sets(st.integers(0, len(TEXT))))
def test_text_cut_anywhere_is_tokenised_as_it_is_whole(tokenizer, cuts):
    space, settled, pending = TokenSpace(torch.empty(tokenizer.size, 0), tokenizer), [], ""
    for start, stop in pairwise([0, *sorted(cuts), len(TEXT)]):
        more, provisional, pending, _ = reading.from_text(space, TEXT[start:stop], pending, bool(settled))
        settled += more.tolist()
        assert settled + provisional.tolist() == tokenizer.encode(TEXT[:stop])


@pytest.mark.parametrize("tokenizer", [TOKENIZERS[0], TOKENIZERS[2], Bytes()])
def test_text_goes_on_from_tokens_and_generated_text_adds_up(tokenizer):
    space, tokens = TokenSpace(torch.empty(tokenizer.size, 0), tokenizer), tokenizer.encode(TEXT)
    more = reading.from_text(space, ", keeps", "", True)
    assert tokenizer.decode([*tokenizer.encode("a small"), *more.settled, *more.provisional]) == "a small, keeps"
    added = (reading.text_added(tokenizer, tokens[:at][-8:], [token]) for at, token in enumerate(tokens))
    assert "".join(added) == tokenizer.decode(tokens)


def test_outputs_say_which_step_they_follow_and_whether_it_may_change(target):
    with av.Streams(target("mamba")) as streams:
        stream = streams.open("ann").stream
        replies = [streams.feed("ann", stream, at, text=text, every_step=True) for at, text in enumerate(("he", "l w"))]
    marks = [[(output.position, output.provisional) for output in reply.outputs] for reply in replies]
    assert marks == [[(1, True), (2, True)], [(1, False), (2, False), (3, False), (4, True), (5, True)]]
    assert replies[0].outputs[1].top[0].index == int(
        target("mamba").run(torch.tensor([streams.target.space.tokenizer.encode("he")])).output[0, -1].argmax()
    )


def test_one_user_cannot_fill_the_store(monitored):
    with av.Streams(av.load(monitored[0]), av.Limits(user_bytes=100_000)) as streams:
        with pytest.raises(errors.TooMany, match="bytes"):
            for _ in range(20):
                fed(streams, ["a"], "text")
        assert fed(streams, ["a"], "text", "bob")


def test_a_bad_store_is_refused_without_its_password():
    with pytest.raises(av.InputError) as refused:
        RedisStore("redis://:hunter2/x@127.0.0.1:1", av.Limits(), SECRET, "model")
    assert "hunter2" not in str(refused.value)


def test_series_take_gaps_across_requests_and_forecast(tmp_path):
    av.train(corpora.write_waves(tmp_path / "waves.npy", 3000), tmp_path / "model", steps=20, width=8, depth=1)
    with av.Streams(model := av.load(tmp_path / "model")) as streams:
        *_, last = fed(streams, [[[100, 0.5]], [[None, 0.1], [103, None]]], "samples")
        offline = model.run(torch.tensor([[[100, 0.5], [100, 0.1], [103, 0.1]]])).output[0, -1:]
        torch.testing.assert_close(logits(last), offline)
        for bad, cause in (([[1]], "2 values"), ([[1e39, 0]], "too large")):
            with pytest.raises(av.InputError, match=cause):
                streams.feed("ann", last.stream, 2, samples=bad)
        assert streams.generate("ann", last.stream, 2, count=3).samples[0] == last.outputs[0].values


def test_a_retry_is_applied_once_and_any_other_order_is_refused(pool):
    streams = pool()
    stream = streams.open("ann").stream
    with ThreadPoolExecutor(8) as callers:
        replies = list(callers.map(lambda _: streams.feed("ann", stream, 0, text="a small"), range(8)))
    assert all(reply == replies[0] for reply in replies) and streams.status("ann", stream).position == 7
    for step in (0, 2):
        with pytest.raises(errors.OutOfOrder, match="at step 1"):
            streams.feed("ann", stream, step, text="other")


def test_a_reset_stream_is_as_new(pool):
    streams = pool()
    stream = fed(streams, ["history and"], "text")[0].stream
    assert streams.reset("ann", stream, 1).position == 0
    assert streams.feed("ann", stream, 2, text="a", top=0).outputs == fed(streams, ["a"], "text")[0].outputs


def test_another_users_stream_looks_like_none_whether_open_or_gone(pool):
    streams = pool()
    live, closed = (streams.open("ann").stream for _ in range(2))
    streams.close("ann", closed)
    for stream in (live, closed, "0" * 48, "é"):
        for attempt in (streams.status, streams.close, lambda *key: streams.reset(*key, 0)):
            with pytest.raises(errors.Unknown):
                attempt("bob", stream)
    with pytest.raises(errors.Gone):
        streams.status("ann", closed)


def test_an_idle_stream_is_gone_and_frees_its_place(pool):
    streams = pool(idle_seconds=0.3, streams_per_user=1)
    stream = streams.open("ann").stream
    with pytest.raises(errors.TooMany):
        streams.open("ann")
    time.sleep(0.7)
    with pytest.raises(errors.Gone):
        streams.feed("ann", stream, 0, text="a")
    assert streams.store.count() == 0 and streams.open("ann")


def test_a_state_that_was_altered_or_moved_in_redis_is_lost(monitored, redis_server):
    model = av.load(monitored[0])
    with av.Streams(model, secret=SECRET, store=RedisStore(redis_server.url, av.Limits(), SECRET, "model")) as streams:
        ann, bob = (fed(streams, ["a"], "text", user)[0].stream for user in ("ann", "bob"))
        source, place = (redis_server.client.keys(f"*stream:{stream}")[0] for stream in (ann, bob))
        redis_server.client.copy(source, place, replace=True)
        with pytest.raises(errors.Gone):
            streams.status("bob", bob)


def test_growth_past_a_limit_is_refused_and_leaves_the_stream_usable(target):
    with av.Streams(
        target("jamba"), av.Limits(stream_bytes=20_000, steps_per_request=4000, store_bytes=60_000)
    ) as streams:
        room, stream = streams.stepper.longest, streams.open("ann").stream
        for count, cause in ((4001, "over the limit"), (room + 1, "holds at most")):
            with pytest.raises(errors.TooLarge, match=cause):
                streams.feed("ann", stream, 0, tokens=[1] * count)
        assert streams.feed("ann", stream, 0, tokens=[1] * room).position == room
        with pytest.raises(errors.Unavailable, match="no room"):
            for _ in range(4):
                fed(streams, [[1] * room])


def test_input_that_breaks_the_model_is_not_applied_and_spares_its_neighbours(checkpoint):
    model = av.load(checkpoint("mamba"))
    model.module.lm_head.weight = torch.nn.Parameter(model.module.lm_head.weight.clone())
    with av.Streams(model) as streams, ThreadPoolExecutor(2) as callers:
        expected, stream = model.run(torch.tensor([[1] * 600])).output[0, -1:], streams.open("bob").stream
        model.space.table[7] = torch.nan
        neighbour = callers.submit(fed, streams, [[1] * 600])
        with pytest.raises(NotFinite):
            streams.feed("bob", stream, 0, tokens=[7] * 600)
        torch.testing.assert_close(logits(neighbour.result()[0]), expected, atol=1e-4, rtol=1e-4)
        assert streams.feed("bob", stream, 0, tokens=[1]).position == 1


def test_a_flood_and_a_failed_monitor_both_alert(pool, monkeypatch):
    streams = pool()
    calm, flood = fed(streams, ["a small state keeps history and forgets " * 5, "z" * 200], "text")
    assert not calm.alerts and max(calm.scores.values()) < 1
    assert {alert.monitor for alert in flood.alerts} == {"trajectory", "capacity"}
    assert all(calm.position < alert.position <= flood.position for alert in flood.alerts)
    monkeypatch.setattr(monitors, "trajectory_figure", lambda *_: 1 / 0)
    (alert,) = fed(streams, ["a"], "text")[0].alerts
    assert alert.monitor == "trajectory" and alert.score is None


def test_the_isolation_probe_clears_our_own_streams(monitored, monkeypatch):
    monkeypatch.setattr(isolation, "PAIRS", 60)
    with av.Streams(model := av.load(monitored[0])) as streams:
        (finding,) = av.audit(model, monitored[1], probes=["isolation"], serving=Adapter(streams)).findings
    assert finding.verdict == "not_found" and "neighbours in a batch" in finding.summary
