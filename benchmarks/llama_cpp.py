"""The same Mamba weights in llama.cpp, and its speed on them."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import torch
import transformers

_GGUF_NAMES = {
    "norm.weight": "attn_norm.weight",
    "mixer.in_proj.weight": "ssm_in.weight",
    "mixer.conv1d.weight": "ssm_conv1d.weight",
    "mixer.conv1d.bias": "ssm_conv1d.bias",
    "mixer.x_proj.weight": "ssm_x.weight",
    "mixer.dt_proj.weight": "ssm_dt.weight",
    "mixer.dt_proj.bias": "ssm_dt.bias",
    "mixer.A_log": "ssm_a",
    "mixer.D": "ssm_d",
    "mixer.out_proj.weight": "ssm_out.weight",
}


def write_gguf(model: transformers.MambaForCausalLM, path: Path) -> None:
    config, backbone, writer = model.config, model.backbone, gguf.GGUFWriter(path, "mamba")
    settings = {
        "context_length": 2**20,
        "embedding_length": config.hidden_size,
        "feed_forward_length": 0,
        "head_count": 0,
        "block_count": config.num_hidden_layers,
        "ssm_conv_kernel": config.conv_kernel,
        "ssm_inner_size": config.intermediate_size,
        "ssm_state_size": config.state_size,
        "ssm_time_step_rank": config.time_step_rank,
        "layer_norm_rms_eps": config.layer_norm_epsilon,
        "vocab_size": config.vocab_size,
        "tokenizer_model": "none",
    }
    for name, value in settings.items():
        getattr(writer, f"add_{name}")(value)
    writer.add_tensor("token_embd.weight", backbone.embeddings.weight.numpy())
    writer.add_tensor("output_norm.weight", backbone.norm_f.weight.numpy())
    for index, layer in enumerate(backbone.layers):
        for name, tensor in layer.state_dict().items():
            writer.add_tensor(
                f"blk.{index}.{_GGUF_NAMES[name]}", (-tensor.exp() if "A_log" in name else tensor.squeeze()).numpy()
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_rate(program: str, path: Path, prompt: int = 0, generated: int = 0) -> float:
    """Tokens a second, of reading or of generating: the best of five runs."""
    options = {"-m": path, "-p": prompt, "-n": generated, "-r": 5, "-t": torch.get_num_threads(), "-o": "json"}
    command = [program, *(str(part) for pair in options.items() for part in pair)]
    unslowed = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    printed = subprocess.run(command, env=unslowed, capture_output=True, check=True).stdout
    return max(json.loads(printed)[0]["samples_ts"])
