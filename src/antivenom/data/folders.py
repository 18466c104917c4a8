"""Splits and classes, from the names of folders and files."""

from collections.abc import Sequence
from pathlib import Path

from antivenom.data.files import File, is_hidden
from antivenom.data.pictures import IMAGE_SUFFIXES
from antivenom.data.records import label_of, split_in
from antivenom.data.selection import MOST

_WRAPPERS = ("data", "dataset", "images", "imgs", "img")  # folders that are not classes


def _is_split(folder: str) -> bool:
    return folder.isalpha() and split_in(folder) is not None


def _wrappers(files: Sequence[File]) -> tuple[str, ...]:
    """The folders around all the data: one that was zipped, or one such as data/."""
    trails = {file.plain.parts[:-1] for file in files}
    zipped, depth = any(file.member for file in files), 0
    for level in zip(*trails, strict=False):
        around_splits = all(trail[depth + 1 :] and _is_split(trail[depth + 1]) for trail in trails)
        if len(set(level)) > 1 or _is_split(level[0]) or not (zipped or around_splits or level[0].lower() in _WRAPPERS):
            break
        depth += 1
    return files[0].plain.parts[:depth]


def placed(files: Sequence[File], path: Path) -> tuple[dict[File, tuple[str | None, str | None]], list[str]]:
    """Each file's split and class, from the folders between `path` and it; and all the classes."""
    wrappers, images = _wrappers(files), files[0].suffix in IMAGE_SUFFIXES
    trails = {file: file.plain.parts[len(wrappers) : -1] for file in files}
    tops = sorted({trail[0] for trail in trails.values() if trail})
    in_splits = bool(tops) and all(map(_is_split, tops))
    classes = {file: next(iter(trail[in_splits:]), None) for file, trail in trails.items()}
    folders = {folder for folder in classes.values() if folder}
    if images and folders and not any(file.member for file in files):
        root = path.joinpath(*wrappers, *tops[:in_splits])
        folders |= {sub.name for sub in root.iterdir() if sub.is_dir() and not is_hidden(sub.name)}
    if not images and (len(folders) < 2 or sum(map(bool, classes.values())) < MOST * len(files)):
        folders = set()
    splits = {file: None if images or len(files) == 1 else split_in(file.plain.stem) for file in files}
    if in_splits:
        splits |= {file: split_in(trail[0]) for file, trail in trails.items() if trail}
    elif 2 * sum(map(bool, splits.values())) < len(files):
        splits = dict.fromkeys(files)  # one contract may well be about a test
    places = {file: (splits[file], label_of(classes[file]) if folders else None) for file in files}
    return places, [label_of(folder) or folder for folder in sorted(folders)]
