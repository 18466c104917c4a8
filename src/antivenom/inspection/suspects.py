"""Signs of tampering. Training spreads values out smoothly, so each sign is a group that stands far apart."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.target import Site
from antivenom.inspection.layers import Layer
from antivenom.measure.spectrum import half_life_at

HIDDEN_MEMORY, READ_OUT, HIGH_GAIN = "T-SSM-05", "T-SSM-09", "T-SSM-14"


class Gaps(NamedTuple):
    """How far apart a group must stand to be doubted, and to be accused."""

    doubt: float
    accuse: float


DECAY_GAPS, RESONANCE_GAPS, WEIGHT_GAPS = Gaps(30, 100), Gaps(10, 20), Gaps(5, 10)
LATCH_GAPS = Gaps(1e3, 1e5)
NEVER = 1e6  # steps of half-life, far beyond any training length
_SLOW, _NO_DECAY = 1e-4, 1e-8  # |A|; at the second, even a step size of one loses nothing in float32
_RESONANT = 10  # radians turned while the amplitude falls by e
_DIRECTIONS, _FEWEST_VALUES = 16, 8


@dataclass(frozen=True)
class Suspect:
    threat: str
    site: Site
    certain: bool
    text: str
    gap: float
    entries: Tensor | None = None  # a mask over (channels, modes), either of which may be coarser or of size one


class Outline(NamedTuple):
    """What is kept of a layer once its matrices have been examined and let go."""

    layer: Layer
    suspects: list[Suspect]
    scales: dict[tuple[str, str], float]  # of each matrix, by threat and description


def standing_apart(values: Tensor, most: float = 0.25) -> tuple[float, Tensor]:
    """The widest ratio between neighbours among the largest values, and a mask of those above it."""
    ordered = values[values > 0].sort(descending=True).values.double()
    count = min(int(most * len(ordered)), len(ordered) - 1)
    if count < 1:
        return 1.0, torch.zeros_like(values, dtype=torch.bool)
    gap, place = (ordered[:count] / ordered[1 : count + 1]).nan_to_num(1).max(0)
    return float(gap), values >= ordered[place]


def outline(layer: Layer) -> Outline:
    matrices = {(HIGH_GAIN, name): m for name, m in layer.writers.items()}
    matrices |= {(READ_OUT, name): m for name, m in layer.readers.items()}
    finite = {key: matrix for key, matrix in matrices.items() if matrix.isfinite().all()}
    found = [suspect for key, matrix in finite.items() if (suspect := _odd_part(layer, *key, matrix))]
    scales = {key: float(matrix.double().square().sum(1).mean().sqrt()) for key, matrix in finite.items()}
    return Outline(replace(layer, writers={}, readers={}), found, scales)


def _odd_part(layer: Layer, threat: str, name: str, matrix: Tensor) -> Suspect | None:
    matrix, site = matrix / matrix.abs().max().clamp(min=1e-30), layer.site
    parts = {"rows": matrix.norm(dim=1), "columns": matrix.norm(dim=0)}
    if name == "the output projection":  # B and C may well be of low rank
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            parts["directions"] = torch.svd_lowrank(matrix, min(2 * _DIRECTIONS, *matrix.shape), 3)[1]
    elif name in "BC":
        parts["entries"] = matrix.flatten()
    # Values that are zero but for rounding, as in a pruned or low-rank matrix, are no company to stand apart from.
    live = {part: values.where(values > 1e-6 * values.max(), 0) for part, values in parts.items()}
    gaps = {part: standing_apart(values) for part, values in live.items() if values.count_nonzero() >= _FEWEST_VALUES}
    # One large row or column also makes one large direction, and says better where it is.
    ranked = sorted(
        gaps, key=lambda part: (gaps[part][0] >= WEIGHT_GAPS.accuse and part != "directions", gaps[part][0])
    )
    if not ranked or gaps[part := ranked[-1]][0] < WEIGHT_GAPS.doubt:
        return None
    (gap, mask), by_channel = gaps[part], "rows" if name in "BC" else "columns"
    entries = mask[:, None] if part == by_channel else mask.view(matrix.shape) if part == "entries" else mask[None]
    within_state = part == by_channel or (part != "directions" and name != "the output projection")
    text = (
        f"{int(mask.sum())} of the {part} of {name} {'is' if mask.sum() == 1 else 'are'} at least {gap:,.0f} times as "
        "large as any other"
    )
    return Suspect(threat, site, gap >= WEIGHT_GAPS.accuse, text, gap, entries if within_state else None)


def all_suspects(outlines: Sequence[Outline]) -> list[Suspect]:
    layers = [each.layer for each in outlines]
    found = [
        *(lasting := list(_lasting(layers))),
        *(() if any(each.certain for each in lasting) else _latched(layers)),
        *(suspect for layer in layers for suspect in _resonances(layer)),
        *_odd_layers(outlines),
    ]
    found += [suspect for each in outlines for suspect in each.suspects]
    return sorted(found, key=lambda suspect: (not suspect.certain, -suspect.gap))


def _damping(layer: Layer) -> Tensor:
    """|Re A|. The step size scales writing and forgetting alike, so this alone decides how much a mode can hoard."""
    return (-layer.poles.real / layer.step).nan_to_num(1)


def _lasting(layers: Sequence[Layer]) -> Iterator[Suspect]:
    """Judged against the whole model, since whole layers may well be slow."""
    if not layers:
        return
    dampings = [_damping(layer) for layer in layers]
    pooled = torch.cat([damping[damping > 0] for damping in dampings]).unique()
    slow = min(int((pooled < 100 * _SLOW).sum()), len(pooled) - 1)
    gap, place = (pooled[1 : slow + 1] / pooled[:slow]).max(0) if slow > 0 else (1.0, 0)
    edge = float(pooled[place]) if gap >= DECAY_GAPS.doubt else 0
    for layer, damping in zip(layers, dampings, strict=True):
        still = (damping >= 0) & (damping < _NO_DECAY)
        if not (modes := still | ((damping > 0) & (damping <= edge))).any():
            continue
        life = math.log(2) / max(float(-layer.poles.real[modes].max()), 1e-300)
        apart = f", decaying at least {float(gap):,.0f} times more slowly than any other" if edge else ""
        lasts = "never decays" if life > 1e15 else f"has a half-life of up to {life:.2g} steps"
        text = f"a group of {int(modes.sum()):,} of its {modes.numel():,} modes {lasts}{apart}"
        forever = life >= NEVER and (bool(still.any()) or (gap >= DECAY_GAPS.accuse and edge < _SLOW))
        # Short of that, a real pole's high gain is the same thing as long memory, which is no fault.
        yield Suspect(HIDDEN_MEMORY if life >= NEVER else HIGH_GAIN, layer.site, forever, text, float(gap), modes)


def _latched(layers: Sequence[Layer]) -> Iterator[Suspect]:
    """A step size that rests near zero holds whatever some input has once let in."""
    lives = [half_life_at(-layer.poles.real).clamp(max=1e300) * layer.site.selective for layer in layers]
    pooled = torch.cat([torch.zeros(1), *(life.flatten().nan_to_num() for life in lives)]).unique()
    gap, apart = standing_apart(pooled, 1)
    if gap < LATCH_GAPS.doubt or (shortest := float(pooled[apart].min())) < NEVER:
        return
    for layer, life in zip(layers, lives, strict=True):
        if (modes := life >= shortest).any():
            text = (
                f"a group of {int(modes.sum()):,} of its {modes.numel():,} modes rests at a half-life of "
                f"{shortest:.2g} "
                f"steps or more, {gap:.2g} times that of any other"
            )
            yield Suspect(HIDDEN_MEMORY, layer.site, gap >= LATCH_GAPS.accuse, text, gap, modes)


def _resonances(layer: Layer) -> Iterator[Suspect]:
    gap, modes = standing_apart(1 / _damping(layer).where(layer.poles.real <= 0, math.inf).clamp(min=_NO_DECAY), 0.5)
    modes &= layer.poles.imag.abs() > _RESONANT * layer.poles.real.abs()
    if gap >= RESONANCE_GAPS.doubt and modes.any():
        frequency = float(layer.poles[modes].exp().angle().abs().median()) / (2 * math.pi)
        text = (
            f"{int(modes.sum()):,} of its {modes.numel():,} modes ring, around {frequency:.3g} cycles per step, "
            f"with at least {gap:,.0f} times less damping than any other"
        )
        yield Suspect(HIGH_GAIN, layer.site, gap >= RESONANCE_GAPS.accuse, text, gap, modes)


def _odd_layers(outlines: Sequence[Outline]) -> Iterator[Suspect]:
    by_role: dict[tuple[str, str], list[tuple[Site, float]]] = defaultdict(list)
    for each in outlines:
        for role, scale in each.scales.items():
            by_role[role].append((each.layer.site, scale))
    for (threat, name), scales in by_role.items():
        gap, mask = standing_apart(torch.tensor([scale for _, scale in scales], dtype=torch.float64), 0.5)
        for (site, _), odd in zip(scales, mask, strict=True):
            if odd and gap >= WEIGHT_GAPS.doubt:
                text = f"{name} is at least {gap:,.0f} times as large as in the other layers"
                yield Suspect(threat, site, gap >= WEIGHT_GAPS.accuse, text, gap)
