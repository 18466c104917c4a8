"""What a model takes as input, and which changes to it someone could really send."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from antivenom.core.errors import InputError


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

    frequency_axes: ClassVar = (1,)
    frequency_unit: ClassVar = "cycles per token"
    bounds: ClassVar = None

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
        texts = {token: self.tokenizer.decode([token]) for token in range(min(self.tokenizer.size, len(self.table)))}
        return torch.tensor([token for token, text in texts.items() if text and "\ufffd" not in text])


@dataclass(frozen=True)
class ImageSpace:
    """Images, (batch, *shape), in the user's units. Normalisation belongs inside the model."""

    shape: tuple[int, int, int]  # channels, height, width
    bounds: tuple[float, float] = (0.0, 1.0)
    crop_share: float = 1.0  # of an image file's shorter side, the central part that the model sees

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


InputSpace = TokenSpace | ImageSpace
