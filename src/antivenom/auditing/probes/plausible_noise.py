"""T-SSM-02 in continuous inputs: readings that stay plausible, and pixels that an image file can hold."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from antivenom.auditing.conclusion import conclude
from antivenom.auditing.noise_attack import Allowance, noise_attack
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.core.results import Finding
from antivenom.core.spaces import ImageSpace, TokenSpace
from antivenom.core.target import Tier
from antivenom.core.tasks import Task

_REMEDY = "Train with adversarial changes of this size, then audit again. Range checks on the input will not catch it."
_FASTEST_USUAL = 0.99  # the quantile of the data's own changes from step to step


def _run(probe: Probe, setting: Setting) -> Finding:
    space = setting.target.space
    if isinstance(space, TokenSpace):
        return probe.skipped("the model reads tokens, which token_substitution covers")
    if isinstance(space, ImageSpace):
        level = (space.bounds[1] - space.bounds[0]) / 255

        def whole_levels(clean: Tensor, delta: Tensor) -> Tensor:
            return delta + ((delta / level).round() * level - delta).detach()

        allowance = Allowance((1, 2, 4), "max", unit=level, label="{:g}/255", axis="levels of 255", shape=whole_levels)
        attack = noise_attack(setting, "pixel levels", "moving each pixel by at most {size}", _REMEDY, allowance)
    else:
        rate = usual_rate(setting.task)
        allowance = Allowance(
            (0.02, 0.05, 0.1),
            "max",
            span_only=True,
            unit=1,
            axis="change to each reading, as a share of its channel's spread",
            bounds=lambda scene: plausible_range(scene, rate),
        )
        action = "moving readings by at most {size} of their spread, within the data's ranges and rates of change,"
        attack = noise_attack(setting, "plausible readings", action, _REMEDY, allowance)
    return conclude(probe, setting, observe(setting, [attack]))


def usual_rate(task: Task) -> Tensor:
    """By channel, among the steps at which it moves at all."""
    changes = torch.cat([batch.whole_inputs.diff(dim=1).abs().flatten(0, 1) for batch in task.batches(len(task))])
    changes = changes[:: -(-changes.numel() // 2**23)]
    return changes.where(changes > 0, torch.nan).nanquantile(_FASTEST_USUAL, 0).nan_to_num()


def plausible_range(scene: Scene, rate: Tensor) -> tuple[Tensor, Tensor]:
    """Neighbours share the room between their step and the usual rate. A constant, such as age, stays as it is."""
    assert scene.task.bounds is not None
    whole, length = scene.task.whole_inputs, scene.embeddings.shape[1]
    room = pad((rate - whole.diff(dim=1).abs()).clamp(min=0) / 2, (0, 0, 1, 1), value=torch.inf)
    room = room[:, :-1].minimum(room[:, 1:]).where(whole.amax(1, keepdim=True) > whole.amin(1, keepdim=True), 0)
    clean, room = scene.embeddings[:, scene.span], room[:, -length:][:, scene.span]
    return (clean - room).clamp(min=scene.task.bounds[0]), (clean + room).clamp(max=scene.task.bounds[1])


PROBE = Probe(
    "plausible_noise", "T-SSM-02", "Plausible changes to the input", frozenset({Tier.DIFFERENTIABLE}), 1.2, _run
)
