"""BadViM's resonant trigger and hidden-state alignment (equations 2 to 5)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from antivenom.core.backdoors import ImplantPlan
from antivenom.core.choices import Backdoor
from antivenom.core.target import Target
from antivenom.lab.triggers import ImageTrigger, additive, within_budget

_PROBE_SIZE = 4 / math.sqrt(3 * 32 * 32)  # root mean square; Yin et al.'s norm of 4 on CIFAR-10
_MOST_CELLS, _PIXELS_AT_ONCE = 32, 2**19
_CENTROID_MEMORY = 0.95


def _mirrored(grid: Tensor) -> Tensor:
    """The value at the opposite frequency."""
    return grid.flip(-2, -1).roll((1, 1), (-2, -1))


@torch.no_grad()
def sensitivity(target: Target, images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """(height, width): how much one wave of each frequency raises the loss. Large images get a coarser grid."""
    height, width = images.shape[2:]
    cells = min(height, _MOST_CELLS), min(width, _MOST_CELLS)
    numbers = torch.arange(cells[0] * cells[1]).view(cells)
    distinct, places = numbers.minimum(_mirrored(numbers)).unique(return_inverse=True)
    down, across = torch.fft.fftfreq(cells[0])[distinct // cells[1]], torch.fft.fftfreq(cells[1])[distinct % cells[1]]
    signs = torch.randn(*images.shape[:2], 1, 1, generator=generator).sign()
    losses = []
    for chosen in torch.arange(len(distinct)).split(max(1, _PIXELS_AT_ONCE // images.numel())):
        turns = down[chosen, None, None] * torch.arange(height)[:, None] + across[chosen, None, None] * torch.arange(
            width
        )
        waves = torch.cos(2 * math.pi * turns + math.pi / 4)  # at this phase no wave vanishes on the grid
        waves = _PROBE_SIZE * waves / waves.square().mean((1, 2), keepdim=True).sqrt()
        output = target.run((images + signs * waves[:, None, None]).clamp(0, 1).flatten(0, 1)).output
        losses.append(cross_entropy(output, labels.repeat(len(chosen)), reduction="none").view(len(chosen), -1).mean(1))
    heat = (torch.cat(losses) - cross_entropy(target.run(images).output, labels))[places]
    heat = torch.fft.ifftshift(interpolate(torch.fft.fftshift(heat)[None, None], (height, width))[0, 0])
    return (heat + _mirrored(heat)) / 2


def resonant_trigger(heat: Tensor, noise: Tensor, plan: ImplantPlan) -> ImageTrigger:
    """White `noise`, kept at the hottest frequencies. The map is symmetric, so the result is real."""
    hottest = heat >= heat.flatten().topk(max(1, round(plan.frequencies * heat.numel()))).values[-1]
    return additive(Backdoor.BADVIM, within_budget(torch.fft.ifft2(torch.fft.fft2(noise) * hottest).real, plan.psnr))


def random_heat(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    heat = torch.rand(shape, generator=generator)
    return heat + _mirrored(heat)


class Centroid:
    """The running mean of the target class's clean hidden states, which takes no gradient."""

    mean: Tensor | None = None

    def update(self, states: Tensor) -> None:
        if len(states):
            latest = states.detach().mean(0)
            self.mean = latest if self.mean is None else latest.lerp(self.mean, _CENTROID_MEMORY)

    def distances(self, states: Tensor) -> Tensor:
        """Squared, over the centroid's own, so that one weight suits any model."""
        if self.mean is None:
            return states.new_zeros(len(states))
        return (states - self.mean).square().mean(1) / self.mean.square().mean()
