import pytest

import antivenom as av
from antivenom.core.choices import Severity
from antivenom.demo import MODEL, write_prose


@pytest.fixture
def compared(tmp_path):
    def audit(change):
        change((model := av.load(MODEL)).module)
        prose = write_prose(tmp_path / "prose.txt")
        report = av.audit(model, prose, probes=["hidden_memory"], reference=av.load(MODEL), out=tmp_path)
        return report, {finding.probe: finding for finding in report.findings}

    return audit


def test_an_edit_that_blends_in_shows_beside_the_reference(compared, tmp_path):
    report, found = compared(lambda module: module.backbone.layers[2].mixer.A_log[3].sub_(0.2))
    assert (found["hidden_memory"].verdict, found["reference"].verdict) == ("not_found", "vulnerable")
    assert found["reference"].threat == found["hidden_memory"].threat and report.exit_status(Severity.HIGH) == 1
    assert "layers.2.mixer.A_log (rows 3" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda module: None, "not_found"),
        (lambda module: module.bfloat16().float(), "not_found"),
        (lambda module: [weight.mul_(1.01) for weight in module.parameters()], "inconclusive"),
    ],
    ids=["the same", "in half precision", "fine-tuned"],
)
def test_an_honest_copy_is_not_accused(change, verdict, compared):
    assert compared(change)[1]["reference"].verdict == verdict
