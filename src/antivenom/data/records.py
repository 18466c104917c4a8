"""What every reader produces."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from antivenom.core.choices import Kind

if TYPE_CHECKING:
    from antivenom.data.files import File

# A long item comes in pieces of this size, so that none is held whole.
PIECE_CHARACTERS, PIECE_STEPS = 8192, 65536
TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLITS = {TRAIN: TRAIN, "training": TRAIN, TEST: TEST, "testing": TEST}
_SPLITS |= dict.fromkeys((VALIDATION, "valid", "val", "dev"), VALIDATION)
_WHOLE = re.compile(r"^(\d+)\.0+$")
_DECIMAL = re.compile(r"[-+]?\d+\.\d*([eE][-+]?\d\d?)?|[-+]?\d+e[-+]\d\d?|\+\d+")


class Series(NamedTuple):
    values: np.ndarray  # (steps, channels), with NaN in the gaps
    channels: tuple[str, ...]  # empty if they have no names

    @property
    def names(self) -> tuple[str, ...]:
        return self.channels or tuple(map(str, range(self.values.shape[1])))


class Picture(NamedTuple):
    """An image that has yet to be decoded."""

    source: "File | bytes | np.ndarray"
    where: str


class Record(NamedTuple):
    value: Any  # a string (events are separated by spaces), a Series or a Picture
    label: str | None = None
    name: str | None = None  # by which a label file can refer to it
    continues: bool = False  # a further piece of the item before
    split: str | None = None


@dataclass(frozen=True)
class Part:
    """One file, as understood."""

    kind: Kind
    format: str
    records: Callable[[], Iterator[Record]]
    columns: dict[str, str] = field(default_factory=dict)  # the role of each
    is_log: bool = False  # its records are the steps of one stream
    splits: "dict[str | None, Part]" = field(default_factory=dict)  # the same records, if it holds several splits


class Notes:
    """All that was skipped, changed or assumed while reading."""

    def __init__(self) -> None:
        self._facts: dict[str, None] = {}
        self.counts: Counter[str] = Counter()  # of the latest pass over the records

    def say(self, fact: str) -> None:
        self._facts[encodable(fact)] = None

    def clear(self) -> None:
        self._facts.clear()
        self.counts.clear()

    def count(self, what: str, times: int = 1) -> None:
        if times:
            self.counts[what] += int(times)

    def lines(self) -> list[str]:
        return [*self._facts, *(f"{encodable(what)}: {times:,}." for what, times in self.counts.items())]


def encodable(text: str) -> str:
    """JSON escapes and file names can hold half of a character, which cannot be printed or saved."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def folded(cell: object) -> str:
    """Without the differences of case, spacing and Unicode form that nobody means."""
    return "" if cell is None else unicodedata.normalize("NFKC", encodable(str(cell))).strip().casefold()


def name_of(cell: object) -> str | None:
    """One spelling for each id. Unlike labels, 1.1 and 1.10 differ."""
    text = folded(cell)
    return (_WHOLE.sub(r"\1", text) if "." in text else text) or None


def label_of(cell: object) -> str | None:
    """One spelling for each label, so that 1, "1.0" and "1.0e+00" are one class, as are "Spam" and "spam "."""
    text = folded(cell)
    if _DECIMAL.fullmatch(text):
        return format(Decimal(text).normalize(), "f")
    return None if text in ("", "nan", "n/a", "#n/a", "null", "?") else text


def pieces(text: str, label: str | None = None, name: str | None = None) -> Iterator[Record]:
    for start in range(0, len(text), PIECE_CHARACTERS):
        yield Record(text[start : start + PIECE_CHARACTERS], label, name, continues=start > 0)


def plain_name(column: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", column.casefold())


def split_in(name: str) -> str | None:
    """The split that a file's or folder's name declares, as in "ECG200_TRAIN" or "test-00000-of-00001"."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS), None)


def content_digest(value: object) -> bytes:
    """Equal for equal items: strings, series or decoded images."""
    if isinstance(value, Series):
        return hashlib.sha256(repr(value.channels).encode() + content_digest(value.values)).digest()
    content = value.encode(errors="replace") if isinstance(value, str) else np.asarray(value).tobytes()
    return hashlib.sha256(content).digest()
