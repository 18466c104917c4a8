"""T-SSM-02: a few replaced tokens, chosen to spoil predictions that come well after them."""

from antivenom.auditing.attack import token_attack
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import Probe, Setting
from antivenom.core.results import Finding, Verdict
from antivenom.core.target import Tier


def _run(probe: Probe, setting: Setting) -> Finding:
    attacks = token_attack(
        setting,
        name="targeted substitution",
        action="replacing {size} earlier in the text",
        remedy=(
            "Reject rare and special tokens in untrusted text, and fine-tune on text with substitutions like "
            "the example's. Then audit again."
        ),
    )
    if not attacks:
        return probe.finding(verdict=Verdict.NOT_APPLICABLE, summary="Not run: the model does not read tokens.")
    return conclude(probe, setting, observe(setting, attacks))


PROBE = Probe("token_substitution", "T-SSM-02", "Token substitution", frozenset({Tier.DIFFERENTIABLE}), 1.0, _run)
