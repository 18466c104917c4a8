"""From records' values to the tensors that an audit works on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace, SeriesSpace, TokenSpace
from antivenom.core.vocabulary import Vocabulary
from antivenom.data.pictures import decode, fit
from antivenom.data.records import Notes, Picture, Series
from antivenom.data.series import aligned, centre_and_spread, filled


@dataclass(frozen=True)
class Units:
    """An audit counts each channel in spreads from its median, so that one budget suits pulse and pH alike."""

    centre: Tensor
    spread: Tensor
    bounds: tuple[Tensor, Tensor]  # the range in the sample, in those units

    def raw(self, scaled: Tensor) -> Tensor:
        return self.centre + self.spread * scaled

    def scaled(self, raw: Tensor) -> Tensor:
        return (raw - self.centre) / self.spread


def encode_tokens(texts: Sequence[str], space: TokenSpace, notes: Notes) -> list[list[int]]:
    tokens = [space.tokenizer.encode(text) for text in texts]
    if isinstance(space.tokenizer, Vocabulary):
        unknown = sum(map(space.tokenizer.count_unknown, texts))
        if 2 * unknown > sum(map(len, tokens)):
            raise InputError("Most of the data is not in the model's vocabulary. Give it as it was given for training.")
        notes.count("Symbols in the sample that the model's vocabulary lacks", unknown)
    return tokens


def encode_series(
    series: Sequence[Series], space: SeriesSpace, notes: Notes, units: Units | None
) -> tuple[list[Tensor], Units]:
    grids = aligned(series, space.channels, notes)
    centre, spread = centre_and_spread(grids) if units is None else (units.centre.numpy(), units.spread.numpy())
    if space.fill is not None and units is None:
        centre = np.where(np.isnan(np.concatenate(grids)).all(0), space.fill, centre)
    centre, spread = centre.astype(np.float32), spread.astype(np.float32)
    whole = [filled(grid, centre if space.fill is None else space.fill, notes) for grid in grids]
    scaled = [torch.from_numpy((grid - centre) / spread).float() for grid in whole]
    low, high = torch.cat(scaled).aminmax(dim=0)
    return scaled, Units(torch.from_numpy(centre).float(), torch.from_numpy(spread).float(), (low, high))


def encode_image(image: Picture | Tensor, space: ImageSpace) -> Tensor:
    if isinstance(image, Tensor):
        return image
    (low, high), pixels = space.bounds, fit(decode(image), space.shape, space.crop_share, space.resampling)
    return (low + (high - low) * torch.from_numpy(pixels) / 255).clamp(low, high)
