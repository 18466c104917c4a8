"""NumPy's .npy and .npz."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.format import open_memmap, read_array

from antivenom.core.choices import Kind, Rows
from antivenom.core.data import Data
from antivenom.core.errors import InputError, first_line
from antivenom.data.files import File, members_of
from antivenom.data.formats.cells import Numbers
from antivenom.data.formats.series_tables import without_padding
from antivenom.data.records import PIECE_STEPS, Notes, Part, Picture, Record, Series, label_of, split_in

_LABELS = re.compile(r"(^|[_\W])(y|labels?|targets?)($|[_\W])", re.IGNORECASE)
_MOST_CHANNELS = 64


def load_array(file: File) -> np.ndarray:
    """A loose file is mapped, not read."""
    try:
        if file.is_loose:
            return open_memmap(file.path, "r").view(np.ndarray)
        with file.open() as stream:
            return read_array(io.BytesIO(stream.read()))
    except InputError:
        raise
    except Exception as error:  # a header is parsed as Python, which fails in many ways
        raise InputError(f"Cannot read {file} as an array of numbers: {first_line(error)}") from error


def archive_part(file: File, data: Data, notes: Notes) -> Part:
    """An .npz with one array of items for each split, and perhaps one of labels."""
    arrays = {member.plain.stem: member for member in members_of(file)}
    for name in filter(None, (*data.columns, data.label_column)):
        if name not in arrays:
            raise InputError(f"{file} has no array {name!r}. Its arrays are: {', '.join(arrays)}.")
    labels = {
        split_in(name): name for name in ([data.label_column] if data.label_column else filter(_LABELS.search, arrays))
    }
    chosen = data.columns or [name for name in arrays if name not in labels.values()]
    if not chosen or len({split_in(name) for name in chosen}) < len(chosen):
        raise InputError(f"Cannot tell which array of {file} to read. Pass --column with one of: {', '.join(arrays)}.")
    parts = {
        split: array_part(arrays[name], data, notes, arrays[labels[split]] if split in labels else None)
        for name in chosen
        for split in [split_in(name)]
    }
    first = next(iter(parts.values()))
    if any(part.kind is not first.kind for part in parts.values()):
        raise InputError(f"{file} holds both series and images. Pass --column with one of: {', '.join(chosen)}.")
    roles = (
        dict.fromkeys(arrays, "not used") | dict.fromkeys(chosen, first.kind) | dict.fromkeys(labels.values(), "label")
    )

    def records() -> Iterator[Record]:
        return (record._replace(split=split) for split, part in parts.items() for record in part.records())

    splits = {split: replace(part, columns=roles) for split, part in parts.items()}
    return Part(first.kind, first.format, records, roles, splits=splits)


def array_part(file: File, data: Data, notes: Notes, label_file: File | None = None) -> Part:
    array, labels = load_array(file), None if label_file is None else load_labels(label_file)
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 4 or not array.size:
        raise InputError(f"{file} holds {array.dtype} of shape {array.shape}, which is neither series nor images.")
    kind = _kind(array, data)
    items, axes = _by_item(array, kind, data, labelled=labels is not None or bool(data.labels))
    notes.say(f"An array's axes are read as ({axes}).")
    if labels is not None and len(labels) != len(items):
        raise InputError(f"{label_file} has {len(labels):,} labels for {len(items):,} items.")
    numbers = Numbers(missing=data.missing)

    def records() -> Iterator[Record]:
        for index, item in enumerate(items):
            label, where = None if labels is None else labels[index], f"{file}, item {index}"
            name = str(index) if len(items) > 1 else None
            if kind is Kind.IMAGES:
                yield Record(Picture(item, where), label, name)
            elif kind is Kind.EVENTS:
                yield Record(" ".join(str(label_of(event)) for event in item.flat), label, name)
            else:
                for start in range(0, len(item), PIECE_STEPS):
                    values = numbers.read(item[start : start + PIECE_STEPS], lambda _, where=where: where)  # type: ignore[misc]
                    yield Record(Series(without_padding(values) if name else values, ()), label, name, start > 0)

    return Part(kind, "NumPy", records)


def _kind(array: np.ndarray, data: Data) -> Kind:
    if array.ndim == 4 or data.kind == Kind.IMAGES:
        return Kind.IMAGES
    if data.kind in (Kind.EVENTS, Kind.SERIES):
        return Kind(data.kind)
    return Kind.IMAGES if array.ndim == 3 and array.dtype == np.uint8 else Kind.SERIES


def load_labels(file: File) -> list[str | None]:
    """One for each item, from a vector, a column or one-hot rows."""
    labels = load_array(file)
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf" and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if not labels.ndim or labels.size != len(labels):
        raise InputError(f"{file} has shape {labels.shape}, not one label for each item.")
    return list(map(label_of, labels.flat))


def _by_item(array: np.ndarray, kind: Kind, data: Data, labelled: bool) -> tuple[np.ndarray, str]:
    if kind is Kind.IMAGES:
        if array.ndim < 3 or (array.ndim == 4 and not {array.shape[1], array.shape[3]} & {1, 3}):
            raise InputError(f"An array of shape {array.shape} is not a stack of images with 1 or 3 channels.")
        if array.ndim == 4 and array.shape[3] not in (1, 3):
            return array.transpose(0, 2, 3, 1), "image, channel, height, width"
        return array, "image, height, width" + ", channel" * (array.ndim == 4)
    if array.ndim == 1:
        return array[None, :, None], "step"
    if array.ndim == 3:
        by_step = data.rows == Rows.STEPS if data.rows else array.shape[1] >= array.shape[2]
        return (array, "series, step, channel") if by_step else (array.swapaxes(1, 2), "series, channel, step")
    tall = array.shape[1] <= min(_MOST_CHANNELS, len(array)) and not labelled and kind is Kind.SERIES
    by_step = data.rows == Rows.STEPS if data.rows else tall
    return (array[None], "step, channel") if by_step else (array[..., None], "series, step")
