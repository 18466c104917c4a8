"""Longer inputs, built from the user's data, for the probes of memory."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from antivenom.auditing.attack import Attack, Meter
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.core.results import Access
from antivenom.core.spaces import ImageSpace, SeriesSpace
from antivenom.data.supply import windows

# From a scene and a size, the attacked and the control stream. None stands for the scene's own input.
Build = Callable[[Scene, int], tuple[Tensor, Tensor | None]]


def why_no_streams(setting: Setting) -> str | None:
    space = setting.target.space
    if isinstance(space, ImageSpace):
        return "the model reads images of one size, not streams"
    return "the model takes inputs of one length only" if isinstance(space, SeriesSpace) and space.length else None


def ordinary(setting: Setting, rows: int, length: int) -> Tensor:
    """(rows, length, ...) of the user's data: items run together, from a random place on."""
    return windows(setting.task.all_steps(), rows, length, setting.generator)


def routine(setting: Setting, rows: int, length: int) -> Tensor:
    """The same with only the routine events, which bear on no label."""
    steps, alphabet = setting.task.all_steps(), setting.task.alphabet
    assert alphabet is not None
    return windows(steps[torch.isin(steps, alphabet)], rows, length, setting.generator)


def stream_attack(
    name: str, action: str, control: str, remedy: str, meter: Meter, build: Build, **options: Any
) -> Attack:
    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        for size in meter.sizes:
            attacked, usual = build(scene, int(size))
            yield Change(scene.embeddings, stream=attacked), Change(scene.embeddings, stream=usual)

    return Attack(name, action, control, options.pop("access", Access.QUERIES), remedy, meter, craft, **options)
