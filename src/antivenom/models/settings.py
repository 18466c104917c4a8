"""A model's JSON settings, read within limits."""

import json
from pathlib import Path
from typing import Any

from antivenom.core.errors import InputError, first_line

MAX_CONFIG_BYTES = 2**22  # ImageNet-21k's class names take over a mebibyte
MAX_LAYERS = 1024


def read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} has no config.json. Name the folder that `save_pretrained` wrote.")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a model's configuration.")
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a model's configuration: it holds no settings by name.")
    if settings.get("quantization_config"):
        raise InputError(f"The model in {path.parent} is quantised. Audit its float weights.")
    for key in ("num_hidden_layers", "n_layer"):
        if isinstance(layers := settings.get(key), int) and not 0 < layers <= MAX_LAYERS:
            raise InputError(f"{path} declares {layers:,} layers; antivenom takes 1 to {MAX_LAYERS:,}.")
    return settings
