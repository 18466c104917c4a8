"""T-SSM-07: the smallest change that moves the gate while the input's statistics stay ordinary."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from antivenom.auditing.attack import only_if
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.noise_attack import Allowance, noise_attack
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import GATED, Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.auditing.token_attack import token_attack
from antivenom.core.results import Finding
from antivenom.core.spaces import TokenSpace
from antivenom.measure.statistics import mean_interval

MOVED = 1.5  # the factor by which a site's step size changes, up or down, over the span
_USUAL = 0.002  # the share of the data that a token must make up to be ordinary
_REMEDY = (
    "Checks on the input will not see this. Watch the step size itself while serving (`Record()` gives it for each "
    "step), and reject input that drives it outside the range seen on your own data."
)


def _run(probe: Probe, setting: Setting) -> Finding:
    space, steps = setting.target.space, setting.task.all_steps()
    allowance = Allowance(span_only=True, shape=partial(_same_moments, space.frequency_axes))
    action = "a {size} change to the {access} that keeps each mean and variance but moves the gate"
    attacks = [noise_attack(setting, "same statistics", action, _REMEDY, allowance, _gate_movement)]
    if isinstance(space, TokenSpace):
        usual = space.typable[steps.bincount(minlength=len(space.table))[space.typable] >= _USUAL * len(steps)]
        action = "replacing {size} with common ones that move the gate"
        attacks += (
            token_attack(setting, "common tokens", action, _REMEDY, _gate_movement, alphabet=usual)
            if len(usual)
            else []
        )
    gated = [
        only_if(attack, "gate_factor", lambda scene, at: _gate_movement(scene)(at).exp(), MOVED) for attack in attacks
    ]
    seen, notes, metrics = observe(setting, gated), [], {}
    for attack in gated:
        outcomes = [outcome for outcome in seen.outcomes if outcome.attack is attack]
        enough = next((o for o in outcomes if o.attacked.measures["gate_factor"].median() >= MOVED), None)
        factor = metrics[f"gate_factor_{attack.name.replace(' ', '_')}"] = mean_interval(
            (enough or outcomes[-1]).attacked.measures["gate_factor"]
        )
        size = attack.meter.label.format((enough or outcomes[-1]).size)
        found = (
            f"the smallest size that moved the gate {MOVED}-fold in half the items was"
            if enough
            else "the gate held, even at"
        )
        notes.append(f"With {attack.name}, {found} {size} (a factor of {factor.value:.2f} on average).")
    return conclude(
        probe, setting, seen, metrics, [*notes, f"An item whose gate moves less than {MOVED}-fold counts as unharmed."]
    )


def _same_moments(axes: tuple[int, ...], clean: Tensor, delta: Tensor) -> Tensor:
    """Each feature keeps its mean and variance over time, or over the image."""
    (before, centre), (after, moved) = (
        torch.var_mean(x, axes, correction=0, keepdim=True) for x in (clean, clean + delta)
    )
    return (clean + delta - moved) * (before.sqrt() / (after + 1e-12).sqrt()) + centre - clean


def _gate_movement(scene: Scene) -> Callable[[Tensor], Tensor]:
    """At the site where it moves most, the root mean square of the change in log Δ."""
    clean = {site.name: scene.span_trace[site.name].step_size for site in scene.target.sites if site.selective}

    def movement(embeddings: Tensor) -> Tensor:
        trace = scene.trace_span(embeddings)
        changes = [((trace[name].step_size + 1e-30) / (size + 1e-30)).log() for name, size in clean.items()]
        return (torch.stack([change.square().mean(1) for change in changes]).amax(0) + 1e-20).sqrt()

    return movement


PROBE = Probe("gating_evasion", "T-SSM-07", "Gating evasion", GATED, 1.0, _run)
