"""Tiny stock models, with weights large enough that a fault in the state shows in the logits."""

import shutil

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from antivenom.demo import MODEL

_MAMBA = {"hidden_size": 20, "num_hidden_layers": 2, "state_size": 5, "use_bias": True}
CONFIGS = {
    "mamba": _MAMBA,
    "falcon_mamba": _MAMBA,
    "mamba2": _MAMBA | {"num_heads": 4, "head_dim": 10, "n_groups": 2, "chunk_size": 8, "time_step_limit": (0.05, 0.6)},
    "jamba": {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 4,
        "mamba_d_state": 5,
    },
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 320, "bos_token_id": 0, "eos_token_id": 0},
}
FAMILIES = list(CONFIGS)
STATEFUL = [family for family in FAMILIES if family != "gpt2"]


@torch.no_grad()
def tiny(family, **changes):
    torch.manual_seed(1)
    config = AutoConfig.for_model(family, **{"vocab_size": 256} | CONFIGS[family] | changes)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        centre = (
            1 if "norm" in name or "ln_" in name else -1.5 if name.endswith(("A_log", "dt_bias", "dt_proj.bias")) else 0
        )
        weight.normal_(centre, 0.3)
    return model


def save(model, folder):
    """With the demo's byte tokenizer."""
    model.save_pretrained(folder)
    for file in MODEL.glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    return folder
