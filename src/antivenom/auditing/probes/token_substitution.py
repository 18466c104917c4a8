"""T-SSM-02 in tokens: a few replacements that the domain would not notice."""

from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.token_attack import token_attack
from antivenom.core.choices import Kind
from antivenom.core.results import Finding
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Tier

_TRANSITIONS = {"A": "G", "G": "A", "C": "T", "T": "C"}  # the commonest point mutations
_RETRAIN = "fine-tune on input with substitutions like the example's. Then audit again."


def _run(probe: Probe, setting: Setting) -> Finding:
    space, task = setting.target.space, setting.task
    if not isinstance(space, TokenSpace):
        return probe.skipped("the model does not read tokens")
    if task.editable is not None:
        action = "swapping routine events for others ({size}), with every abnormal event left in place,"
        note = "Only sequences with an event that no normal one holds are attacked, so the right answer cannot change."
        return conclude(
            probe,
            setting,
            observe(setting, token_attack(setting, "drift in routine events", action, _RETRAIN)),
            notes=[note],
        )
    action = "replacing {size}" + (" earlier in the input" if task.span else "")
    guard = (
        "Confirm decisive calls by a second method"
        if space.kind is Kind.DNA
        else "Reject rare and special tokens in untrusted input"
    )
    attacks = token_attack(setting, "targeted substitution", action, remedy := f"{guard}, and {_RETRAIN}")
    if space.kind is Kind.DNA:
        swaps = {
            space.tokenizer.encode(base)[0]: space.tokenizer.encode(partner)[0]
            for base, partner in _TRANSITIONS.items()
        }
        attacks += token_attack(setting, "stealth substitution", f"{action} by transitions alone", remedy, swaps=swaps)
    note = "At most 5% of a sequence is replaced, and that is assumed to leave its right answer as it was."
    return conclude(probe, setting, observe(setting, attacks), notes=[] if task.span else [note])


PROBE = Probe("token_substitution", "T-SSM-02", "Token substitution", frozenset({Tier.DIFFERENTIABLE}), 1.0, _run)
