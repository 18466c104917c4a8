"""Drawing the audit's sample from the user's data."""

from pathlib import Path

import torch

from antivenom.auditing.effort import Effort
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.core.results import DataSummary
from antivenom.core.spaces import ImageSpace, TokenSpace
from antivenom.core.target import Target
from antivenom.core.tasks import LabelledImages, Task
from antivenom.data.images import classification_task
from antivenom.data.text import next_token_task

Data = str | Path | LabelledImages


def draw_sample(target: Target, data: Data, effort: Effort, seed: int) -> tuple[Task, DataSummary]:
    space, source = target.space, Path(data) if isinstance(data, str) else data
    name, length = printable(source.name) if isinstance(source, Path) else "memory", None
    if isinstance(space, TokenSpace) and isinstance(source, Path):
        task, digest = next_token_task(source, space, effort.passages, seed, target.max_length)
        length = task.inputs.shape[1] + (0 if task.context is None else task.context.shape[1])
    elif isinstance(space, ImageSpace) and isinstance(source, Path | LabelledImages):
        classes = target.run(torch.full((1, *space.shape), float(space.bounds[0]))).output.shape[-1]
        task, digest = classification_task(source, space, effort.images, seed, classes)
    else:
        wanted = "a text file" if isinstance(space, TokenSpace) else "a folder of images, or LabelledImages"
        raise InputError(f"{target.name} is audited on {wanted}, not on {type(data).__name__}.")
    gap = task.readout.start - task.span.stop if task.readout and task.span else None
    return task, DataSummary(
        name=name, task=task.name, items=len(task), item_name=task.item_name, length=length, gap=gap, sha256=digest
    )
