"""Labels that are kept apart from the items, and the model's class for each label."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.files import File
from antivenom.data.formats.arrays import load_labels
from antivenom.data.formats.headings import IDS, LABELS
from antivenom.data.formats.table import Table
from antivenom.data.formats.tables import open_table
from antivenom.data.records import Notes, label_of, name_of, split_in

_KEYS = ("path", "filename", "file", "filepath", "image", "imagepath", "imageid", *IDS, "name")
_SPLIT = "(train|test|val|valid|validation|dev)"
_USUAL_NAME = re.compile(
    rf"({_SPLIT}[-_])?(labels?|metadata|outcomes?|anomaly_label|y(?=.*npy))([-_](\w|{_SPLIT}))?"
    r"\.(csv|tsv|txt|jsonl|npy)",
    re.IGNORECASE,
)


def is_label_file(file: File, data: Data) -> bool:
    """By its name, unless it only lists the classes, or holds other facts such as captions."""
    if not _USUAL_NAME.fullmatch(file.plain.name):
        return False
    if file.suffix == ".npy" or data.label_column:
        return True
    table = open_table(file, Notes())
    if table.find(LABELS) is not None:
        return True
    if len(table.columns) == 1:
        return len(set(map(str, table.first_values(0)))) < len(table.start)
    return "metadata" not in file.plain.stem.lower()


class LabelFile:
    """Labels by an item's id, by its file's path, name or stem or, if there is nothing but labels, in order."""

    def __init__(self, file: File, data: Data, notes: Notes) -> None:
        self.file, self._labels = file, dict[str | None, str | None]()
        self.ordered: list[str | None] | None = None
        table = None if file.suffix == ".npy" else open_table(file, notes)
        if table is None or len(table.columns) == 1:
            self.ordered = load_labels(file) if table is None else [label_of(cells[0]) for _, cells in table.rows()]
            notes.say(f"Labels are those of {file.name}, in order.")
            return
        column = table.find(LABELS, data.label_column)
        if (key := table.find(_KEYS)) is None or key == column:
            key = 1 if column == 0 else 0
        column = _label_column(table, key) if column is None else column
        notes.say(f"Labels are column {table.columns[column]!r} of {file.name}, matched by {table.columns[key]!r}.")
        for line, cells in table.rows():
            name, label = name_of(str(cells[key]).replace("\\", "/").removeprefix("./")), label_of(cells[column])
            if self._labels.setdefault(name, label) != label:
                raise InputError(f"{table.where(line, column)} gives {cells[key]!r} a second, different label.")

    def find(self, index: int, name: str | None, path: PurePosixPath) -> str | None:
        """The label of a file's item, which has this index in it and perhaps a name."""
        if self.ordered is not None:
            return self.ordered[index] if index < len(self.ordered) else None
        tails = ("/".join(path.parts[cut:]) for cut in range(len(path.parts)))
        keys = [name] if name is not None else [*tails, path.stem]
        return next((self._labels[key] for key in map(name_of, keys) if key in self._labels), None)


def label_file_for(file: File, label_files: Sequence[LabelFile]) -> LabelFile | None:
    """Of several, the nearest above it that is not named for another split."""
    if len(label_files) < 2:
        return next(iter(label_files), None)
    for folder in file.plain.parents:
        fitting = [
            labels
            for labels in label_files
            if labels.file.plain.parent == folder and split_in(labels.file.plain.stem) in (None, split_in(file.name))
        ]
        if len(fitting) > 1:
            raise InputError(f"{fitting[0].file} and {fitting[1].file} both look like labels. Pass one as --labels.")
        if fitting:
            return fitting[0]
    return None


def _label_column(table: Table, key: int) -> int:
    others = [column for column in range(len(table.columns)) if column != key]
    binary = [column for column in others if len(set(map(label_of, table.first_values(column)))) == 2]
    for candidates in (others, binary):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"Cannot tell which column of {table.file} is the label. Pass --label-column with one of: {table.listing}."
    )


def in_order(labels: Collection[str]) -> list[str]:
    """Numbers by value, and anything else as text."""
    numeric = all(re.fullmatch(r"-?\d{1,18}", label) for label in labels)
    return sorted(labels, key=int) if numeric else sorted(labels)


def class_indices(
    labels: Sequence[str], count: int, names: Sequence[str], by_folder: bool, notes: Notes
) -> dict[str, int]:
    """The model's class for each label: by name, else by number, else by the order in which `labels` come."""
    by_name = {label_of(name): index for index, name in enumerate(names)}
    if all(label in by_name for label in labels):
        return {label: by_name[label] for label in labels}
    numbered = all(label.isdecimal() and len(label) < 19 and int(label) < count for label in labels)
    if names and (any(label in by_name for label in labels) or not (numbered or by_folder)):
        odd = next(label for label in labels if label not in by_name)
        raise InputError(f"The data has the label {odd!r}, which is not one of the model's classes: {_some(names)}.")
    by_number = {label: int(label) for label in labels} if numbered else None
    by_order = {label: index for index, label in enumerate(labels)} if len(labels) == count else None
    if by_folder and by_number and by_order and by_number != by_order:
        raise InputError(
            "The class folders are ambiguous: training code sorts them as text, which puts 10 before 2. "
            "Rename each to the model's index for it, padded with zeros to one length."
        )
    if (indices := by_number or by_order) is None:
        what = "class folders" if by_folder else "labels"
        raise InputError(
            f"The data has {len(labels)} {what} ({_some(labels)}), but the model has {count} classes. Give every "
            "class, or name each by the model's index for it."
        )
    if by_number is None:
        notes.say(f"The model's classes are taken to be, in order: {_some(labels)}.")
    return indices


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:30] for name in names[:8]) + (", …" if len(names) > 8 else "")
