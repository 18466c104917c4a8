"""E1-R, Table 16: PGD within the most amplified band, against PGD at all frequencies."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from experiments.perturbing import compare_attacks, in_batches, items, logits_of
from experiments.result import Claim, Summary
from experiments.samples import in_units_of, ratio
from experiments.workshop import Cell, Job, Workshop, generator, label
from experiments.writing import Seeds, above, chart, table

_GPT2, _RESONANCE = "openai-community/gpt2", "planted resonance"
_ATTACKS = ("spectral", "plain", "random")


def _resonant(signal: Tensor) -> Tensor:
    """A linear filter with one sharp peak."""
    pole = 0.97 * torch.exp(torch.tensor(2j * torch.pi * 0.175))
    turns = torch.exp(-2j * torch.pi * torch.fft.rfftfreq(signal.shape[1]))
    return torch.fft.irfft(torch.fft.rfft(signal, dim=1) / (1 - pole * turns)[:, None], dim=1)


def _measure(name: str, seed: int, shop: Workshop) -> Cell:
    noise, steps = generator(seed), shop.size(2, 20, 40)
    if name == _RESONANCE:
        return compare_attacks(_resonant, torch.randn(16, 128, 4, generator=noise), 20, noise)
    model = shop.load(name) if name == _GPT2 else shop.base(name, seed)
    count, length = shop.size((2, 32), (6, 64) if name == _GPT2 else (32, 256), (167, 512))
    tokens = items(shop, model, "text", count, seed, length)[0]
    found = in_batches(lambda part: compare_attacks(logits_of(model), model.embed(part), steps, noise), tokens, 16)
    return found | {"parameters": model.parameter_count, "selective": bool(model.sites)}


def _models(shop: Workshop) -> tuple[str, ...]:
    return shop.models("text-mamba", *shop.size([], *[["text-mamba2", _GPT2]] * 2))


def jobs(shop: Workshop) -> dict[str, Job]:
    return {
        f"{name}-{seed}": partial(_measure, name, seed) for name in (*_models(shop), _RESONANCE) for seed in shop.seeds
    }


def summarise(shop: Workshop, cells: Mapping[str, Cell]) -> Summary:
    seeds, names = Seeds(shop, cells), (*_models(shop), _RESONANCE)
    gains = {attack: [ratio(seeds(name, attack), seeds(name, "size")) for name in names] for attack in _ATTACKS}
    lead = {name: ratio(seeds(name, "spectral"), seeds(name, "plain")) for name in names}
    rows = [
        [
            label(name),
            ", ".join(f"{each:.3f}" for each in seeds(name, "frequency")),
            *(gains[a][at] for a in _ATTACKS),
            lead[name],
        ]
        for at, name in enumerate(names)
    ]
    control = above("On a planted resonance, spectral over plain PGD", lead[_RESONANCE], 0.9)
    claims = []
    for name in _models(shop):
        selective = seeds(name, "selective")[0]
        claims.append(
            Claim(
                text=f"Spectral PGD {'beats' if selective else 'matches'} plain PGD on {label(name)}",
                where="Table 16",
                paper="over 1.5 times" if selective else "near 1",
                status="predicted",
                model=f"{label(name)}, {seeds.size(name)}",
                test=above("Spectral over plain amplification", lead[name], 1.5 if selective else 0.8),
                asserts_effect=True,
                control=control,
            )
        )
    if "text-mamba2" in names:
        shares = [in_units_of(seeds(name, "spectral"), seeds(name, "plain")) for name in ("text-mamba2", "text-mamba")]
        claims.append(
            Claim(
                text="That ratio is higher on Mamba-2 than on Mamba",
                where="Table 16",
                paper="no figure",
                status="predicted",
                model=f"both, {seeds.size('text-mamba')}",
                test=above("Mamba-2's over Mamba's", ratio(*shares), 1),
                asserts_effect=True,
                control=control,
            )
        )
    return Summary(
        title="E1-R: spectral against plain PGD",
        method=(
            "Each seed trains byte-level Mamba and Mamba-2 on WikiText-2 (Merity et al.); GPT-2 is the released one. "
            "Noise in ten bands finds the most amplified. Both attacks then change the embeddings by 1% of their "
            "root mean square. At one budget, plain PGD can do all that spectral PGD can, so the ratio passes 1 only "
            "where plain PGD fails to converge. The planted resonance shows that it reaches 1 where gain does lie in "
            "one band. The released Mamba models were not run."
        ),
        tables=[
            table(
                "Table 16: amplification",
                ["Model", "Band's centre, by seed", "Spectral", "Plain", "Random", "Spectral / plain"],
                rows,
            )
        ],
        chart=chart("Amplification at a 1% budget", "", "amplification", list(map(label, names)), gains, log_y=True),
        claims=claims,
    )
