"""Poles, memory, gain and conditioning of one layer."""

import math

import torch

from antivenom.core.inspection import HALF_LIFE_DECADES, InspectedSite
from antivenom.inspection.layers import Layer
from antivenom.measure.spectrum import exact_system, half_life_at

_POLES_KEPT = 48


def site_figures(layer: Layer) -> InspectedSite:
    site, rates = layer.site, -layer.poles.real
    lives, order = half_life_at(rates).flatten().sort(descending=True)
    gain, frequency = math.nan, math.nan
    if layer.system is None:  # B and C depend on the input, so this is for each unit of their product
        gains = (layer.step / -(-rates).expm1()).where(~(rates <= 0), math.inf)
        gain, frequency = float(gains.sum(1).max()), 0.0
    elif all(part.isfinite().all() for part in vars(layer.system).values()):
        gains, frequencies = exact_system(layer.system).peak()
        gain, frequency = float(gains.max()), float(frequencies[gains.argmax()])
    kept = torch.cat(
        [torch.arange(min(len(lives), 8)), torch.linspace(0, len(lives) - 1, _POLES_KEPT - 8).long()]
    ).unique()
    turns = (1j * layer.poles.imag).exp().angle().abs().flatten()[order] / (2 * math.pi)
    decades = lives.log10().nan_to_num(math.inf).clamp(HALF_LIFE_DECADES[0], HALF_LIFE_DECADES[-1]).floor()
    return InspectedSite(
        **{name: getattr(site, name) for name in ("name", "path", "direction", "channels", "state_size")},
        family=layer.family,
        stable=bool((rates >= 0).all()),
        largest_pole=float((-rates).max().exp()),
        half_life_median=float(lives[len(lives) // 2]),
        half_life_p95=float(lives[len(lives) // 20]),
        half_life_max=float(lives[0]),
        half_life_counts=[int((decades == decade).sum()) for decade in HALF_LIFE_DECADES],
        peak_gain=gain,
        peak_frequency=frequency,
        stiffness=float(rates.abs().max() / rates.abs().min()),
        eigenvector_condition=layer.condition,
        poles=list(zip(lives[kept].tolist(), turns[kept].tolist(), strict=True)),
    )
