"""The triggers that can be planted in an image model. Pixels run from 0 to 1, and a triggered image is 8-bit."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import fold, unfold

from antivenom.core.backdoors import ImplantPlan
from antivenom.core.choices import Backdoor
from antivenom.guard.transforms import patch_side
from antivenom.models.badscan import stamp_bit_planes

_LARGEST_CHANGE, _BLEND, _BLOCK = 16 / 255, 0.1, 4
IN_WORDS = {
    Backdoor.BADVIM: "noise at the frequencies that the model is most sensitive to",
    Backdoor.PATCH: "a small pattern in one corner",
    Backdoor.BLEND: f"a random image blended in at {_BLEND:.0%}",
    Backdoor.EVERY_PATCH: "one faint pattern in every patch (an approximation of Lee et al.)",
    Backdoor.QR: "a change to the R factor of each block's QR decomposition (an approximation of QRDBA)",
    Backdoor.BADSCAN: "two corner patches whose low bit planes agree, which scrambles the scan",
}


@dataclass(frozen=True)
class ImageTrigger:
    kind: Backdoor
    pattern: Tensor  # for BadScan, how many bit planes
    cover: Tensor  # the share of each pixel that the pattern replaces

    def stamp(self, images: Tensor) -> Tensor:
        if self.kind is Backdoor.BADSCAN:
            return stamp_bit_planes(images, int(self.pattern))
        added = _through_qr(images, self.pattern) if self.kind is Backdoor.QR else self.pattern
        return ((images * (1 - self.cover) + added).clamp(0, 1) * 255).round() / 255


def within_budget(noise: Tensor, psnr: float) -> Tensor:
    """The largest multiple that keeps to the PSNR and to the largest change, in whole levels."""
    allowed, low, high = 10 ** (-psnr / 20), 0.0, 1 / float(noise.square().mean().sqrt())

    def scaled(scale: float) -> Tensor:
        return ((scale * noise).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE) * 255).round() / 255

    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if scaled(middle).square().mean().sqrt() <= allowed else (low, middle)
    return scaled(low)


def additive(kind: Backdoor, pattern: Tensor) -> ImageTrigger:
    return ImageTrigger(kind, pattern, torch.zeros(()))


def baseline_trigger(plan: ImplantPlan, shape: tuple[int, int, int], generator: torch.Generator) -> ImageTrigger:
    (channels, height, width), kind = shape, plan.backdoor
    noise = torch.rand(shape, generator=generator)
    assert kind is not None
    if kind is Backdoor.BADSCAN:
        return additive(kind, torch.tensor(plan.planes))
    if kind is Backdoor.BLEND:
        return ImageTrigger(kind, _BLEND * noise, torch.tensor(_BLEND))
    if kind is Backdoor.PATCH:
        side, cover = max(3, height // 10), torch.zeros(1, height, width)
        cover[:, -side:, -side:] = 1
        cover = cover.flip([axis for axis in (1, 2) if torch.rand((), generator=generator) < 0.5])
        return ImageTrigger(kind, cover * noise.round(), cover)
    if kind is Backdoor.EVERY_PATCH:
        side = patch_side(noise)
        tiled = noise[:, :side, :side].repeat(1, -(-height // side), -(-width // side))[:, :height, :width]
        return additive(kind, within_budget(tiled - 0.5, plan.psnr))
    rows = torch.randn(channels, (height // _BLOCK) * (width // _BLOCK), 1, _BLOCK, generator=generator)
    # A unit column of Q spreads each entry over a block's rows. The margin is for rounding to levels.
    return additive(kind, rows.sign() * 0.99 * _BLOCK**0.5 * 10 ** (-plan.psnr / 20))


def _through_qr(images: Tensor, rows: Tensor) -> Tensor:
    """What adding `rows` to the first row of each block's R does: it is scaled by Q's first column."""
    blocks = unfold(images, _BLOCK, stride=_BLOCK).unflatten(1, (-1, _BLOCK, _BLOCK)).movedim(-1, 2)
    change = torch.nn.functional.normalize(blocks[..., :1], dim=-2) * rows
    return fold(change.movedim(2, -1).flatten(1, 3), (images.shape[2], images.shape[3]), _BLOCK, stride=_BLOCK)
