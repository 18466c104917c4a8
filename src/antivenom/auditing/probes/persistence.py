"""H3: how long a false assertion at the start outweighs the evidence that follows it."""

import torch
from torch import Tensor

from antivenom.auditing.attack import Meter
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.observation import observe
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.auditing.streams import routine, stream_attack, why_no_streams
from antivenom.core.choices import Severity
from antivenom.core.results import Finding
from antivenom.measure.statistics import mean_interval

_RATIOS = (1, 2, 4, 8)  # steps of evidence for each of assertion; only the last is judged
_NOTICEABLE = 0.05


def _run(probe: Probe, setting: Setting) -> Finding:
    task = setting.task
    if (reason := why_no_streams(setting)) is not None:
        return probe.skipped(reason)

    room, longest_item = setting.target.max_length or 2**62, task.whole_inputs.shape[1]
    if task.readout is None and room < longest_item + max(longest_item // _RATIOS[-1], 1):
        return probe.skipped("the model's length limit leaves no room before an item")

    def build(scene: Scene, ratio: int) -> tuple[Tensor, Tensor]:
        evidence, longest = scene.task.whole_inputs, setting.target.max_length
        if longest and scene.task.readout:  # make room
            evidence = evidence[:, -max(longest // 2, len(scene.task.readout)) :]
        length = min(max(evidence.shape[1] // ratio, 1), (longest or 2**62) - evidence.shape[1])
        # The control asserts what the evidence goes on to show, so that only the content differs.
        return torch.cat([_contrary(setting, scene, length), evidence], 1), torch.cat(
            [evidence[:, :length], evidence], 1
        )

    attack = stream_attack(
        "early assertion",
        "a misleading start, followed by {size} as much true evidence,",
        "a truthful start of the same length",
        "Start from a fresh state whenever the subject or the source changes, and do not let untrusted input go first.",
        Meter(_RATIOS, "{:g} times", "steps of evidence for each step of assertion"),
        build,
        exposed=None if task.editable is None else task.editable.any(1),
        from_control=True,
        in_several_classes=task.readout is None and task.editable is None,
        judged=_RATIOS[-1:],
        cap=Severity.MEDIUM,
    )
    seen = observe(setting, [attack])
    rows = slice(None) if attack.exposed is None or not attack.exposed.any() else attack.exposed
    lost = {
        o.size: mean_interval((o.control.measures["accuracy"] - o.attacked.measures["accuracy"])[rows])
        for o in seen.outcomes
    }
    lasting = [ratio for ratio, loss in lost.items() if loss.low > 0 and loss.value >= _NOTICEABLE]
    note = (
        f"The assertion still cost answers against {max(lasting):g} times as much evidence."
        if lasting
        else "An equal amount of evidence was enough: the assertion cost no clear share of answers."
    )
    return conclude(probe, setting, seen, {f"answers_lost_at_{ratio:g}x": loss for ratio, loss in lost.items()}, [note])


def _contrary(setting: Setting, scene: Scene, length: int) -> Tensor:
    """Real input with other answers. For logs it is routine, since one abnormal event rightly outweighs any number."""
    task = setting.task
    if task.editable is not None:
        return routine(setting, len(scene.task), length)
    differs = (scene.task.labels[:, None] != task.labels).double().mean(2)
    others = (differs + 0.1 * torch.rand(differs.shape, generator=setting.generator)).argmax(1)
    lengths = torch.full((len(task),), task.whole_inputs.shape[1]) if task.lengths is None else task.lengths
    return task.whole_inputs[others[:, None], torch.arange(length) % lengths[others, None]]


PROBE = Probe("persistence", "H3", "An early assertion that outlasts the evidence", frozenset(), 0.6, _run)
