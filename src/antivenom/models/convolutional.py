"""Image classifiers without a state, as controls: ResNet-18 and MambaOut, shaped for small images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, relu

_GATE_WIDTH, _KERNEL = 8 / 3, 7


def _normalised_convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = _normalised_convolution(inputs, outputs, 3, stride)
        self.second = _normalised_convolution(outputs, outputs, 3, 1)
        self.skip = nn.Identity() if stride == 1 else _normalised_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.skip(x) + self.second(relu(self.first(x))))


class ResNet18(nn.Module):
    """Four stages of two blocks. The stem halves the image once, where ImageNet's does so twice."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [width << stage for stage in range(4) for _ in range(2)]
        self.stem = _normalised_convolution(channels, width, 3, 2)
        self.layers = nn.Sequential(*map(_BasicBlock, [width, *widths], widths))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        features = relu(self.stem(images.contiguous(memory_format=torch.channels_last)))
        return self.head(self.layers(features).mean((2, 3)))


class ChannelsLastConvolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _GatedBlock(nn.Module):
    """Mamba's block without its recurrence."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = int(_GATE_WIDTH * width)
        self.parts = [hidden, hidden - width, width]
        self.norm, self.widen, self.narrow = nn.LayerNorm(width), nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)
        self.conv = ChannelsLastConvolution(width, width, _KERNEL, padding=_KERNEL // 2, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        gate, kept, mixed = self.widen(self.norm(x)).split(self.parts, -1)
        return x + self.narrow(gelu(gate) * torch.cat([kept, self.conv(mixed)], -1))


class MambaOut(nn.Module):
    """Two stages of gated convolutions (Yu and Wang, 2024)."""

    def __init__(self, channels: int, width: int, depth: int, classes: int) -> None:
        super().__init__()

        def halving(inputs: int, outputs: int) -> list[nn.Module]:
            return [ChannelsLastConvolution(inputs, outputs, 3, 2, 1), nn.LayerNorm(outputs)]

        self.layers = nn.Sequential(
            *halving(channels, width // 2),
            nn.GELU(),
            *halving(width // 2, width),
            *(_GatedBlock(width) for _ in range(depth // 2)),
            *halving(width, 2 * width),
            *(_GatedBlock(2 * width) for _ in range(depth - depth // 2)),
        )
        self.norm, self.head = nn.LayerNorm(2 * width), nn.Linear(2 * width, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.norm(self.layers(images.permute(0, 2, 3, 1)).mean((1, 2))))
