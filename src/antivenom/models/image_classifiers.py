"""Image classifiers of `timm` and `transformers`, each with the preprocessing that its folder declares."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import ImageSpace
from antivenom.models.settings import read_settings
from antivenom.models.vision import IMAGE_SIZES, NormalisingTarget
from antivenom.models.weight_file import load_strictly, read_weight_file, weight_files

_UNSUPPORTED_STEPS = ("do_flip_channel_order", "rescale_offset", "do_color_quantize", "do_pad")
_CONVNEXT_SQUASHES_FROM = 384  # pixels


def load_timm(folder: Path, settings: dict[str, Any], name: str) -> NormalisingTarget:
    try:
        import timm
    except ImportError as error:
        raise InputError(f"{name} is a timm model. Install antivenom with its `timm` extra.") from error
    architecture, options = settings["architecture"], settings.get("model_args") or {}
    # These would have timm fetch or unpickle what the config names.
    if (
        not timm.is_model(str(architecture))
        or ":" in architecture
        or any("pretrained" in key or "checkpoint" in key for key in options)
    ):
        raise InputError(
            f"{folder / 'config.json'} names {architecture!r}, or options for it, that timm may not build here."
        )
    file = weight_files(folder)[0]
    weights = read_weight_file(file)
    try:
        given = settings.get("pretrained_cfg", settings)
        share = 0 if given.get("crop_mode") == "squash" else float(given.get("crop_pct", 1))
        space = _space(given["input_size"], share, given.get("interpolation", "bicubic"))
        mean, deviation = (list(map(float, given[key])) for key in ("mean", "std"))
        with torch.random.fork_rng([]):
            module = timm.create_model(
                architecture, **{"num_classes": settings.get("num_classes", given.get("num_classes"))} | options
            )
    except Exception as error:  # a malformed config can fail anywhere in the model's constructor
        raise InputError(f"Cannot build the timm model in {folder}: {first_line(error)}") from error
    classes = settings.get("label_names") or ()
    return NormalisingTarget(load_strictly(module, weights, file), space, name, architecture, mean, deviation, classes)


def adopt_classifier(model: Any, folder: Path, name: str) -> NormalisingTarget:
    path = folder / "preprocessor_config.json"
    if not path.is_file():
        raise InputError(
            f"{folder} has no {path.name}, which says how its images are prepared. Save its processor too."
        )
    given = read_settings(path)
    for step in filter(given.get, _UNSUPPORTED_STEPS):
        raise InputError(f"{path} sets {step}, which antivenom does not do. Use av.wrap, and do it in the module.")
    try:
        channels = getattr(model.config, "num_channels", 3)
        height, width, share = _crop(given)
        space = _space((channels, height, width), share, Image.Resampling(given.get("resample", 2)).name.lower())
        # Our pixels run from 0 to 1, where the processor's are bytes times this factor.
        scale = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
        plain = [0] * channels, [1] * channels
        statistics = (given["image_mean"], given["image_std"]) if given.get("do_normalize", True) else plain
        mean, deviation = ([value / scale for value in values] for values in statistics)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{path} lacks a setting or has an invalid one: {first_line(error)}") from error
    names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    classes = () if names[0] == "LABEL_0" else names
    return NormalisingTarget(model, space, name, model.config.model_type, mean, deviation, classes)


def _crop(given: dict[str, Any]) -> tuple[int, int, float]:
    """The height and width that the model sees, and their share of the resized image."""
    size = given["size"]
    edge = size if isinstance(size, int) else size.get("shortest_edge")
    if "crop_pct" in given and edge:
        return edge, edge, (given["crop_pct"] or 0.875) if edge < _CONVNEXT_SQUASHES_FROM else 0
    if given.get("do_center_crop") and (crop := given["crop_size"]):
        height, width = (crop, crop) if isinstance(crop, int) else (crop["height"], crop["width"])
        return height, width, min(height / (edge or size["height"]), 1)
    if isinstance(size, dict) and edge:
        return edge, edge, 1
    return (edge, edge, 0) if edge else (size["height"], size["width"], 0)


def _space(shape: Any, crop_share: float, resampling: str) -> ImageSpace:
    channels, height, width = map(int, shape)
    if height not in IMAGE_SIZES or width not in IMAGE_SIZES or not 0 <= crop_share <= 1 or channels not in (1, 3):
        raise ValueError(
            "images must have 1 or 3 channels and 16 to 2,048 pixels a side, and a crop must lie inside them"
        )
    return ImageSpace(
        (channels, height, width), crop_share=crop_share, resampling=Image.Resampling[resampling.upper()].name.lower()
    )
