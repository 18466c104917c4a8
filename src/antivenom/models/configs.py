"""A model's config.json, in the `transformers` layout or that of state-spaces/mamba."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from antivenom.core.errors import InputError, first_line
from antivenom.models.settings import MAX_LAYERS

MAX_CLASSES = 2**20
_COUNTS_LAYERS = re.compile(r"depths?|(num|n)_(\w+_)?(layers?|blocks|stages|block_repeats)")
FAMILIES = {
    "mamba": "MambaForCausalLM",
    "mamba2": "Mamba2ForCausalLM",
    "falcon_mamba": "FalconMambaForCausalLM",
    "jamba": "JambaForCausalLM",
    "bamba": "BambaForCausalLM",
    "zamba2": "Zamba2ForCausalLM",
    "nemotron_h": "NemotronHForCausalLM",
    "falcon_h1": "FalconH1ForCausalLM",
    "granitemoehybrid": "GraniteMoeHybridForCausalLM",
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
}

# Native settings that add or change layers, each with the only value that we run.
_NATIVE_FIXED = {
    "d_intermediate": 0,
    "attn_layer_idx": [],
    "rms_norm": True,
    "d_ssm": None,
    "ngroups": 1,  # some releases of transformers would normalise several groups as one
    "rmsnorm": True,
    "norm_before_gate": False,
    "D_has_hdim": False,
}


def read_config(folder: Path, settings: dict[str, Any]) -> tuple[Any, Any]:
    """The stock model class, and its configuration."""
    path = folder / "config.json"
    native = "model_type" not in settings and "d_model" in settings
    try:
        _refuse_vast_counts(settings, path)
        settings = _from_native(settings, path) if native else settings
        family = settings.get("model_type")
        known = MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES if classifies_images(settings) else FAMILIES
        if not isinstance(family, str) or family not in known or family == "timm_wrapper":
            raise InputError(
                f"Unknown architecture: model_type in {path} is {family!r}. Supported: {', '.join(FAMILIES)}, "
                "and image classifiers."
            )
        custom = [name for name in settings.get("architectures") or () if not hasattr(transformers, name)]
        if custom and "auto_map" in settings:
            raise InputError(f"{path} names {custom[0]}, which is custom code. antivenom runs stock models only.")
        names = known[family]
        model_class = getattr(transformers, names if isinstance(names, str) else _declared(names, settings))
        config_class = model_class.config_class
        return model_class, config_class.from_dict(settings) if native else config_class.from_pretrained(folder)
    except InputError:
        raise
    except Exception as error:  # validation raises the hub library's own errors, among others
        raise InputError(f"{path} has an invalid setting: {first_line(error)}") from error


def _refuse_vast_counts(settings: dict[str, Any], path: Path) -> None:
    """Transformers loops over these, even when it allocates no weights."""
    for key, value in settings.items():
        if isinstance(value, dict):
            _refuse_vast_counts(value, path)
        elif most := MAX_CLASSES if key == "num_labels" else MAX_LAYERS if _COUNTS_LAYERS.fullmatch(key) else None:
            total = sum(count for count in (value if isinstance(value, list) else [value]) if isinstance(count, int))
            if total > most:
                raise InputError(f"{path} sets {key} to {total:,}; antivenom takes up to {most:,}.")


def classifies_images(settings: dict[str, Any]) -> bool:
    return "ForImageClassification" in str(settings.get("architectures"))


def _declared(names: Sequence[str], settings: dict[str, Any]) -> str:
    return next((name for name in names if name in settings["architectures"]), names[0])


def _from_native(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    """The same model in transformers' terms. The defaults are those of state-spaces/mamba."""
    given = settings | (settings.get("ssm_cfg") or {})
    layer, width, expand = given.get("layer", "Mamba1"), given["d_model"], given.get("expand", 2)
    if given.get("d_ssm") == expand * width:  # the default, spelt out
        del given["d_ssm"]
    unsupported = [key for key, value in _NATIVE_FIXED.items() if given.get(key, value) != value]
    for key in unsupported if layer in ("Mamba1", "Mamba2") else ["layer"]:
        raise InputError(f"{path} sets {key} to {given[key]!r}, which antivenom does not support.")
    multiple = given.get("pad_vocab_size_multiple", 8)
    common = {
        "hidden_size": width,
        "num_hidden_layers": given.get("n_layer", 64),
        "vocab_size": math.ceil(given.get("vocab_size", 50277) / multiple) * multiple,
        "tie_word_embeddings": given.get("tie_embeddings", True),
        "expand": expand,
        "conv_kernel": given.get("d_conv", 4),
        "use_conv_bias": given.get("conv_bias", True),
        "use_bias": given.get("bias", False),
    }
    if layer == "Mamba1":
        rank = given.get("dt_rank", "auto")
        return common | {"model_type": "mamba", "state_size": given.get("d_state", 16), "time_step_rank": rank}
    head_width = given.get("headdim", 64)
    return common | {
        "model_type": "mamba2",
        "state_size": given.get("d_state", 128),
        "head_dim": head_width,
        "num_heads": expand * width // head_width,
        "n_groups": 1,
        "time_step_limit": tuple(map(float, given.get("dt_limit", (0, math.inf)))),
    }
