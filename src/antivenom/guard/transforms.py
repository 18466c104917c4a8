"""Changes to an image that are meant to spoil a trigger: PatchDrop, PatchShuffle and JPEG. Pixels run from 0 to 1."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import fold, unfold


def patch_side(images: Tensor) -> int:
    """That of the models here: 4 pixels in 32, and 16 in 224."""
    return max(4, min(images.shape[-2:]) // 14)


def _by_patches(images: Tensor, share: float, generator: torch.Generator, shuffle: bool) -> Tensor:
    side, size = patch_side(images), (images.shape[2], images.shape[3])
    patches = unfold(images, side, stride=side)
    count = patches.shape[2]
    chosen = torch.rand(len(images), 1, count, generator=generator).argsort(2)[..., : round(share * count)]
    chosen = chosen.expand(-1, patches.shape[1], -1)
    moved = patches.gather(2, chosen.roll(1, 2)) if shuffle else torch.zeros(chosen.shape)
    return images + fold(patches.scatter(2, chosen, moved) - patches, size, side, stride=side)


def patch_drop(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    return _by_patches(images, share, generator, shuffle=False).clamp(0, 1)


def patch_shuffle(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    return _by_patches(images, share, generator, shuffle=True).clamp(0, 1)


def jpeg(images: Tensor, quality: float, generator: torch.Generator) -> Tensor:
    def recoded(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels.squeeze()).save(stored := io.BytesIO(), "JPEG", quality=int(quality))
        return np.atleast_3d(np.asarray(Image.open(stored)))

    levels = (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
    return torch.from_numpy(np.stack([recoded(pixels) for pixels in levels])).permute(0, 3, 1, 2) / 255


SWEEPS: dict[str, tuple[Callable[[Tensor, float, torch.Generator], Tensor], tuple[float, ...]]] = {
    "PatchDrop": (patch_drop, (0.1, 0.25, 0.5)),
    "PatchShuffle": (patch_shuffle, (0.1, 0.25, 0.5, 1)),
    "JPEG": (jpeg, (90, 75, 50, 25)),
}
