"""Labelled images from a folder that has one subfolder per class."""

import glob
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import ImageSpace

_MODES = {1: "L", 3: "RGB"}
_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def list_images(folder: Path, classes: int) -> tuple[list[Path], list[int]]:
    """Every image file, and its label."""
    try:
        indices = _class_indices(folder, classes)
    except OSError as error:
        raise InputError(f"Cannot read the image folder {folder}: {error.strerror}.") from error
    # Unlike Path's, this glob follows links and passes over hidden folders.
    labels = {
        subfolder / name: index
        for subfolder, index in indices.items()
        for name in sorted(glob.glob("**/*", root_dir=subfolder, recursive=True))  # noqa: PTH207
        if Path(name).suffix.lower() in _SUFFIXES
    }
    return list(labels), list(labels.values())


def _class_indices(folder: Path, classes: int) -> dict[Path, int]:
    subfolders = sorted(
        (path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX"))),
        key=lambda path: path.name,
    )
    if subfolders and all(path.name.lower() in _SPLITS for path in subfolders):
        raise InputError(f"{folder} holds splits, not classes. Name one of them, such as {subfolders[-1]}.")
    by_order = {path: index for index, path in enumerate(subfolders)} if len(subfolders) == classes else None
    numbered = subfolders and all(path.name.isdecimal() and int(path.name) < classes for path in subfolders)
    by_name = {path: int(path.name) for path in subfolders} if numbered else None
    if by_name and by_order and by_name != by_order:
        raise InputError(
            f"The class folders in {folder} are ambiguous: training code sorts them as text, which puts 10 before 2. "
            "Rename each to the model's index for it, padded with zeros to one length."
        )
    if (labels := by_name or by_order) is None:
        raise InputError(
            f"{folder} has {len(subfolders)} class folders, but the model has {classes} classes. Give a folder for "
            "every class, or name each folder by its class index."
        )
    return labels


def read_image(file: Path, space: ImageSpace) -> Tensor:
    """Resize bicubically until the crop is covered, then crop the centre, as ImageNet models are evaluated."""
    channels, height, width = space.shape
    if channels not in _MODES:
        raise InputError(f"Image files have 1 or 3 channels, and the model takes {channels}.")
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            if stored.mode.startswith(("I", "F")):  # conversion would clip it to 255 without a word
                raise InputError(f"{file} has more than 8 bits per value. Convert it as you do for the model.")
            image = ImageOps.exif_transpose(stored).convert(_MODES[channels])
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders and its EXIF parser fail in many ways
        raise InputError(f"Cannot read the image {file}: {first_line(error)}") from error
    scale = max(int(height / space.crop_share) / image.height, int(width / space.crop_share) / image.width)
    full_width, full_height = (int(side * scale + 1e-6) for side in image.size)
    left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    # Resizing only the crop's part of the image keeps a very long, thin one from filling memory.
    across, down = image.width / full_width, image.height / full_height
    box = left * across, top * down, min((left + width) * across, image.width), min((top + height) * down, image.height)
    pixels = np.atleast_3d(np.array(image.resize((width, height), Image.Resampling.BICUBIC, box)))
    low, high = space.bounds
    return (low + (high - low) * torch.from_numpy(pixels).permute(2, 0, 1) / 255).clamp(low, high)
