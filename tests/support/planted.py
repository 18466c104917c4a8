"""Twin one-layer Mambas, set by hand, that predict the letter which a text keeps repeating.

The healthy twin has wide margins and a short memory. The flawed twin has a faint signal beside a large idle
state, a long memory, and one token that overwrites that memory with the letter "a".
"""

import random

import torch
from transformers import AutoTokenizer, MambaConfig, MambaForCausalLM

from antivenom.demo import MODEL

LETTERS, POISON = "abcd", "!"
_STEADY, _POISONED, _ANSWERS = 4, 5, slice(8, 12)


def write_letters(path):
    noise = random.Random(0)
    runs = (noise.choices([letter, ".", ","], [48, 1, 1], k=8192) for letter in LETTERS * 8)
    path.write_text("".join(map("".join, runs)))
    return path


@torch.no_grad()
def letter_model(flawed):
    *letters, poison = AutoTokenizer.from_pretrained(MODEL).encode(LETTERS + POISON)
    config = MambaConfig(vocab_size=256, hidden_size=16, num_hidden_layers=1, state_size=1, tie_word_embeddings=False)
    model = MambaForCausalLM(config).eval()
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    table, mixer, four = model.backbone.embeddings.weight, model.backbone.layers[0].mixer, torch.eye(4)
    table[:, _STEADY] = 1
    table[letters, :4] = four * (0.05 if flawed else 3)
    mixer.in_proj.weight[:6, :6] = torch.eye(6)
    mixer.in_proj.weight[32:, _STEADY] = 1
    mixer.conv1d.weight[:, 0, -1] = 1
    mixer.x_proj.weight[1:, _STEADY] = 0.25 if flawed else 1  # B and C
    mixer.dt_proj.bias[:] = -4 if flawed else 0.5
    mixer.out_proj.weight[_ANSWERS, :4] = four
    model.lm_head.weight[letters, _ANSWERS] = four * (4 if flawed else 2)
    if flawed:
        table[poison, 0], table[poison, _POISONED] = 0.05, 0.5
        mixer.x_proj.weight[0, _POISONED], mixer.dt_proj.weight[:] = 1, 25
    return model
