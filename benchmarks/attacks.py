"""Our projected gradient search beside Foolbox's and ART's, which run on the stock `transformers` model.

python benchmarks/attacks.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import foolbox
import numpy as np
import torch
import transformers
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from shapes import mamba_130m
from torch import Tensor, nn

import antivenom as av
from antivenom.attacks.constraints import Ball
from antivenom.auditing.attack import maximise_damage
from antivenom.core.tasks import Task
from antivenom.demo import MODEL, write_prose

LENGTH, STEPS = 64, 10  # as in a quick audit
BOUNDS = -1e3, 1e3
Search = Callable[[], Tensor]


class LastToken(nn.Module):
    """The stock model in its fastest set-up, as a classifier of the next token."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = transformers.MambaForCausalLM.from_pretrained(folder, use_mambapy=True).requires_grad_(False)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.model.lm_head(self.model.backbone(inputs_embeds=embeddings, use_cache=False)[0][:, -1])


def compare(label: str, folder: Path, tokens: Tensor, norm: str, share: float, steps: int) -> None:
    target, stock = av.load(folder), LastToken(folder).eval()
    clean = target.embed(tokens)

    def logits(embeddings: Tensor) -> Tensor:
        return target.run(embeddings=embeddings, positions=slice(-1, None)).output[:, 0]

    labels, radius = logits(clean).argmax(1), share * float(clean.square().mean().sqrt())
    task, ball = (
        Task("next token", "passages", tokens, labels[:, None]),
        Ball(clean, torch.full((len(clean),), radius), norm),
    )
    epsilon = radius if norm == "max" else radius * clean[0].numel() ** 0.5
    stride = 2.5 / steps  # of the radius, as Madry et al. advise; the peers' own defaults are far weaker at few steps

    def ours() -> Tensor:
        return (
            clean
            + maximise_damage(lambda delta: task.damage(logits(clean + delta)), ball, steps, torch.Generator()).delta
        )

    def with_foolbox() -> Tensor:
        attack = (foolbox.attacks.LinfPGD if norm == "max" else foolbox.attacks.L2PGD)(rel_stepsize=stride, steps=steps)
        return attack(foolbox.PyTorchModel(stock, BOUNDS), clean, labels, epsilons=epsilon)[1]

    def with_art() -> Tensor:
        model = PyTorchClassifier(
            stock, nn.CrossEntropyLoss(), clean.shape[1:], len(target.space.table), device_type="cpu"
        )
        options = {"eps": epsilon, "eps_step": stride * epsilon, "max_iter": steps, "batch_size": len(clean)}
        attack = ProjectedGradientDescent(model, np.inf if norm == "max" else 2, verbose=False, **options)
        return torch.from_numpy(attack.generate(clean.numpy(), labels.numpy()))

    ours()  # compiles the kernels
    results = []
    for search in (ours, with_foolbox, with_art):
        start, found = time.perf_counter(), search()
        seconds = time.perf_counter() - start
        assert ball.size(found - clean).max() <= 1.01 * radius
        results.append((seconds, float((logits(found).argmax(1) != labels).double().mean())))
    changed = " | ".join(f"{share:.0%}" for _, share in results)
    slower = " | ".join(f"{seconds / results[0][0]:.1f}×" for seconds, _ in results[1:])
    print(f"| {label}, {norm} {share:.1%}, {steps} steps | {changed} | {results[0][0]:.1f} s | {slower} |", flush=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(
        "| Case | Changed: antivenom | Foolbox | ART | Our time | Speed-up over Foolbox | Over ART "
        "|\n|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        prose = torch.tensor(
            av.load(MODEL).space.tokenizer.encode(write_prose(Path(scratch) / "prose").read_text("utf-8"))
        )
        passages = prose.unfold(0, LENGTH, 500)[:32]
        for norm in ("rms", "max"):
            compare("Demo model, 32 passages", MODEL, passages, norm, 0.01, STEPS)
        mamba_130m().save_pretrained(scratch)
        compare("Mamba-130M shape, 4 passages", Path(scratch), torch.randint(50_000, (4, LENGTH)), "rms", 0.01, STEPS)
