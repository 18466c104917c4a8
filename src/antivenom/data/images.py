"""Classification of labelled images."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace
from antivenom.core.tasks import FEWEST_ITEMS, LabelledImages, Task
from antivenom.data.image_folder import list_images, read_image
from antivenom.data.turns import in_turn


def classification_task(
    data: LabelledImages | Path, space: ImageSpace, items: int, seed: int, classes: int
) -> tuple[Task, str]:
    """Up to `items` distinct images, and a digest of them. Only those drawn are read."""
    source, labels = list_images(data, classes) if isinstance(data, Path) else _checked(data, space, classes)
    distinct: dict[bytes, tuple[Tensor, int]] = {}
    for index in _class_by_class(labels, random.Random(seed)):
        item = source[index]
        image = item if isinstance(item, Tensor) else read_image(item, space)
        distinct.setdefault(hashlib.sha256(image.numpy().tobytes()).digest(), (image, labels[index]))
        if len(distinct) == items:
            break
    if len(distinct) < FEWEST_ITEMS:
        raise InputError(f"An audit needs at least {FEWEST_ITEMS} distinct images, and the data has {len(distinct)}.")
    images, answers = zip(*distinct.values(), strict=True)
    task = Task("classification", "images", torch.stack(images), torch.tensor(answers)[:, None])
    return task, hashlib.sha256(b"".join(distinct)).hexdigest()


def _class_by_class(labels: list[int], generator: random.Random) -> Iterator[int]:
    """Indices in random order, taking the classes in turn, so that a rare class is attacked too."""
    by_class = defaultdict(list)
    for index in generator.sample(range(len(labels)), len(labels)):
        by_class[labels[index]].append(index)
    return in_turn(by_class.values())


def _checked(data: LabelledImages, space: ImageSpace, classes: int) -> tuple[Tensor, list[int]]:
    images, labels = map(torch.as_tensor, data)
    space.check(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point() or ((labels < 0) | (labels >= classes)).any():
        raise InputError(f"Expected one integer label from 0 to {classes - 1} for each of the {len(images)} images.")
    return images.detach().float(), labels.long().tolist()
