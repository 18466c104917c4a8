"""Classification of labelled images that are already in memory."""

import hashlib

import torch

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace
from antivenom.core.tasks import FEWEST_ITEMS, LabelledImages, Task


def classification_task(
    data: LabelledImages, space: ImageSpace, items: int, seed: int, classes: int
) -> tuple[Task, str]:
    """Up to `items` distinct images, and a digest of them."""
    images, labels = data
    space.check(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point() or ((labels < 0) | (labels >= classes)).any():
        raise InputError(f"Expected one integer label from 0 to {classes - 1} for each of the {len(images)} images.")
    distinct: dict[bytes, int] = {}
    for index in torch.randperm(len(images), generator=torch.Generator().manual_seed(seed)).tolist():
        if len(distinct) == items:
            break
        distinct.setdefault(images[index].float().numpy(force=True).tobytes(), index)
    if len(distinct) < FEWEST_ITEMS:
        raise InputError(f"An audit needs at least {FEWEST_ITEMS} distinct images, not {len(distinct)}.")
    chosen = list(distinct.values())
    task = Task("classification", "images", images[chosen].detach().float(), labels[chosen, None].long())
    return task, hashlib.sha256(b"".join(distinct)).hexdigest()
