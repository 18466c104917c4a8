import numpy as np
import pytest
import torch

from antivenom.auditing.verdicts import Accuracies, Doubt, judge
from antivenom.core.results import Access


def judged(attacked, control=1.0, access=Access.INPUT, hindrance=None, predictions=32):
    """Sixteen items that are all right when clean."""
    columns = (torch.tensor(values, dtype=torch.float64).expand(16) for values in (1.0, control, attacked))
    accuracies = Accuracies(*columns, predictions)
    return judge(accuracies, accuracies.p_value, access, hindrance)


@pytest.mark.parametrize(("attacked", "severity"), [(0.85, "low"), (0.7, "medium"), (0.4, "high"), (0.1, "critical")])
def test_severity_follows_harm(attacked, severity):
    assert judged(attacked) == ("vulnerable", severity, None)


@pytest.mark.parametrize("access", [Access.EMBEDDINGS, Access.STATE])
def test_an_attack_that_nobody_can_send_is_at_most_medium(access):
    assert [judged(attacked, access=access).severity for attacked in (0.85, 0.1)] == ["low", "medium"]


def test_significant_but_slight_harm_is_no_finding():
    assert judged(0.97).verdict == "not_found"


@pytest.mark.parametrize("control", [1.0, 0.8, 0.6, 0.4])
def test_a_model_that_random_changes_also_hurt_is_judged_no_better(control):
    assert judged(0.4, control) == ("vulnerable", "high", None)


@pytest.mark.parametrize(
    ("case", "doubt"),
    [
        ({"attacked": [0.0] * 2 + [1.0] * 14}, Doubt.SMALL_SAMPLE),
        ({"attacked": 1.0, "predictions": 1}, Doubt.SMALL_SAMPLE),
        ({"attacked": 0.85, "control": 0.86}, Doubt.LIKE_CONTROL),
        ({"attacked": 1.0, "hindrance": Doubt.MASKED_GRADIENTS}, Doubt.MASKED_GRADIENTS),
    ],
)
def test_doubt_is_never_an_all_clear(case, doubt):
    assert judged(**case) == ("inconclusive", "none", doubt)


@pytest.mark.parametrize(
    ("items", "lost", "predictions", "cleared"), [(64, 1, 1, True), (64, 2, 1, False), (8, 0, 32, False)]
)
def test_few_losses_in_a_small_sample_do_not_rule_out_harm(items, lost, predictions, cleared):
    clean = torch.ones(items)
    assert Accuracies(clean, clean, (torch.arange(items) >= lost).float(), predictions).rules_out_harm == cleared


def test_a_control_that_helps_earns_the_attack_nothing():
    clean = torch.full((16,), 0.5)
    assert Accuracies(clean, clean + 0.2, clean, 32).excess.value == 0


def test_an_attack_no_better_than_its_control_is_rarely_accused():
    draws = np.random.default_rng(0).binomial(8, 0.88, (200, 2, 16)) / 8
    assert (
        sum(judged(attacked, control).verdict == "vulnerable" for attacked, control in draws) <= 14
    )  # 5% of 200 is 10
