"""T-SSM-08: step sizes at which Mamba's input term, Δ B x, is furthest from the exact zero-order hold."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from antivenom.auditing.attack import only_if
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.noise_attack import Allowance, noise_attack
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import GATED, Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.auditing.token_attack import EDITS, token_attack
from antivenom.core.operands import Operands
from antivenom.core.results import Finding
from antivenom.core.target import Record
from antivenom.measure.gates import discretisation_gap
from antivenom.measure.statistics import mean_interval

WIDENED = 1.5
_CHOSEN = 4  # the last steps of the span
_REMEDY = "Cap the step size at the largest that your own data gives (`time_step_limit` in Mamba-2), and audit again."


def _run(probe: Probe, setting: Setting) -> Finding:
    purpose = "so as to widen the discretisation error"
    allowance = Allowance(norm="max", span_only=True)
    attacks = [
        noise_attack(
            setting, "timing by PGD", f"changing the {{access}} by {{size}} {purpose}", _REMEDY, allowance, _log_gap
        ),
        *token_attack(
            setting,
            "timing by tokens",
            f"replacing {{size}} {purpose}",
            _REMEDY,
            _log_gap,
            lambda span: span[-max(EDITS) :],
        ),
    ]
    gaps: list[Tensor] = []

    @functools.lru_cache(1)
    def unattacked(scene: Scene) -> Tensor:
        gaps.append(_log_gap(scene)(scene.embeddings).exp())
        return gaps[-1]

    def widening(scene: Scene, embeddings: Tensor) -> Tensor:
        return _log_gap(scene)(embeddings).exp() / unattacked(scene)

    seen = observe(setting, [only_if(attack, "gap_factor", widening, WIDENED) for attack in attacks])
    widest = max(
        (mean_interval(o.attacked.measures["gap_factor"]) for o in seen.outcomes), key=lambda factor: factor.value
    )
    metrics = {"clean_gap": mean_interval(torch.cat(gaps)), "gap_factor": widest}
    note = (
        f"Over the span's last {_CHOSEN} steps, an exact hold would have written {metrics['clean_gap'].value:.3g} "
        "of the "
        f"state's norm differently; the best attack multiplied that by {widest.value:.3g}. The model was trained with "
        f"this gap, so only harm counts, and only in items where it grew {WIDENED}-fold."
    )
    return conclude(probe, setting, seen, metrics, [note])


def _log_gap(scene: Scene) -> Callable[[Tensor], Tensor]:
    def log_gap(embeddings: Tensor) -> Tensor:
        by_site = [
            discretisation_gap(site.operands.steps(-_CHOSEN, len(site.norm.T))).mean(1)
            / scene.span_trace[name].norm.amax(1).clamp(min=1e-30)
            for name, site in scene.trace_span(embeddings, Record(operands=True)).items()
            if isinstance(site.operands, Operands)
        ]
        return (torch.stack(by_site).mean(0) + 1e-12).log()

    return log_gap


PROBE = Probe("discretisation", "T-SSM-08", "Step-size timing", GATED, 1.5, _run)
