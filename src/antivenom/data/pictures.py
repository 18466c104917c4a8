"""Decoding an image, and fitting it to a model's input."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from antivenom.core.errors import InputError, first_line
from antivenom.data.files import File
from antivenom.data.records import Picture

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB"}


def decode(picture: Picture) -> Image.Image:
    """Upright, with 8 bits per value."""
    source = picture.source
    if isinstance(source, np.ndarray):
        return _from_array(source, picture.where)
    with source.open() if isinstance(source, File) else io.BytesIO(source) as stream:
        try:
            # Pillow warns at half the size that it refuses, where large photographs lie.
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=_FORMATS)
            if image.mode.startswith(("I", "F")):  # conversion would clip it to 255 without a word
                raise InputError(f"{picture.where} has more than 8 bits per value. Convert it as you do for the model.")
            return ImageOps.exif_transpose(image)
        except InputError:
            raise
        except UnidentifiedImageError as error:
            raise InputError(f"The image {picture.where} is damaged, or is none of {', '.join(_FORMATS)}.") from error
        except Exception as error:  # Pillow's decoders and its EXIF parser fail in many ways
            raise InputError(f"Cannot read the image {picture.where}: {first_line(error)}") from error


def _from_array(pixels: np.ndarray, where: str) -> Image.Image:
    scaled = np.round(pixels * 255) if pixels.dtype.kind in "fb" else pixels
    if not ((scaled >= 0) & (scaled <= 255)).all():
        raise InputError(
            f"{where} is neither floats from 0 to 1 nor integers up to 255. Give pixels not yet normalised."
        )
    return Image.fromarray(scaled.astype(np.uint8).squeeze(2) if scaled.shape[2:] == (1,) else scaled.astype(np.uint8))


def fit(image: Image.Image, shape: tuple[int, int, int], crop_share: float, resampling: str = "bicubic") -> np.ndarray:
    """Bytes of this shape: resized until the crop is covered, then the centre, as ImageNet models are evaluated.

    A `crop_share` of 0 squashes the whole image to the shape.
    """
    channels, height, width = shape
    if channels not in _MODES:
        raise InputError(f"Image files have 1 or 3 channels, and the model takes {channels}.")
    box = _centre(image.width, image.height, width, height, crop_share) if crop_share else None
    resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling[resampling.upper()], box)
    return np.atleast_3d(np.array(resized)).transpose(2, 0, 1)


def _centre(across: int, down: int, width: int, height: int, share: float) -> tuple[float, float, float, float]:
    """Resizing only this part of the image keeps a very long, thin one from filling memory."""
    scale = max(int(height / share) / down, int(width / share) / across)
    full_width, full_height = int(across * scale + 1e-6), int(down * scale + 1e-6)
    left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    x, y = across / full_width, down / full_height
    return left * x, top * y, min((left + width) * x, across), min((top + height) * y, down)
