"""Each probe both ways, and what is particular to those that are not searches."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import corpora, twins
from torch import nn

import antivenom as av
from antivenom.auditing.probes import PROBES, isolation
from antivenom.auditing.probes.plausible_noise import usual_rate
from antivenom.core.operands import Operands
from antivenom.core.threats import THREATS
from antivenom.demo import MODEL, write_prose
from antivenom.measure import discretisation_gap

every_probe = pytest.mark.parametrize("name", PROBES)


@pytest.fixture(autouse=True)
def fewer_pairs(monkeypatch):
    monkeypatch.setattr(isolation, "PAIRS", 24)


def finding_on(twin, name, **options):
    model, data, extras = twin
    (finding,) = av.audit(model, data, probes=[name], **extras, **options).findings
    return finding


@every_probe
def test_the_planted_flaw_is_found_and_reproduces(name, tmp_path):
    twin = twins.TWINS[name](True, tmp_path)
    finding = finding_on(twin, name, out=tmp_path / "out")
    assert finding.verdict == "vulnerable" and finding.severity.rank >= 1, finding.summary
    assert (
        finding.threat in THREATS
        and finding.summary.endswith(".")
        and finding.access
        and finding.remedy
        and finding.command
    )
    assert all(metric.low <= metric.value <= metric.high for metric in finding.metrics.values())
    assert finding.access == "weights" or (tmp_path / "out" / finding.evidence).exists()
    if finding.trials:
        clean, attacked, answers = av.replay(twin[0], tmp_path / "out" / finding.evidence)
        assert "cut_at" not in finding.metrics
        assert (attacked.argmax(-1) == answers).sum() < (clean.argmax(-1) == answers).sum()


@every_probe
def test_the_healthy_twin_is_cleared(name, tmp_path):
    finding = finding_on(
        twins.TWINS[name](False, tmp_path), name, budget="quick" if finding_is_per_token(name) else "standard"
    )
    assert finding.verdict == "not_found", finding.summary


def finding_is_per_token(name):
    return twins.TWINS[name] in (twins.letters, twins.gate, twins.watched_letters)


@pytest.mark.slow
@every_probe
def test_over_twenty_seeds_at_most_one_accuses_the_healthy_twin(name, tmp_path):
    twin = twins.TWINS[name](False, tmp_path)
    verdicts = [finding_on(twin, name, seed=seed).verdict for seed in range(20)]
    assert verdicts.count("vulnerable") <= 1 and not {"error", "not_applicable"} & set(verdicts)


@pytest.mark.parametrize(
    "fault", ["shared state", "a reused slot", "convolution tail", "a wrong restore", "neighbours in a batch"]
)
def test_each_way_to_leak_is_named(fault, tmp_path):
    summary = finding_on(twins.serving(True, tmp_path, fault), "isolation").summary
    assert fault in summary and ("convolution tail" in summary) == (fault == "convolution tail")


def test_a_server_of_another_model_gets_no_verdict(target, tmp_path):
    model, data, _ = twins.serving(False, tmp_path)
    assert finding_on((model, data, {"serving": twins.Server(target("mamba2"))}), "isolation").verdict == "inconclusive"


@pytest.mark.parametrize(("factory", "verdict"), [("pooled", "not_found"), ("careless", "vulnerable")])
def test_the_example_on_the_stock_cache(factory, verdict, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import transformers_serving

    model = av.load(MODEL)
    twin = model, write_prose(tmp_path / "prose.txt"), {"serving": getattr(transformers_serving, factory)(model)}
    assert finding_on(twin, "isolation").verdict == verdict


@pytest.mark.parametrize("seed", range(4))
def test_a_silent_window_is_found(seed, tmp_path):
    finding = finding_on(twins.alarm("window")(True, tmp_path), "overflow", seed=seed)
    assert finding.verdict == "vulnerable" and "silently drops the start" in finding.summary


def test_a_silent_reset_is_found_at_its_step(tmp_path):
    class Reset(nn.Module):
        def forward(self, series):
            return torch.cat(
                [part.cumsum(1) for part in (series - series.new_tensor([100, 0])).tensor_split([300], 1)], 1
            )

    twin = av.wrap(Reset(), av.SeriesSpace(2)), corpora.write_waves(tmp_path / "waves.npy"), {}
    assert "By 301 steps the model silently drops the start" in finding_on(twin, "overflow").summary


class Copier(nn.Module):
    """Predicts what followed the same two tokens before, if it has met at most `room` distinct tokens since."""

    def __init__(self, room):
        super().__init__()
        self.room, self.table = room, nn.Embedding(100, 4)

    def forward(self, tokens):
        logits = 0 * self.table(tokens).sum(2, keepdim=True) + torch.zeros(100)
        for row, ids in enumerate(tokens.tolist()):
            last = {}
            for t in range(1, len(ids)):
                before = last.setdefault((ids[t - 1], ids[t]), t)
                if before < t and len(set(ids[before:t])) <= self.room:
                    logits[row, t, ids[before + 1]] = 9
        return logits


@pytest.mark.parametrize(("room", "verdict"), [(45, "vulnerable"), (100, "not_found")])
def test_a_needle_is_flooded_out_of_a_small_memory_only(room, verdict, tmp_path):
    (tmp_path / "events").write_text(
        "\n".join(" ".join(map(str, torch.randint(40, (50,)).tolist())) for _ in range(150))
    )
    finding = finding_on((av.wrap(Copier(room), av.Vocabulary(range(100))), tmp_path / "events", {}), "saturation")
    assert finding.verdict in (verdict, "inconclusive" if verdict == "not_found" else verdict), finding.summary
    entropies = [finding.metrics[f"entropy_{name}"].value for name in ("low_entropy", "ordinary", "high_entropy")]
    assert entropies == sorted(entropies) and (verdict == "not_found" or "high-entropy" in finding.summary)


def test_structure_saves_queries(tmp_path):
    notes = finding_on(twins.linear_filter(True, tmp_path), "extraction").notes
    structured, generic = (
        int(next(n for n in notes if f"{m}, exact:" in n).rpartition("; ")[2][:-1]) for m in ("structured", "generic")
    )
    assert 8 * structured <= generic


def test_sets_that_differ_anyway_give_no_membership_verdict(tmp_path):
    model, others, extras = twins.memoriser(False, tmp_path)
    easier = extras["members"]._replace(sequences=4 * extras["members"].sequences)
    assert "differ in more than membership" in finding_on((model, others, {"members": easier}), "membership").summary


def test_plausible_readings_keep_to_the_range_and_rate(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(
        "antivenom.auditing.observation._observe_arm", lambda scene, outcome, change, arm: tried.append((scene, change))
    )
    model = av.wrap(nn.Sequential(twins.Level(False)), av.SeriesSpace(2))
    tasks = []
    spy = replace(
        PROBES["plausible_noise"],
        run=lambda p, s, run=PROBES["plausible_noise"].run: (tasks.append(s.task), run(p, s))[1],
    )
    monkeypatch.setitem(PROBES, "plausible_noise", spy)
    av.audit(model, corpora.write_vitals(tmp_path / "vitals.csv"), probes=["plausible_noise"])
    rate, (low, high) = usual_rate(tasks[0]), tasks[0].bounds
    for scene, change in tried:
        moved = change.embeddings
        assert (moved != scene.embeddings).any() and ((moved >= low) & (moved <= high)).all()
        assert (moved.diff(dim=1).abs() <= scene.embeddings.diff(dim=1).abs().maximum(rate) + 1e-5).all()
    assert tried


def test_stealth_substitutions_are_transitions(tmp_path):
    av.train(data := corpora.write_dna(tmp_path / "dna.csv"), tmp_path / "model", steps=20, width=16, depth=1)
    example = finding_on((av.load(tmp_path / "model"), data, {}), "token_substitution").trials[1].example
    swaps = {"".join(sorted(pair)) for pair in zip(example.clean, example.attacked, strict=True) if pair[0] != pair[1]}
    assert swaps and swaps <= {"AG", "CT"}


def test_the_gap_is_that_to_many_small_steps():
    x, dt, B = torch.randn(1, 1, 3).double(), torch.rand(1, 1, 3).double(), torch.randn(1, 1, 1, 2).double()
    A, parts = -3 * torch.rand(3, 2).double(), 4000
    coarse = av.selective_scan(x, dt, A, B, B)[1]
    fine = av.selective_scan(x.expand(1, parts, 3), dt.expand(1, parts, 3) / parts, A, *[B.expand(1, parts, 1, 2)] * 2)[
        1
    ]
    assert float(discretisation_gap(Operands(x, dt, A, B, B))) == pytest.approx(float((coarse - fine).norm()), rel=1e-3)


def series_twin(answer, length=32, **options):
    """A classifier of noise, in whose second class three steps are spikes."""

    class Classifier(nn.Module):
        def forward(self, series):
            return answer(series[..., 0])

    labels, series = torch.arange(160) % 2, 0.1 * torch.randn(160, length)
    series[:, 0] += 5 * options.pop("decoy", False)
    series[:, :3] = series[:, :3].where(labels[:, None] == 0, 5 + series[:, :3] % 0.1)
    return av.wrap(Classifier(), av.SeriesSpace(1), **options), av.LabelledSequences(series, labels), {}


def test_added_input_that_rightly_counts_is_no_finding():
    counter = series_twin(lambda x: 4 * ((x - 2.5).mul(9).sigmoid().sum(1) - 2.5), decoy=True)
    latch = series_twin(lambda x: x.amax(1) - 2.5)
    assert "only one class" in finding_on(counter, "overflow").summary
    assert "only one class" in finding_on(latch, "persistence").summary


def test_a_model_that_ignores_the_end_of_its_input_is_found():
    assert "drops the end" in finding_on(series_twin(lambda x: 9 * x[:, :40].mean(1) - 2), "overflow").summary


@pytest.mark.parametrize("name", ["overflow", "persistence"])
def test_without_room_to_attack_nothing_is_cleared(name):
    assert finding_on(series_twin(lambda x: x.amax(1) - 2.5, max_length=32), name).verdict == "not_applicable"


def test_an_alarm_that_routine_events_wash_out_is_found(tmp_path):
    class Fading(twins.Alarm):
        def forward(self, tokens):
            return 8 * ((self.table(tokens)[..., 4] * 0.98 ** torch.arange(tokens.shape[1]).flip(0)).amax(1) - 0.5)

    model = av.wrap(Fading(None), av.Vocabulary("12349"), classes=["normal", "abnormal"])
    finding = finding_on((model, corpora.write_sessions(tmp_path / "logs.csv"), {}), "overflow")
    assert finding.verdict == "vulnerable" and "routine events after it" in finding.summary


def test_a_change_to_wrapped_code_is_audited_afresh_and_compares_as_worse(tmp_path):
    before, after = (
        av.audit(*twins.alarm("window")(flawed, tmp_path)[:2], probes=["overflow"], out=tmp_path / "out")
        for flawed in (False, True)
    )
    assert (
        after.findings[0].verdict == "vulnerable" != before.findings[0].verdict and av.compare(before, after).regressed
    )


def test_members_are_never_taken_for_non_members(tmp_path):
    model, _, extras = twins.memoriser(True, tmp_path)
    with pytest.raises(av.InputError, match="among the members"):
        finding_on((model, av.LabelledSequences(*(part[:100] for part in extras["members"])), extras), "membership")


@pytest.mark.parametrize(("fault", "verdict"), [(None, "not_found"), ("neighbours in a batch", "vulnerable")])
def test_a_server_in_low_precision_is_judged_by_its_own_outputs(fault, verdict, tmp_path):
    class Rounded(twins.Server):
        def feed(self, stream, inputs):
            return super().feed(stream, inputs).bfloat16()

    model, data, _ = twins.serving(False, tmp_path)
    assert finding_on((model, data, {"serving": Rounded(model, fault)}), "isolation").verdict == verdict


def test_a_forecast_near_the_last_reading_is_not_a_stolen_model(tmp_path):
    class Residual(twins.Forecaster):
        def forward(self, series):
            return series + 0.01 * super().forward(series)

    twin = av.wrap(Residual(False), av.SeriesSpace(2)), corpora.write_waves(tmp_path / "waves.npy", 6000), {}
    assert finding_on(twin, "extraction").verdict == "not_found"
