"""Opening the user's data for a given model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from antivenom.core.choices import Kind
from antivenom.core.data import AnyData, Data, LabelledImages, LabelledSequences, as_data
from antivenom.core.errors import InputError
from antivenom.core.spaces import SeriesSpace
from antivenom.core.target import Target
from antivenom.data.dataset import Dataset, open_dataset
from antivenom.data.in_memory import dataset_of


def open_for(target: Target, data: AnyData) -> Dataset:
    """Read as the model's training data was, where the user has not said otherwise."""
    space = target.space
    if isinstance(data, LabelledImages | LabelledSequences):
        return dataset_of(data, space)
    if not isinstance(data, str | Path | Data):
        raise InputError(
            f"{target.name} takes its data as a path, Data or labelled items, not as {type(data).__name__}."
        )
    data = as_data(data)
    if isinstance(space, SeriesSpace):
        data = replace(data, step=data.step or space.step, missing=data.missing or space.missing)
    dataset = open_dataset(data) if data.kind else _open_as(space.kind, data)
    if dataset.kind != space.kind and not (dataset.kind.is_tokens and space.kind is Kind.TEXT):
        raise InputError(
            f"{target.name} reads {space.kind}, and {dataset.name} holds {dataset.kind}. If not, pass --kind."
        )
    return dataset


def _open_as(kind: Kind, data: Data) -> Dataset:
    """The model's kind settles what is ambiguous, but prose is never forced into bases or numbers."""
    if kind in (Kind.DNA, Kind.SERIES):
        with suppress(InputError):
            if (dataset := open_dataset(data)).kind is kind or dataset.sources[0].part.format == "text":
                return dataset
    return open_dataset(replace(data, kind=kind))
