"""From a folder, file or hub id to a Target. Each family's libraries are imported only when it is met."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.utils import HFValidationError, validate_repo_id

from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import ImageSpace
from antivenom.models.badscan import plant_badscan
from antivenom.models.blueprint import FORMAT
from antivenom.models.built import load_built
from antivenom.models.image_classifiers import adopt_classifier, load_timm
from antivenom.models.invariant.upstream import is_s4, load_s4
from antivenom.models.module_target import ModuleTarget
from antivenom.models.provenance import Provenance, read_provenance
from antivenom.models.saving import CONFIG, WEIGHTS, companions_in, distinct_weights
from antivenom.models.settings import read_settings
from antivenom.models.vision import load_vision_model
from antivenom.models.weight_file import WEIGHT_FILES, non_finite, read_weight_file, refuse_mismatch, weight_files

_TEXT_FILES = ["*.json", "merges.txt", "vocab.txt", "tokenizer.model"]


def load(source: str | Path, tokenizer: str | Path | None = None, image_size: int | None = None) -> ModuleTarget:
    """Without the defences that its metadata may hold."""
    path = Path(source)
    with torch.inference_mode(False):
        if os.path.isfile(path) and not _belongs_to_folder(path):  # noqa: PTH113 (Path's can raise)
            return _with_provenance(_load_file(path, image_size), path)
        folder = locate(source, weights=True)
        name = folder.resolve().name if path.exists() else str(source)
        if not (folder / CONFIG).exists() and read_provenance(folder / WEIGHTS):
            target = _load_file(folder / WEIGHTS, image_size)
            target.name = name
        else:
            target = _load_folder(folder, name, tokenizer)
        return _with_provenance(target, folder / WEIGHTS)


def load_into(wrapped: Any, folder: Path) -> ModuleTarget:
    """A copy of a wrapped module, with the weights that antivenom saved from it."""
    if not (read_provenance(folder / WEIGHTS) or Provenance()).wrapped:
        raise InputError(f"{folder} does not hold weights that antivenom saved from a wrapped module.")
    with torch.inference_mode(False), torch.no_grad():
        target, stored = copy.deepcopy(wrapped), read_weight_file(folder / WEIGHTS)
        own = distinct_weights(target.module)
        misshapen = [name for name in own.keys() & stored.keys() if own[name].shape != stored[name].shape]
        refuse_mismatch(
            folder, own.keys() - stored.keys(), misshapen, stored.keys() - own.keys(), non_finite(stored.items())
        )
        for name, tensor in own.items():
            tensor.copy_(stored[name])
        target.weights_changed()
    return _with_provenance(target, folder / WEIGHTS)


def _load_file(file: Path, image_size: int | None) -> ModuleTarget:
    weights, stored = read_weight_file(file), read_provenance(file) or Provenance()
    if stored.wrapped:
        raise InputError(
            f"{file} holds the weights of your own module. Load it with av.load(folder, into=av.wrap(...))."
        )
    if is_s4(weights):
        return load_s4(file, weights)
    target = load_vision_model(file, weights, stored.image_size if image_size is None else image_size)
    assert isinstance(target.space, ImageSpace)
    target.provenance = Provenance(image_size=target.space.shape[1])
    return target


def _load_folder(folder: Path, name: str, tokenizer: str | Path | None) -> ModuleTarget:
    settings, companions = read_settings(folder / CONFIG), companions_in(folder)
    if settings.get("format") == FORMAT:
        target = load_built(folder, settings, name)
    elif "architecture" in settings and "model_type" not in settings:
        target = load_timm(folder, settings, name)
    else:
        target = _load_with_transformers(folder, settings, name, tokenizer)
        if tokenizer is not None:
            companions = companions_in(locate(tokenizer, weights=False)) | {CONFIG: companions[CONFIG]}
    target.companions = companions
    return target


def _with_provenance(target: ModuleTarget, file: Path) -> ModuleTarget:
    if stored := read_provenance(file):
        target.provenance = stored.model_copy(update={"image_size": target.provenance.image_size})
    if target.provenance.badscan_planes:
        plant_badscan(target, target.provenance.badscan_planes)
    return target


def _belongs_to_folder(path: Path) -> bool:
    return any(map(path.match, ("config.json", *WEIGHT_FILES))) and path.with_name("config.json").exists()


def _load_with_transformers(
    folder: Path, settings: dict[str, Any], name: str, tokenizer: str | Path | None
) -> ModuleTarget:
    from antivenom.models.checkpoint import read_model
    from antivenom.models.configs import classifies_images
    from antivenom.models.language import LanguageTarget
    from antivenom.models.tokenizer import load_tokenizer

    with _quiet_transformers():
        model = read_model(folder, settings)
        if classifies_images(settings):
            return adopt_classifier(model, folder, name)
        text = load_tokenizer(folder if tokenizer is None else locate(tokenizer, weights=False))
        if text is None and tokenizer is not None:
            raise InputError(f"{tokenizer} holds no tokenizer.")
        try:
            return LanguageTarget(model, text, name)
        except (RuntimeError, TypeError, IndexError) as error:
            raise InputError(
                f"{name} does not run with the settings in its config.json: {first_line(error)}"
            ) from error


def locate(source: str | Path, weights: bool) -> Path:
    path = Path(source)
    try:
        if path.is_dir():
            return path
        if path.is_file():
            used = (
                ["config.json", *(file.name for file in weight_files(path.parent))] if weights else ["tokenizer.json"]
            )
            if path.name not in used:  # or the audit would be of another file than the one named
                raise InputError(
                    f"{path} cannot be loaded alone, and its folder would be loaded from {used[-1]}. "
                    "Name the folder, or move the file into a folder of its own under a standard name."
                )
            return path.parent
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if isinstance(source, Path) or not _is_hub_id(source):
        raise InputError(f"{source} does not exist.")
    try:
        folder = Path(huggingface_hub.snapshot_download(source, allow_patterns=_TEXT_FILES))
        for pattern in WEIGHT_FILES if weights else ():
            huggingface_hub.snapshot_download(source, allow_patterns=pattern, revision=folder.name)
            if any(folder.glob(pattern)):
                break
    except Exception as error:  # the hub client raises its own errors and its HTTP library's
        raise InputError(
            f"{source} does not exist, and the model hub did not give a model of that name: {first_line(error)}"
        ) from error
    return folder


def _is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its load report and its advice on CUDA kernels concern a path that we replace, or repeat our errors."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
