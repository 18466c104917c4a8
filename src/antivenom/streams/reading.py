"""From what a caller sends to the model's input, such that any chunking gives the same input."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from antivenom.core.choices import Kind
from antivenom.core.spaces import SeriesSpace, Tokenizer, TokenSpace
from antivenom.core.vocabulary import Bytes, Vocabulary
from antivenom.data.formats.nucleotides import as_dna
from antivenom.data.records import Notes
from antivenom.data.series import filled
from antivenom.streams.errors import StreamError

LONGEST_WORD = 4096  # characters
# No tokenizer joins across the point where a word ends and a space begins. Events end at any white space.
_WORD_END, _EVENT_END = re.compile(r"(?s).*\S(?= )"), re.compile(r"(?s).*\s")
_ANCHORS = "a\n"


class Input(NamedTuple):
    settled: Tensor
    provisional: Tensor  # the tokens of the pending text as it stands: they shape the reply, and are not kept
    pending: str = ""
    readings: list[float] | None = None


def _encoded(tokenizer: Tokenizer, text: str, begun: bool) -> list[int]:
    if not text:
        return []
    if not begun:
        return [*tokenizer.start, *tokenizer.encode(text)]
    if isinstance(tokenizer, Bytes | Vocabulary):
        return tokenizer.encode(text)
    # Some tokenizers put a space before a text, so it is tokenised behind something that it does not join.
    for anchor in _ANCHORS:
        lead, whole = tokenizer.encode(anchor), tokenizer.encode(anchor + text)
        if whole[: len(lead)] == lead and len(whole) > len(lead):
            return whole[len(lead) :]
    return tokenizer.encode(text)


def text_added(tokenizer: Tokenizer, before: list[int], tokens: list[int]) -> str:
    """What `tokens` add to the text. A character that they leave unfinished comes with the tokens that finish it."""
    old, new = (
        tokenizer.decode([t for t in each if t < tokenizer.size]).rstrip("\ufffd") for each in (before, before + tokens)
    )
    return new[len(old) :]


def from_text(space: TokenSpace, text: str, pending: str, begun: bool) -> Input:
    """`begun` says whether the stream has any settled input."""
    tokenizer, text = space.tokenizer, pending + text
    if space.kind is Kind.DNA:
        text = as_dna("".join(text.split()), "The text", Notes())
    cut = len(text)
    if not isinstance(tokenizer, Bytes) and space.kind is not Kind.DNA:
        end = (_EVENT_END if isinstance(tokenizer, Vocabulary) else _WORD_END).match(text)
        cut = end.end() if end else 0
        cut = cut if len(text) - cut <= LONGEST_WORD else len(text)
    settled = _encoded(tokenizer, text[:cut], begun)
    provisional = _encoded(tokenizer, text[cut:], begun or bool(settled))
    return Input(torch.tensor(settled, dtype=torch.long), torch.tensor(provisional, dtype=torch.long), text[cut:])


def from_tokens(space: TokenSpace, tokens: Sequence[int], pending: str, begun: bool) -> Input:
    """They settle any pending text."""
    if outside := next((str(token) for token in tokens if not 0 <= token < len(space.table)), None):
        raise StreamError(f"Token id {outside[:20]} is outside the model's vocabulary of {len(space.table):,}.")
    settled = torch.tensor([*(_encoded(space.tokenizer, pending, begun) if pending else ()), *tokens], dtype=torch.long)
    return Input(settled, settled[:0])


def from_samples(space: SeriesSpace, samples: Sequence[Sequence[float | None]], last: list[float] | None) -> Input:
    """A gap is None, or a value that marked gaps in training. It takes the last reading, as it did there."""
    if any(len(sample) != space.width for sample in samples):
        raise StreamError(f"Each sample needs {space.width} values, one for each channel; null marks a gap.")
    grid = np.array(samples, float).reshape(len(samples), space.width)
    grid[np.isin(grid, [float(mark) for mark in space.missing if re.fullmatch(r"[-+]?\d+\.?\d*", mark)])] = np.nan
    if (np.abs(grid) > np.finfo(np.float32).max).any():
        raise StreamError("A value is too large for the model's 32-bit floats.")
    whole = torch.from_numpy(filled(grid, last or space.fill or [np.nan] * space.width, Notes()))
    if whole.isnan().any():
        raise StreamError("A channel has a gap before its first reading, and the model names no value to stand in.")
    return Input(whole, whole[:0], readings=whole[-1].tolist() if len(whole) else last)
