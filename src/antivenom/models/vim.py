"""Vision Mamba (Vim) as released: bidirectional "v2" mixers, with the class token in the middle of the patches."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.models.fresh_mixers import fresh_mamba1

_EPS = 1e-5
# The stride is not in the weights. The one release whose patches overlap has this kernel and grid.
_OVERLAPPING = {(16, 27): 8}


def _mixer(width: int, inner: int, state: int, rank: int, taps: int, path: str) -> nn.Module:
    mixer = fresh_mamba1(path, width, inner, state, rank, taps, sides=("", "_b"))
    mixer.averaged = True  # as in every release; the weights do not record it
    return mixer


class Vim(nn.Module):
    def __init__(
        self,
        *,
        channels: int = 3,
        patch: int = 16,
        stride: int | None = None,
        grid: int = 14,
        width: int = 192,
        depth: int = 24,
        inner: int = 384,
        state: int = 16,
        rank: int = 12,
        taps: int = 4,
        classes: int = 1000,
    ) -> None:
        """The defaults are Vim-T's."""
        super().__init__()
        stride = stride or _OVERLAPPING.get((patch, grid), patch)
        self.channels, self.image_size = channels, (grid - 1) * stride + patch
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(channels, width, patch, stride)})
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, grid**2 + 1, width))
        self.layers = nn.ModuleList(
            nn.ModuleDict(
                {"norm": nn.RMSNorm(width, _EPS), "mixer": _mixer(width, inner, state, rank, taps, f"layers.{i}.mixer")}
            )
            for i in range(depth)
        )
        self.norm_f, self.head = nn.RMSNorm(width, _EPS), nn.Linear(width, classes)

    @classmethod
    def shaped_like(cls, weights: Mapping[str, Tensor]) -> "Vim":
        width, channels, patch, _ = weights["patch_embed.proj.weight"].shape
        inner, state = weights["layers.0.mixer.A_log"].shape
        patches = weights["pos_embed"].shape[1] - 1
        if math.isqrt(patches) ** 2 != patches:
            raise InputError("This Vim has no square grid of patches with one class token, as the releases do.")
        return cls(
            channels=channels,
            patch=patch,
            grid=math.isqrt(patches),
            width=width,
            depth=sum(name.endswith(".mixer.in_proj.weight") for name in weights),
            inner=inner,
            state=state,
            rank=weights["layers.0.mixer.dt_proj.weight"].shape[1],
            taps=weights["layers.0.mixer.conv1d.weight"].shape[2],
            classes=len(weights["head.weight"]),
        )

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](images).flatten(2).mT
        middle, token = patches.shape[1] // 2, self.cls_token.expand(len(images), -1, -1)
        hidden = torch.cat([patches[:, :middle], token, patches[:, middle:]], 1) + self.pos_embed
        for layer in self.layers:
            hidden = hidden + layer.get_submodule("mixer")(layer.get_submodule("norm")(hidden))
        return self.head(self.norm_f(hidden[:, middle]))
