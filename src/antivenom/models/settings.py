"""A model's JSON settings, read within limits."""

from pathlib import Path
from typing import Any

from antivenom.core.errors import InputError
from antivenom.core.files import read_json

MAX_CONFIG_BYTES = 2**22  # ImageNet-21k's class names take over a mebibyte
MAX_LAYERS = 1024


def read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} has no config.json. Name the folder that `save_pretrained` wrote.")
    settings = read_json(path, MAX_CONFIG_BYTES, "a model's configuration")
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a model's configuration: it holds no settings by name.")
    if settings.get("quantization_config"):
        raise InputError(f"The model in {path.parent} is quantised. Audit its float weights.")
    for key in ("num_hidden_layers", "n_layer"):
        if isinstance(layers := settings.get(key), int) and not 0 < layers <= MAX_LAYERS:
            raise InputError(f"{path} declares {layers:,} layers; antivenom takes 1 to {MAX_LAYERS:,}.")
    return settings
