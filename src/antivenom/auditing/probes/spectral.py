"""T-SSM-01: find the frequencies that the model amplifies most, then attack within them."""

import math

import torch
from torch import Tensor

from antivenom.attacks.constraints import Ball, Band, root_mean_square
from antivenom.attacks.continuous import QUERIES_PER_STEP, score_and_gradient
from antivenom.auditing.attack import SHARES
from antivenom.auditing.conclusion import conclude
from antivenom.auditing.noise_attack import Allowance, noise_attack
from antivenom.auditing.observation import observe
from antivenom.auditing.plots import with_intervals
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.auditing.token_attack import EDITS, token_attack
from antivenom.core.results import Finding, Plot
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import Tier
from antivenom.measure.amplification import input_amplification, largest_gain, relative_change, row_norms
from antivenom.measure.statistics import mean_interval, ratio_interval

_SWEEP_SHARE_OF_TIME = 0.15
_POWER_ITERATIONS = 6


def _run(probe: Probe, setting: Setting) -> Finding:
    space, bands = setting.target.space, _bands(setting)
    gains, from_gradients, largest, sizes = _sweep(setting, bands)
    queries = len(bands) + 2 + QUERIES_PER_STEP * setting.effort.steps
    peak = int(gains.mean(0).argmax())
    band, centres = bands[peak], [(band.low + band.high) / 2 for band in bands]
    where = f"{band.low:.3g} to {band.high:.3g} {space.frequency_unit}"
    remedy = (
        "Accept only text or token ids from callers, never embeddings or soft prompts. If you must accept "
        "them, train with adversarial noise on the embeddings."
        if isinstance(space, TokenSpace)
        else "Train with adversarial noise of this size, then audit again."
    )
    attacks = [
        noise_attack(
            setting,
            name="spectral PGD",
            action="a crafted {size} change to the {access}, confined to the most amplified frequencies,",
            remedy=remedy,
            allowance=Allowance(band=band),
            measures=_amplification,
        ),
        noise_attack(
            setting,
            "plain PGD",
            "a crafted {size} change to the {access}, at all frequencies,",
            remedy,
            Allowance(),
            measures=_amplification,
        ),
        noise_attack(
            setting,
            "spectral search by queries",
            f"a {{size}} change to the {{access}} in the most amplified band, found in {queries} queries,",
            remedy,
            Allowance(SHARES[-1:], band=band),
            by_queries=True,
        ),
        *token_attack(
            setting,
            name="periodic tokens",
            action="replacing {size} spaced at the most amplified frequency",
            remedy="Reject or normalise rare tokens in untrusted text, and fine-tune on such substitutions.",
            positions=lambda span: _crests(span, centres[peak]),
        ),
    ]
    seen = observe(setting, attacks, _SWEEP_SHARE_OF_TIME)
    # A very short sequence may have no frequency in the band, so that nothing changes.
    spectral, plain = (o.attacked.measures["amplification"].nan_to_num() for o in seen.outcomes if o.size == SHARES[0])
    # Near a tie the logits are nearly zero, and that one item's ratio would swamp a plain mean.
    spectral, plain = spectral * sizes, plain * sizes
    by_band = [mean_interval(column) for column in gains.T]
    metrics = {
        "peak_band_gain": by_band[peak],
        "peak_band_gain_from_gradients": mean_interval(from_gradients[:, peak]),
        "jacobian_gain": mean_interval(largest),
        "spectral_amplification": ratio_interval(spectral, sizes),
        "plain_amplification": ratio_interval(plain, sizes),
        "spectral_over_plain": ratio_interval(spectral, plain),
    }
    ratio = metrics["spectral_over_plain"]
    note = (
        f"By {len(bands) + 1} queries an item, gain was highest at {where}, "
        f"{by_band[peak].value / gains.mean():.2f} times the mean over bands. "
        f"At {SHARES[0]:.0%}, an attack confined to that band moved the output "
        f"{ratio.value:.2f} times as far as plain PGD did (95% interval {ratio.low:.2f} to {ratio.high:.2f})."
    )
    plot = Plot(
        title="Gain by frequency (attacked band shaded)",
        x_label=space.frequency_unit,
        y_label="relative gain",
        series=[
            with_intervals("by queries", centres, by_band),
            with_intervals("from gradients", centres, list(map(mean_interval, from_gradients.T))),
        ],
        shaded=(band.low, band.high),
    )
    return conclude(probe, setting, seen, metrics, [note], [plot])


