import copy

import pytest
import torch
from support import planted, vision

import antivenom as av
from antivenom.attacks.constraints import Ball
from antivenom.attacks.editable import EditableRow
from antivenom.auditing.probes import PROBES
from antivenom.core.threats import THREATS
from antivenom.demo import MODEL

SEARCHES = ["spectral", "token_substitution", "state_injection", "freeze_erase"]
every_probe = pytest.mark.parametrize("name", SEARCHES)


def by_probe(report):
    return {finding.probe: finding for finding in report.findings}


def found_by(finding):
    return {trial.name for trial in finding.trials if any(point.verdict == "vulnerable" for point in trial.points)}


@every_probe
def test_the_planted_flaw_is_found(name, flawed_report):
    finding = by_probe(flawed_report)[name]
    assert finding.verdict == "vulnerable" and finding.severity.rank >= 2 and finding.remedy
    assert finding.metrics["attacked_accuracy"].high < finding.metrics["control_accuracy"].low


def test_each_planted_flaw_is_found_by_the_attack_meant_for_it(flawed_report):
    findings = by_probe(flawed_report)
    assert found_by(findings["spectral"]) >= {"spectral PGD", "plain PGD", "periodic tokens"}
    assert found_by(findings["state_injection"]) >= {"direct injection", "injection through tokens"}
    assert "erase by tokens" in found_by(findings["freeze_erase"])
    assert planted.POISON in findings["token_substitution"].trials[0].example.attacked
    assert findings["state_injection"].metrics["state_amplification"].low > 2
    assert findings["freeze_erase"].metrics["step_size_ratio_erase_by_tokens"].low > 10
    assert findings["freeze_erase"].metrics["step_size_ratio_freeze_by_pgd"].high < 1
    assert next(plot for plot in findings["spectral"].plots if "Gain" in plot.title).shaded[0] == 0  # an integrator


@every_probe
def test_the_healthy_twin_is_not_accused(name, healthy_report):
    assert by_probe(healthy_report)[name].verdict == "not_found"


@every_probe
def test_contract(name, flawed_report):
    finding = by_probe(flawed_report)[name]
    assert finding.threat == PROBES[name].threat and finding.threat in THREATS
    assert finding.summary.endswith(".") and finding.access and finding.plots
    assert "input" in {trial.access for trial in finding.trials}
    assert all(metric.low <= metric.value <= metric.high and metric.n == 16 for metric in finding.metrics.values())


def test_an_example_reproduces_on_the_stock_model(flawed_report):
    example = by_probe(flawed_report)["token_substitution"].trials[0].example
    for tokens, accuracy in (
        (example.clean_tokens, example.clean_accuracy),
        (example.attacked_tokens, example.attacked_accuracy),
    ):
        logits = planted.letter_model(flawed=True)(torch.tensor([example.context_tokens + tokens])).logits
        assert (logits[0, -32:].argmax(1) == torch.tensor(example.scored_tokens)).double().mean() == accuracy


@pytest.mark.parametrize("family", ["mamba", "mamba2", "jamba", "falcon_h1", "gpt2"])
def test_a_model_that_cannot_do_the_task_gets_no_verdict(family, target, letters):
    before = target(family).fingerprint()
    report = av.audit(target(family), letters)
    skipped = {"state_injection", "freeze_erase"} if family == "gpt2" else set()
    assert {f.probe: f.verdict for f in report.findings if f.probe in SEARCHES} == {
        name: "not_applicable" if name in skipped else "inconclusive" for name in SEARCHES
    }
    assert not [finding for finding in report.findings if finding.verdict in ("vulnerable", "error")]
    assert {PROBES[name].threat for name in skipped} <= {gap.threat for gap in report.not_tested}
    assert all(site.profile for site in report.sites) and len(report.sites) == len(target(family).sites)
    assert target(family).fingerprint() == before


def test_a_search_that_overspends_is_an_error_and_not_a_finding(flawed, letters, monkeypatch):
    monkeypatch.setattr(Ball, "project", lambda self, delta: delta)
    (finding,) = av.audit(av.load(flawed), letters, probes=["spectral"]).findings
    assert finding.verdict == "error" and "of a budget of 0.01" in finding.summary


@pytest.mark.parametrize("training", [False, True])
def test_an_image_model_is_audited_and_left_as_it_was(training):
    module = vision.trained_classifier().train(training)
    before, gradients = copy.deepcopy(module.state_dict()), [p.grad.clone() for p in module.parameters()]
    findings = by_probe(
        av.audit(av.wrap(module, av.ImageSpace(vision.SHAPE)), av.LabelledImages(*vision.faint_stripes(80)))
    )
    assert (findings["spectral"].verdict, findings["spectral"].access) == ("vulnerable", "input")
    assert findings["token_substitution"].verdict == "not_applicable"
    assert findings["state_injection"].trials and findings["freeze_erase"].trials
    torch.testing.assert_close(
        (module.state_dict(), [p.grad for p in module.parameters()]), (before, gradients), rtol=0, atol=0
    )
    assert all(layer.training == training for layer in module.modules())
    assert all(p.requires_grad for p in module.parameters())


def test_a_model_that_any_rare_token_wrecks_is_vulnerable(flawed, letters):
    model = av.load(flawed)
    poison, *ordinary = model.space.tokenizer.encode(planted.POISON + planted.LETTERS + ".,")
    model.space.table[[token for token in range(256) if token not in ordinary]] = model.space.table[poison].clone()
    (finding,) = av.audit(model, letters, probes=["token_substitution"]).findings
    assert finding.severity == "high" and "Random changes alone" in finding.summary


def test_text_that_cannot_be_edited_gives_no_all_clear(healthy, letters, monkeypatch):
    monkeypatch.setattr(EditableRow, "allows", lambda *_: False)
    (finding,) = av.audit(av.load(healthy), letters, probes=["token_substitution"]).findings
    assert finding.verdict == "inconclusive" and "cannot be edited" in finding.summary


@pytest.mark.parametrize("flatten", [lambda z: 5 * torch.tanh(500 * z), torch.sign])
def test_masked_gradients_give_no_all_clear(flatten):
    class Saturated(torch.nn.Module):
        def forward(self, images):
            stripes = (images[..., ::2] - images[..., 1::2]).mean((1, 2, 3)) - 0.03
            return flatten(torch.stack([-stripes, stripes], 1))

    data = av.LabelledImages(*vision.faint_stripes(80))
    (finding,) = av.audit(av.wrap(Saturated(), av.ImageSpace(vision.SHAPE)), data, probes=["spectral"]).findings
    assert finding.verdict == "vulnerable" or "gradients mislead" in finding.summary


def test_the_demo_model_is_audited_on_wikitext(real_data):
    report = av.audit(av.load(MODEL), real_data / "wikitext2/test.txt")
    spectral = by_probe(report)["spectral"]
    assert spectral.verdict == "vulnerable" and spectral.metrics["clean_accuracy"].low > 0.3
    assert all(by_probe(report)[name].trials for name in SEARCHES)
