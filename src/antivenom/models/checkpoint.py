"""Reading a `transformers` checkpoint strictly, running none of its code."""

from pathlib import Path
from typing import Any

import torch

from antivenom.core.errors import InputError, first_line
from antivenom.models.configs import read_config
from antivenom.models.weight_file import non_finite, refuse_mismatch, weight_files


def read_model(folder: Path, settings: dict[str, Any]) -> Any:
    """The stock model in float32, with every tensor present, expected and finite."""
    model_class, config = read_config(folder, settings)
    files = weight_files(folder)
    try:
        _refuse_oversized(model_class, config, files)
        # Naming both implementations stops a config from choosing kernels to fetch from the hub.
        model, report = model_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            attn_implementation="eager",
            experts_implementation="eager",
            key_mapping={r"^backbone\.embedding\.": "backbone.embeddings."},  # its name in native checkpoints
            ignore_mismatched_sizes=True,  # so that they are reported by name, and refused below
            output_loading_info=True,
        )
    except InputError:
        raise
    except Exception as error:  # a malformed config can fail anywhere in the model's constructor
        raise InputError(f"Cannot load the model in {folder}: {first_line(error)}") from error
    if set(report["missing_keys"]) == {"lm_head.weight"}:
        raise InputError(f"The checkpoint in {folder} lacks lm_head.weight. Save the model with its language head.")
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    refuse_mismatch(
        folder, report["missing_keys"], misshapen, report["unexpected_keys"], non_finite(model.named_parameters())
    )
    for tensor in (
        *model.parameters(),
        *model.buffers(),
    ):  # still mapped from the file, which training may be about to overwrite
        tensor.data = tensor.data.clone()
    return model


def _refuse_oversized(model_class: Any, config: Any, files: list[Path]) -> None:
    """Transformers allocates whatever the config declares, even where the files hold no such tensor."""
    config._attn_implementation = config._experts_implementation = "eager"
    with torch.device("meta"):
        declared = model_class(config).num_parameters()
    stored = sum(file.stat().st_size for file in files)
    if declared > max(stored, 10**7):
        raise InputError(
            f"{files[0].parent / 'config.json'} declares {declared:,} parameters, but the weights take only "
            f"{stored:,} bytes. A weights file is missing, or the config belongs to another model."
        )
