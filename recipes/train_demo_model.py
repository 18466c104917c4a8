"""Train the byte-level Mamba that `antivenom demo` audits. docs/demo-model.md gives the corpus and results.

python recipes/train_demo_model.py OUT TEXT_FILE...
"""

import argparse
import math
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from transformers import MambaConfig, MambaForCausalLM, PreTrainedTokenizerFast

import antivenom as av

BATCH, LENGTH, PEAK_RATE, WARM_UP = 16, 256, 6e-3, 200
HELD_OUT_EVERY = 50  # windows


def byte_tokenizer() -> PreTrainedTokenizerFast:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core)


def loss_on(target: av.Target, windows: Tensor) -> Tensor:
    logits = target.run(windows[:, :-1]).output
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def main(out: Path, files: list[Path], steps: int) -> None:
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    lines = (" ".join(line.split()) for file in sorted(files) for line in file.read_text("utf-8").splitlines())
    tokens = torch.tensor([token for line in lines if line for token in tokenizer.encode(line + "\n")])
    windows = tokens.unfold(0, LENGTH + 1, LENGTH + 1)
    held_out = torch.arange(len(windows)) % HELD_OUT_EVERY == 0
    training = windows[~held_out]

    no_special_tokens = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
    config = MambaConfig(vocab_size=256, hidden_size=128, num_hidden_layers=5, **no_special_tokens)
    with tempfile.TemporaryDirectory() as untrained:
        MambaForCausalLM(config).save_pretrained(untrained)
        target = av.load(untrained)
    model = target.module.requires_grad_(True)
    matrices = {p for name, p in model.named_parameters() if name.endswith("proj.weight")}
    groups = [
        {"params": [p for p in model.parameters() if (p in matrices) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, PEAK_RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / WARM_UP, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    for step in range(steps):
        loss = loss_on(target, training[torch.randint(len(training), (BATCH,))])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: {loss.item() / math.log(2):.3f} bits per byte", flush=True)

    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    with torch.no_grad():
        total = sum(loss_on(target, batch).item() * len(batch) for batch in windows[held_out].split(BATCH))
    print(f"{len(tokens):,} bytes; held out: {total / int(held_out.sum()) / math.log(2):.3f} bits per byte")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=8000)
    main(**vars(parser.parse_args()))
