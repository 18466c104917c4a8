"""Models of well-known shapes, with random weights.

python benchmarks/shapes.py FOLDER [--tokenizer FOLDER_OR_HUB_ID] saves the Mamba-130M shape, for timing an audit.
"""

import argparse

import torch
from transformers import AutoTokenizer, Mamba2Config, Mamba2ForCausalLM, MambaConfig, MambaForCausalLM

from antivenom.models.vim import Vim
from antivenom.models.vmamba import Variant, VMamba

_GATELESS = Variant(state=1, expand=1, mlp_expand=4, gated=False, conv_bias=False, convolutional=True)
VISION_SHAPES = {
    "Vim-T": Vim,
    "Vanilla VMamba-T": lambda: VMamba(Variant(), [2, 2, 9, 2]),
    "VMamba-T s1l8": lambda: VMamba(_GATELESS, [2, 2, 8, 2]),
}


def mamba_130m() -> MambaForCausalLM:
    torch.manual_seed(0)
    config = MambaConfig(vocab_size=50280, hidden_size=768, num_hidden_layers=24)
    return MambaForCausalLM(config).eval().requires_grad_(False)


def mamba2_130m() -> Mamba2ForCausalLM:
    torch.manual_seed(0)
    config = Mamba2Config(
        vocab_size=50288, hidden_size=768, num_hidden_layers=24, num_heads=24, n_groups=1, tie_word_embeddings=True
    )
    return Mamba2ForCausalLM(config).eval().requires_grad_(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    arguments = parser.parse_args()
    mamba_130m().save_pretrained(arguments.folder)
    AutoTokenizer.from_pretrained(arguments.tokenizer).save_pretrained(arguments.folder)
