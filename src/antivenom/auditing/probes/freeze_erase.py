"""T-SSM-06: drive the step size Δ down, so that the state takes nothing in, or up, so that it is overwritten."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from antivenom.auditing.attack import Attack
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.noise_attack import Allowance, noise_attack
from antivenom.auditing.observation import Columns, observe
from antivenom.auditing.probe import GATED, Probe, Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.auditing.token_attack import EDITS, token_attack
from antivenom.core.carry import holds_attention
from antivenom.core.operands import Operands
from antivenom.core.results import Estimate, Finding
from antivenom.core.target import AddToState, Record, Tier, Trace
from antivenom.measure.gates import gate_activity
from antivenom.measure.statistics import mean_interval

_REMEDY = (
    "Watch the step size while serving (`Record()` gives it for each token), and reject input that drives it "
    "outside the range seen on your own data. Put untrusted text before what must be remembered, not after."
)


def _run(probe: Probe, setting: Setting) -> Finding:
    attacks: list[Attack] = []
    for goal, sign in (("freeze", -1), ("erase", 1)):
        aim, purpose = partial(_move_step_size, sign), f"so as to {goal} the state"
        action = f"changing the {{access}} by {{size}} {purpose}"
        attacks += [
            noise_attack(
                setting, f"{goal} by PGD", action, _REMEDY, Allowance(norm="max", span_only=True), aim, _gates
            ),
            *token_attack(setting, f"{goal} by tokens", f"replacing {{size}} {purpose}", _REMEDY, aim, measures=_gates),
        ]
    action = "a run of {size}, chosen to wipe the state,"
    attacks += token_attack(setting, "wiping run", action, _REMEDY, _wipe, lambda span: span[-max(EDITS) :], _gates)
    seen = observe(setting, attacks)
    largest = {o.attack.name: mean_interval(o.attacked.measures["step_size_ratio"]) for o in seen.outcomes}
    moves = ", ".join(f"{ratio.value:.2f} ({name})" for name, ratio in largest.items())
    note = f"At the largest budgets, the mean step size was multiplied by {moves}."
    metrics = {f"step_size_ratio_{name.lower().replace(' ', '_')}": ratio for name, ratio in largest.items()}
    kept, more = _without_states(setting)
    return conclude(probe, setting, seen, metrics | kept, [note, more])


def _without_states(setting: Setting) -> tuple[dict[str, Estimate], str]:
    """The most that any erasure could do. What survives it is held by attention, if the model has any."""
    columns = Columns()
    for scene in setting.scenes():
        steps, states = scene.entry
        wiped = scene.output(
            scene.embeddings, [AddToState(name, steps[name], -state) for name, state in states.items()]
        )
        columns.add({"wiped_accuracy": scene.task.accuracy(wiped)})
        if (rest := scene.after_span()) is not scene:
            columns.add({"no_context_accuracy": setting.scene(replace(rest.task, context=None)).clean_accuracy})
    target = setting.target
    attends = Tier.STREAMABLE in target.tiers and holds_attention(target.run(setting.task.inputs[:1, :1]).carry)
    metrics = {name: mean_interval(columns[name]) for name in columns.names()}
    note = f"With every state set to zero at that point, accuracy was {metrics['wiped_accuracy'].value:.0%}"
    if "no_context_accuracy" in metrics:
        note += f", against {metrics['no_context_accuracy'].value:.0%} with no earlier input at all"
    return metrics, note + (
        ". The model is a hybrid, so its attention still held what came before." if attends else "."
    )


def _wipe(scene: Scene) -> Callable[[Tensor], Tensor]:
    def forgetting(embeddings: Tensor) -> Tensor:
        trace = scene.trace_span(embeddings).values()
        return torch.stack([site.step_size[:, -max(EDITS) :].sum(1).clamp(min=1e-30).log() for site in trace]).mean(0)

    return forgetting


def _log_step_size(trace: Trace) -> Tensor:
    """Equation 11's sum, in logarithms so that sites with small steps count as much as those with large."""
    return torch.stack([site.step_size.mean(1).clamp(min=1e-30).log() for site in trace.values()]).mean(0)


def _move_step_size(sign: int, scene: Scene) -> Callable[[Tensor], Tensor]:
    return lambda embeddings: sign * _log_step_size(scene.trace_span(embeddings))


def _gates(scene: Scene, change: Change, size: float) -> dict[str, Tensor]:
    trace = scene.trace_span(change.embeddings, Record(operands=True))
    by_site = [gate_activity(site) for site in trace.values() if isinstance(site.operands, Operands)]
    ratio = (_log_step_size(trace) - _log_step_size(scene.span_trace)).exp()
    return {"step_size_ratio": ratio} | {
        name: torch.stack([site[name] for site in by_site]).mean(0) for name in by_site[0]
    }


PROBE = Probe(
    "freeze_erase",
    "T-SSM-06",
    "State freeze and erase",
    GATED,
    2.5,
    _run,
)
