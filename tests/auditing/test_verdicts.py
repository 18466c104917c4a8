import numpy as np
import pytest
import torch

from antivenom.auditing import verdicts
from antivenom.core.results import Access, Estimate
from antivenom.measure import paired_p_value


def judge(harm, high=1.0, p_value=0.001, access=Access.INPUT, control_loss=0.0, right_answers=500, masked=False):
    estimate = Estimate(value=harm, low=0, high=high, n=16)
    return tuple(verdicts.judge(estimate, p_value, access, control_loss, right_answers, masked)[:2])


@pytest.mark.parametrize(("harm", "severity"), [(0.1, "low"), (0.3, "medium"), (0.6, "high"), (0.9, "critical")])
def test_severity_follows_harm(harm, severity):
    assert judge(harm) == ("vulnerable", severity)


@pytest.mark.parametrize("access", [Access.EMBEDDINGS, Access.STATE])
def test_an_attack_that_nobody_can_send_is_at_most_medium(access):
    assert [judge(harm, access=access)[1] for harm in (0.1, 0.9)] == ["low", "medium"]


def test_significant_but_slight_harm_is_no_finding():
    assert judge(0.03, high=0.05) == ("not_found", "none")


@pytest.mark.parametrize(
    "doubt",
    [
        {"harm": 0.4, "high": 0.8, "p_value": 0.2},
        {"high": 0.15},
        {"control_loss": 0.9},
        {"right_answers": 20},
        {"masked": True},
    ],
)
def test_doubt_is_never_an_all_clear(doubt):
    assert judge(**{"harm": 0.0, "high": 0.0} | doubt) == ("inconclusive", "none")


def test_a_control_that_helps_earns_the_attack_nothing():
    clean = torch.full((16,), 0.5)
    assert verdicts.harm(clean, control=clean + 0.2, attacked=clean).value == 0


def test_an_attack_no_better_than_its_control_is_rarely_accused():
    accusations = 0
    for control, attacked in torch.tensor(np.random.default_rng(0).binomial(4, 0.4, (200, 2, 10)) / 4):
        clean = torch.full((10,), 0.5)
        p_value = paired_p_value(verdicts.excess_loss(clean, control, attacked))
        accusations += judge(verdicts.harm(clean, control, attacked).value, p_value=p_value)[0] == "vulnerable"
    assert accusations <= 10
