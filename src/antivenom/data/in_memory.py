"""Data that the caller already holds, as a Dataset."""

from pathlib import Path

import numpy as np
import torch

from antivenom.core.choices import Kind
from antivenom.core.data import LabelledImages, LabelledSequences
from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace, InputSpace
from antivenom.data.dataset import Dataset, Source
from antivenom.data.files import File
from antivenom.data.formats.cells import Numbers
from antivenom.data.formats.nucleotides import as_dna
from antivenom.data.formats.plain import event_list
from antivenom.data.records import Notes, Part, Record, Series, label_of


def dataset_of(data: LabelledImages | LabelledSequences, space: InputSpace) -> Dataset:
    (items, labels), notes = data, Notes()
    if isinstance(data, LabelledImages) != isinstance(space, ImageSpace):
        raise InputError(f"The model reads {space.kind}, so it cannot be audited on {type(data).__name__}.")
    if np.shape(labels) != (len(items),):
        raise InputError(f"Expected one label for each of the {len(items)} items, not shape {np.shape(labels)}.")
    if isinstance(space, ImageSpace):
        space.check(images := torch.as_tensor(items))
        values = list(images.detach().float())
    else:
        values = [_sequence(item, space.kind, f"Sequence {index}", notes) for index, item in enumerate(items)]
    records = [Record(value, label_of(label)) for value, label in zip(values, np.asarray(labels).tolist(), strict=True)]
    source = Source(File(Path(), "memory"), Part(space.kind, "memory", records.__iter__), None, None)
    return Dataset("memory", space.kind, [source], notes)


def _sequence(item: object, kind: Kind, where: str, notes: Notes) -> str | Series:
    if kind is Kind.SERIES:
        if (grid := np.asarray(item)).ndim not in (1, 2) or not grid.size or grid.dtype.kind not in "biuf":
            raise InputError(f"{where} is not an array of numbers as (length, channels).")
        return Series(Numbers().read(grid, lambda _: where).reshape(len(grid), -1), ())
    if kind is Kind.EVENTS:
        return event_list(item if isinstance(item, str) else np.asarray(item).tolist())
    if not isinstance(item, str):
        raise InputError(f"{where} is not a string, and the model reads {kind}.")
    return as_dna(item, where, notes) if kind is Kind.DNA else item
