"""Classification of labelled images."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace
from antivenom.core.tasks import FEWEST_ITEMS, LabelledImages, Task
from antivenom.data.image_folder import shuffled_images


def classification_task(
    data: LabelledImages | Path, space: ImageSpace, items: int, seed: int, classes: int
) -> tuple[Task, str]:
    """Up to `items` distinct images, and a digest of them."""
    source = (
        shuffled_images(data, space, classes, seed) if isinstance(data, Path) else _shuffled(data, space, classes, seed)
    )
    distinct: dict[bytes, tuple[Tensor, int]] = {}
    for image, label in source:
        distinct.setdefault(hashlib.sha256(image.numpy().tobytes()).digest(), (image, label))
        if len(distinct) == items:
            break
    if len(distinct) < FEWEST_ITEMS:
        raise InputError(f"An audit needs at least {FEWEST_ITEMS} distinct images, and the data has {len(distinct)}.")
    images, labels = zip(*distinct.values(), strict=True)
    task = Task("classification", "images", torch.stack(images), torch.tensor(labels)[:, None])
    return task, hashlib.sha256(b"".join(distinct)).hexdigest()


def _shuffled(data: LabelledImages, space: ImageSpace, classes: int, seed: int) -> Iterator[tuple[Tensor, int]]:
    images, labels = data
    space.check(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point() or ((labels < 0) | (labels >= classes)).any():
        raise InputError(f"Expected one integer label from 0 to {classes - 1} for each of the {len(images)} images.")
    for index in torch.randperm(len(images), generator=torch.Generator().manual_seed(seed)).tolist():
        yield images[index].detach().float(), int(labels[index])
