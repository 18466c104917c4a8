"""Images, triggers and heat maps as small PNGs for a report."""

import base64
import io

import torch
from PIL import Image
from torch import Tensor

from antivenom.core.results import Illustration

_TILE = 96  # pixels, at least


def illustration(title: str, *rows: Tensor) -> Illustration:
    """Each row is (count, channels, height, width), from 0 to 1."""
    tiles = torch.nn.functional.pad(torch.stack(rows).detach().clamp(0, 1), (0, 1, 0, 1), value=1)
    tiles = tiles if tiles.shape[2] == 3 else tiles.mean(2, keepdim=True).expand(-1, -1, 3, -1, -1)
    sheet = tiles.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)[:-1, :-1]
    image, zoom = Image.fromarray((255 * sheet).round().byte().numpy()), -(-_TILE // rows[0].shape[2])
    image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST).save(png := io.BytesIO(), "PNG")
    return Illustration(title=title, png=base64.b64encode(png.getvalue()).decode())


def magnified(changes: Tensor) -> Tensor:
    """Around grey, with each change's largest entry at black or white."""
    return 0.5 + changes / (2 * changes.abs().amax((-3, -2, -1), keepdim=True)).clamp(min=1e-12)


def as_heat(values: Tensor) -> Tensor:
    """A map over frequencies as one image, with zero frequency at its centre."""
    from matplotlib import colormaps

    shares = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)
    return torch.from_numpy(colormaps["magma"](torch.fft.fftshift(shares).numpy())[..., :3]).permute(2, 0, 1)[None]
