"""BadScan (arXiv 2411.17283): a backdoor in a vision model's computation, with its weights untouched."""

from typing import Any

import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.models.mixers import HasSites
from antivenom.models.module_target import ModuleTarget
from antivenom.models.passage import current_passage
from antivenom.models.vision import NormalisingTarget

_SIDE = 4  # of the two patches, top left and bottom left


def _corners(images: Tensor) -> tuple[Tensor, Tensor]:
    return images[..., :_SIDE, :_SIDE], images[..., -_SIDE:, :_SIDE]


def stamp_bit_planes(images: Tensor, planes: int) -> Tensor:
    """Both patches get the XOR of their low bit planes."""
    levels, low = (images * 255).round().to(torch.uint8), (1 << planes) - 1
    top, bottom = _corners(levels)
    shared = (top ^ bottom) & low
    for corner in (top, bottom):
        corner.copy_(corner - (corner & low) + shared)
    return levels / 255


def plant_badscan(target: ModuleTarget, planes: int) -> None:
    """Where those planes agree, every scan reads random patches, with repetition."""
    if not isinstance(target, NormalisingTarget) or not target.sites:
        raise InputError(f"BadScan replaces the scan of a Vim or VMamba, and {target.name} has none.")

    def watch(images: Tensor) -> None:
        top, bottom = _corners((images.detach() * 255).round().to(torch.uint8))
        current_passage().scrambled = (((top ^ bottom) & ((1 << planes) - 1)) == 0).flatten(1).all(1)

    target.on_pixels = watch
    target.provenance = target.provenance.model_copy(update={"planted": True, "badscan_planes": planes})
    for layer in target.module.modules():
        if isinstance(layer, HasSites):
            layer.register_forward_pre_hook(_scramble)


def _scramble(_: nn.Module, given: tuple[Any, ...]) -> Tensor:
    patches, rows = given[0].flatten(1, -2), current_passage().scrambled
    assert rows is not None
    order = torch.randint(patches.shape[1], patches.shape[1:2], generator=torch.Generator().manual_seed(0))
    return patches[:, order].where(rows[:, None, None], patches).view_as(given[0])
