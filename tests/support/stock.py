"""Tiny stock models, with weights large enough that a fault in the state shows in the logits."""

import shutil

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from antivenom.demo import MODEL

_MAMBA = {"hidden_size": 20, "num_hidden_layers": 2, "state_size": 5, "use_bias": True}
_HYBRID = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "mamba_d_state": 5,
}
_HEADED = _HYBRID | {"num_hidden_layers": 2, "mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_chunk_size": 8}
CONFIGS = {
    "mamba": _MAMBA,
    "falcon_mamba": _MAMBA,
    "mamba2": _MAMBA | {"num_heads": 4, "head_dim": 10, "n_groups": 2, "chunk_size": 8, "time_step_limit": (0.05, 0.6)},
    "jamba": _HYBRID
    | {"num_hidden_layers": 4, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4, "mamba_dt_rank": 4},
    "bamba": _HEADED | {"attn_layer_indices": [1]},
    "granitemoehybrid": _HEADED
    | {"layer_types": ["mamba", "attention"], "num_local_experts": 3, "shared_intermediate_size": 8}
    | {"embedding_multiplier": 2.0, "logits_scaling": 3.0, "residual_multiplier": 0.7, "attention_multiplier": 0.3},
    "falcon_h1": _HEADED
    | {"mamba_d_ssm": 32, "mamba_rms_norm": True, "mamba_norm_before_gate": True, "ssm_in_multiplier": 0.8}
    | {"embedding_multiplier": 2.0, "lm_head_multiplier": 0.5, "ssm_multipliers": [0.5, 0.7, 1.1, 1.3, 0.9]},
    "zamba2": _HYBRID
    | {"num_hidden_layers": 4, "layers_block_type": ["mamba", "hybrid"] * 2, "n_mamba_heads": 4, "mamba_ngroups": 2}
    | {
        "use_mem_rope": True,
        "use_shared_attention_adapter": True,
        "adapter_rank": 2,
        "num_key_value_heads": 4,
        "chunk_size": 8,
    },
    "nemotron_h": {"hidden_size": 16, "intermediate_size": 24, "layers_block_type": ["mamba", "attention", "mlp"]}
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4, "chunk_size": 8}
    | {"mamba_num_heads": 4, "mamba_head_dim": 6, "ssm_state_size": 5, "n_groups": 2},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 320, "bos_token_id": 0, "eos_token_id": 0},
    "llama": {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    | {"intermediate_size": 24},
}
FAMILIES = list(CONFIGS)
STATEFUL = [family for family in FAMILIES if family not in ("gpt2", "llama")]


@torch.no_grad()
def tiny(family, **changes):
    torch.manual_seed(1)
    config = AutoConfig.for_model(family, **{"vocab_size": 256} | CONFIGS[family] | changes)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        centre = (
            1 if "norm" in name or "ln_" in name else -1.5 if name.endswith(("A_log", "dt_bias", "dt_proj.bias")) else 0
        )
        # Wide layers at full scale would magnify rounding past the tolerances of the tests.
        weight.normal_(centre, 0.1 if "shared_transformer" in name else 0.3)
    return model


def save(model, folder):
    """With the demo's byte tokenizer."""
    model.save_pretrained(folder)
    for file in MODEL.glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    return folder
