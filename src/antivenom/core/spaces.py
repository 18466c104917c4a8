"""What a model takes as input, and which changes to it someone could really send."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from antivenom.core.choices import Kind
from antivenom.core.errors import InputError
from antivenom.core.vocabulary import Vocabulary

_SAMPLE_LENGTH = 48


class Tokenizer(Protocol):
    size: int
    start: tuple[int, ...]  # what the model expects before any text

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def definition(self) -> str:
        """All that decides how text is tokenised."""


@dataclass(frozen=True)
class TokenSpace:
    """Token ids, (batch, length)."""

    table: Tensor  # the embeddings, (vocabulary, width)
    known_tokenizer: Tokenizer | None
    kind: Kind = Kind.TEXT
    alphabet: Tensor | None = None  # if only these may be inserted

    frequency_axes: ClassVar = (1,)
    frequency_unit: ClassVar = "cycles per token"

    @property
    def tokenizer(self) -> Tokenizer:
        if self.known_tokenizer is None:
            raise InputError(
                "The model has no tokenizer. Save one into its folder, or name a folder or hub id with --tokenizer."
            )
        return self.known_tokenizer

    def check(self, tokens: Tensor) -> None:
        if tokens.ndim != 2 or tokens.dtype not in (torch.int32, torch.int64):
            raise InputError(
                f"Expected integer token ids as (batch, length), not {tokens.dtype} {tuple(tokens.shape)}."
            )
        outside = tokens[(tokens < 0) | (tokens >= len(self.table))]
        if len(outside):
            raise InputError(
                f"Token id {int(outside[0])} is outside the model's vocabulary of {len(self.table)}. "
                "Use the tokenizer that the model was trained with."
            )

    @cached_property
    def typable(self) -> Tensor:
        """The ids that stand for whole characters. Special tokens count, since anyone can type their names."""
        if self.alphabet is not None:
            return self.alphabet
        if isinstance(self.tokenizer, Vocabulary):
            return torch.tensor(self.tokenizer.ordinary)
        texts = {token: self.tokenizer.decode([token]) for token in range(min(self.tokenizer.size, len(self.table)))}
        return torch.tensor([token for token, text in texts.items() if text and "\ufffd" not in text])


@dataclass(frozen=True)
class ImageSpace:
    """Images, (batch, *shape), in the user's units. Normalisation belongs inside the model."""

    shape: tuple[int, int, int]  # channels, height, width
    bounds: tuple[float, float] = (0.0, 1.0)
    crop_share: float = 1.0  # of an image file's shorter side, the central part that the model sees; 0 squashes it
    resampling: str = "bicubic"

    kind: ClassVar = Kind.IMAGES
    frequency_axes: ClassVar = (2, 3)
    frequency_unit: ClassVar = "cycles per pixel"

    def check(self, images: Tensor) -> None:
        if images.shape[1:] != self.shape or not images.is_floating_point():
            raise InputError(
                f"Expected float images of shape {self.shape}, not {images.dtype} {tuple(images.shape[1:])}."
            )
        low, high = self.bounds
        if not ((images >= low) & (images <= high)).all():
            raise InputError(
                f"Pixel values must lie between {low:g} and {high:g}. If the images are already normalised, "
                "pass the raw ones and normalise inside the model."
            )


@dataclass(frozen=True)
class SeriesSpace:
    """Series, (batch, length, channels), in the user's units and without gaps."""

    channels: Sequence[str] | int  # their names, or how many there are
    length: int | None = None  # for a model that takes only one
    fill: Sequence[float] | None = None  # for each channel, what stands in before its first reading
    step: str | None = None  # how the training data was read; see `Data`
    missing: Sequence[str] = ()

    kind: ClassVar = Kind.SERIES
    frequency_axes: ClassVar = (1,)
    frequency_unit: ClassVar = "cycles per step"

    @property
    def width(self) -> int:
        return self.channels if isinstance(self.channels, int) else len(self.channels)

    def check(self, series: Tensor) -> None:
        if series.shape[2:] != (self.width,) or not series.is_floating_point():
            raise InputError(
                f"Expected floats as (batch, length, {self.width}), not {series.dtype} {tuple(series.shape)}."
            )
        if not series.isfinite().all():
            raise InputError("The series holds NaN or Inf. Fill each gap with the last reading, or mask its step.")


InputSpace = TokenSpace | ImageSpace | SeriesSpace


def sample_inputs(space: InputSpace, count: int = 2, longest: int | None = None) -> Tensor:
    """Random inputs, always the same ones."""
    generator, length = torch.Generator().manual_seed(0), min(longest or _SAMPLE_LENGTH, _SAMPLE_LENGTH)
    if isinstance(space, ImageSpace):
        return torch.empty(count, *space.shape).uniform_(*space.bounds, generator=generator)
    if isinstance(space, SeriesSpace):
        noise = torch.randn(count, space.length or length, space.width, generator=generator)
        return noise if space.fill is None else noise + torch.tensor(space.fill)
    return torch.randint(len(space.table), (count, length), generator=generator)


def in_words(space: InputSpace, steps: Tensor) -> str:
    """A few steps of a stream, for a reader. Of a series, channels that are NaN are left out."""
    if isinstance(space, TokenSpace):
        return f"“{space.tokenizer.decode(steps.tolist())}”"
    assert isinstance(space, SeriesSpace)
    names = [f"channel {index}" for index in range(space.width)] if isinstance(space.channels, int) else space.channels
    used = [name for name, column in zip(names, steps.T, strict=True) if not column.isnan().all()]
    return f"{len(steps)} readings of {', '.join(used[:6])}{' and others' * (len(used) > 6)}"
