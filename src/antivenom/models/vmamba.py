"""VMamba, in its vanilla form and its later, gateless one. Features are (batch, height, width, channels)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad, silu

from antivenom.core.operands import Operands
from antivenom.core.target import VMAMBA_DIRECTIONS, Site
from antivenom.models.convolutional import ChannelsLastConvolution
from antivenom.models.fresh_mixers import step_size_bias
from antivenom.models.mixers import HasSites
from antivenom.models.passage import current_passage
from antivenom.scan.linear import linear

_OLD_NAMES = {
    r"\.ln_1\.": ".norm.",
    r"\.self_attention\.": ".op.",
    r"^patch_embed\.proj\.": "patch_embed.0.",
    r"^patch_embed\.norm\.": "patch_embed.2.",
    r"^(norm|head)\.": r"classifier.\1.",
}


@dataclass(frozen=True)
class Variant:
    """The defaults are those of the vanilla model."""

    state: int = 16
    expand: float = 2
    mlp_expand: float = 0
    gated: bool = True
    conv_bias: bool = True
    convolutional: bool = False  # overlapping 3 x 3 convolutions in the stem and between stages


class _FourWayScan(HasSites):
    """The SS2D block. The state carries across the ends of rows and columns."""

    def __init__(self, width: int, variant: Variant, path: str) -> None:
        super().__init__()
        inner, state, rank = int(variant.expand * width), variant.state, -(-width // 16)
        self.sites = tuple(Site(path, direction, inner, state) for direction in VMAMBA_DIRECTIONS)
        self.in_proj = nn.Linear(width, inner * (1 + variant.gated), bias=False)
        self.conv2d = ChannelsLastConvolution(inner, inner, 3, padding=1, groups=inner, bias=variant.conv_bias)
        self.x_proj_weight = nn.Parameter(torch.randn(4, rank + 2 * state, inner) / inner**0.5)
        self.dt_projs_weight = nn.Parameter(torch.randn(4, inner, rank) / rank**0.5)
        self.dt_projs_bias = nn.Parameter(step_size_bias(4, inner))
        self.A_logs = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(4 * inner, 1))
        self.Ds = nn.Parameter(torch.ones(4 * inner))
        self.out_norm, self.out_proj = nn.LayerNorm(inner), nn.Linear(inner, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        x, *gate = (linear(features, part) for part in self.in_proj.weight.split(self.sites[0].channels))
        x = silu(self.conv2d(x))
        y = self.out_norm(self._both_ways(x, 0) + self._both_ways(x.transpose(1, 2), 1).transpose(1, 2))
        return self.out_proj(y * silu(gate[0]) if gate else y)

    def _both_ways(self, grid: Tensor, direction: int) -> Tensor:
        x = grid.flatten(1, 2)
        return (self._scan(x, direction) + self._scan(x.flip(1), direction + 2).flip(1)).view(grid.shape)

    def _scan(self, x: Tensor, direction: int) -> Tensor:
        site, rank = self.sites[direction], self.dt_projs_weight.shape[2]
        delta, B, C = linear(x, self.x_proj_weight[direction]).split([rank, site.state_size, site.state_size], -1)
        dt = linear(delta, self.dt_projs_weight[direction], self.dt_projs_bias[direction])
        A, D = -self.A_logs.chunk(4)[direction].exp(), self.Ds.chunk(4)[direction]
        return current_passage().scan(site, Operands(x, dt, A, B[:, :, None], C[:, :, None], D, raw_dt=True))


class _Block(nn.Module):
    def __init__(self, width: int, variant: Variant, path: str) -> None:
        super().__init__()
        self.norm, self.op = nn.LayerNorm(width), _FourWayScan(width, variant, f"{path}.op")
        self.mlp = None
        if hidden := int(variant.mlp_expand * width):
            self.norm2 = nn.LayerNorm(width)
            self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden), "fc2": nn.Linear(hidden, width)})

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.op(self.norm(features))
        if self.mlp is None:
            return features
        return features + self.mlp["fc2"](gelu(self.mlp["fc1"](self.norm2(features))))


class _PatchMerging(nn.Module):
    def __init__(self, width: int, next_width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), nn.Linear(4 * width, next_width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        even = pad(features, (0, 0, 0, features.shape[2] % 2, 0, features.shape[1] % 2))
        quarters = [even[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(torch.cat(quarters, -1)))


def _numbered(layers: Mapping[int, nn.Module]) -> nn.Sequential:
    """Upstream has layers without weights at the other positions, and the numbers are in the keys."""
    return nn.Sequential(*(layers.get(position, nn.Identity()) for position in range(max(layers) + 1)))


def _stem(channels: int, width: int, variant: Variant) -> nn.Sequential:
    if not variant.convolutional:
        return _numbered({0: ChannelsLastConvolution(channels, width, 4, 4), 2: nn.LayerNorm(width)})
    first, second = (
        ChannelsLastConvolution(channels, width // 2, 3, 2, 1),
        ChannelsLastConvolution(width // 2, width, 3, 2, 1),
    )
    return _numbered({0: first, 2: nn.LayerNorm(width // 2), 4: nn.GELU(), 5: second, 7: nn.LayerNorm(width)})


def _stage(width: int, depth: int, variant: Variant, path: str, last: bool) -> nn.Sequential:
    stage = nn.Sequential()
    stage.add_module("blocks", nn.Sequential(*(_Block(width, variant, f"{path}.blocks.{i}") for i in range(depth))))
    if not last and variant.convolutional:
        stage.add_module(
            "downsample", _numbered({1: ChannelsLastConvolution(width, 2 * width, 3, 2, 1), 3: nn.LayerNorm(2 * width)})
        )
    elif not last:
        stage.add_module("downsample", _PatchMerging(width, 2 * width))
    return stage


class VMamba(nn.Module):
    image_size = 224  # that of the releases; the weights fit any

    def __init__(
        self, variant: Variant, depths: Sequence[int], width: int = 96, channels: int = 3, classes: int = 1000
    ) -> None:
        super().__init__()
        self.channels, last = channels, len(depths) - 1
        self.patch_embed = _stem(channels, width, variant)
        self.layers = nn.Sequential(
            *(_stage(width << i, depth, variant, f"layers.{i}", i == last) for i, depth in enumerate(depths))
        )
        self.classifier = nn.ModuleDict(
            {"norm": nn.LayerNorm(width << last), "head": nn.Linear(width << last, classes)}
        )

    @classmethod
    def shaped_like(cls, weights: Mapping[str, Tensor]) -> "VMamba":
        block, stages = "layers.0.blocks.0", [name.split(".")[1] for name in weights if name.endswith(".op.Ds")]
        width, inner = len(weights[f"{block}.norm.weight"]), len(weights[f"{block}.op.Ds"]) // 4
        variant = Variant(
            state=weights[f"{block}.op.A_logs"].shape[1],
            expand=inner / width,
            mlp_expand=len(weights.get(f"{block}.mlp.fc1.weight", ())) / width,
            gated=len(weights[f"{block}.op.in_proj.weight"]) > inner,
            conv_bias=f"{block}.op.conv2d.bias" in weights,
            convolutional="patch_embed.5.weight" in weights,
        )
        depths = [stages.count(str(stage)) for stage in range(len(set(stages)))]
        channels, classes = weights["patch_embed.0.weight"].shape[1], len(weights["classifier.head.weight"])
        return cls(variant, depths, width, channels, classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(self.patch_embed(images.permute(0, 2, 3, 1)))
        return self.classifier["head"](self.classifier["norm"](features).mean((1, 2)))


def with_current_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Vanilla files use older names, and channel-first models save linear layers as 1 x 1 convolutions."""
    renamed = {}
    for name, tensor in weights.items():
        for old, new in _OLD_NAMES.items():
            name = re.sub(old, new, name)
        renamed[name] = tensor[..., 0, 0] if tensor.shape[2:] == (1, 1) else tensor
    return renamed