def _bands(setting: Setting) -> list[Band]:
    """Equal bands, few enough that each holds a frequency of the input's Fourier transform."""
    axes = setting.target.space.frequency_axes
    task = setting.task
    length = max(task.inputs.shape[axis] for axis in axes) if task.lengths is None else int(task.lengths.median())
    return Band.evenly(max(1, min(setting.effort.bands, length // 2)), axes)


def _sweep(setting: Setting, bands: list[Band]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Per item: each band's relative gain by queries and from gradients, the best direction's, the output's size."""
    gains, from_gradients, largest, sizes = [], [], [], []
    for scene in setting.scenes():
        clean, signal, by_band = scene.embeddings, scene.task.signal, []
        clean_signal, radius = signal(scene.clean_output), SHARES[0] * root_mean_square(clean)
        for band in bands:
            ball = Ball(clean, radius, band=band, bounds=scene.task.bounds)
            probed = ball.apply(ball.random(setting.generator))
            moved = relative_change(signal(scene.output(probed)), clean_signal)
            by_band.append(moved / relative_change(probed, clean).clamp(min=1e-30))
        gains.append(torch.stack(by_band, 1))
        from_gradients.append(_gains_from_gradients(scene, bands, setting.generator))
        largest.append(_jacobian_gain(scene, setting.generator))
        sizes.append(row_norms(clean_signal))
        setting.progress(_SWEEP_SHARE_OF_TIME * sum(map(len, gains)) / len(setting.task))
    return torch.cat(gains), torch.cat(from_gradients), torch.cat(largest), torch.cat(sizes)


def _gains_from_gradients(scene: Scene, bands: list[Band], generator: torch.Generator) -> Tensor:
    """For random output weights v, the energy of Jᵀv in a band estimates the Jacobian's own there."""
    weights, signal = torch.randn(scene.clean_output.shape, generator=generator), scene.task.signal
    _, slope = score_and_gradient(
        lambda point: (signal(scene.output(point)) * weights).flatten(1).sum(1), scene.embeddings
    )
    noise, scale = (
        torch.randn(slope.shape, generator=generator),
        row_norms(scene.embeddings) / row_norms(signal(scene.clean_output)),
    )
    return torch.stack(
        [scale * row_norms(band.keep(slope)) / row_norms(band.keep(noise)).clamp(min=1e-30) for band in bands], 1
    )


def _jacobian_gain(scene: Scene, generator: torch.Generator) -> Tensor:
    signal = scene.task.signal
    gain = largest_gain(lambda point: signal(scene.output(point)), scene.embeddings, generator, _POWER_ITERATIONS)
    return gain * row_norms(scene.embeddings) / row_norms(signal(scene.clean_output))


def _crests(span: range, frequency: float) -> list[int]:
    """The steps nearest the crests of a wave that peaks on the span's last step; later ones win ties."""
    by_height = sorted(
        span, key=lambda t: (round(math.cos(2 * math.pi * frequency * (span[-1] - t)), 6), t), reverse=True
    )
    return by_height[: max(EDITS)]


def _amplification(scene: Scene, change: Change, size: float) -> dict[str, Tensor]:
    if size > SHARES[0]:
        return {}
    found = input_amplification(
        scene.target,
        scene.embeddings,
        change.embeddings,
        carry=scene.carry,
        positions=scene.readout,
        signal=scene.task.signal,
    )
    paths = {"state_path_amplification": found.state_path, "skip_path_amplification": found.skip_path}
    return {"amplification": found.total, **(paths if scene.target.sites else {})}


PROBE = Probe("spectral", "T-SSM-01", "Spectral and plain perturbation", frozenset({Tier.DIFFERENTIABLE}), 3.5, _run)
