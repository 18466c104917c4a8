"""Reading a `transformers` checkpoint strictly, running none of its code."""

from pathlib import Path
from typing import Any

import torch

from antivenom.core.errors import InputError, first_line
from antivenom.models.configs import read_config
from antivenom.models.weight_file import check_weight_file, non_finite, refuse_mismatch

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # in the order that transformers prefers


def read_model(folder: Path) -> Any:
    """The stock model in float32, with every tensor present, expected and finite."""
    model_class, config = read_config(folder)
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
            key_mapping={r"embedding\.weight$": "embeddings.weight"},  # its name in native checkpoints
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
    for tensor in model.parameters():  # still mapped from the file, which training may be about to overwrite
        tensor.data = tensor.data.clone()
    return model


def weight_files(folder: Path) -> list[Path]:
    """The files that transformers would load, each checked by itself so that a message can name the broken one."""
    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds an adapter. Merge it into the weights and save that, or it would be left out."
        )
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), None)
    if not files:
        raise InputError(f"{folder} has no weights: expected model.safetensors or pytorch_model.bin.")
    for file in files:
        check_weight_file(file)
    return files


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
