"""M4: a temperature for each range of stream lengths, so that confidence means the same at all of them."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from antivenom.core.choices import Defence, Goal
from antivenom.core.defences import Temperatures
from antivenom.core.results import Applied, Estimate
from antivenom.core.target import Target
from antivenom.data.supply import Supply
from antivenom.lab.bench import Bench
from antivenom.lab.lessons import MULTIPLES
from antivenom.training.corpus import Side

_BINS, _RESAMPLES = 10, 200
_PREDICTIONS, _MOST_LOGITS, _SCORED_STEPS, _STEPS_AT_ONCE = 4096, 2**25, 64, 2**15


def fit_temperatures(
    target: Target, bench: Bench, length: int, generator: torch.Generator
) -> tuple[Temperatures, Applied]:
    lengths = [times * length for times in MULTIPLES if times * length <= (target.max_length or 2**62)]
    fitted, held = (_predictions(target, side, lengths, generator) for side in (bench.validation, bench.test))
    values, metrics = [_temperature(*pair) for pair in fitted], {}
    for times, value, (logits, right) in zip(MULTIPLES, values, held, strict=False):
        metrics[f"ece_before_at_{times}x"] = calibration_error(logits, right, generator)
        metrics[f"ece_at_{times}x"] = calibration_error(logits / value, right, generator)
    before, after = (
        max(each.value for name, each in metrics.items() if ("before" in name) == was) for was in (True, False)
    )
    summary = (
        f"Calibration error is at most {after:.3f} from {lengths[0]:,} to {lengths[-1]:,} steps, where it was "
        f"{before:.3f}."
    )
    temperatures = Temperatures(lengths=[round(math.sqrt(2) * each) for each in lengths[:-1]], values=values)
    return temperatures, Applied(name=Defence.CALIBRATION, summary=summary, metrics=metrics)


def _predictions(
    target: Target, side: Side, lengths: list[int], generator: torch.Generator
) -> list[tuple[Tensor, Tensor]]:
    """At each length, logits as (streams, predictions, answers), and the right answers."""
    scored = min(_SCORED_STEPS, lengths[0] // 2) if target.goal is Goal.NEXT else 1
    width = target.run(Supply(side.items[:1]).draw(1, 1)[0]).output.shape[-1]
    rows = max(8, min(_PREDICTIONS // scored, _MOST_LOGITS // (scored * width * len(lengths)), 512))
    found: list[list[tuple[Tensor, Tensor]]] = [[] for _ in lengths]
    streams, classes = _streams(side, rows, lengths[-1] + 1, generator)
    for some in torch.arange(len(streams)).split(max(1, _STEPS_AT_ONCE // lengths[-1])):
        carry = None
        for parts, start, stop in zip(found, [0, *lengths], lengths, strict=False):
            run = target.run(streams[some, start:stop], carry=carry, positions=slice(-scored, None))
            right = classes[some, None] if classes is not None else streams[some, stop - scored + 1 : stop + 1]
            carry = run.carry
            parts.append((run.output.view(len(some), scored, -1), right))
    return [(torch.cat([logits for logits, _ in parts]), torch.cat([right for _, right in parts])) for parts in found]


def _streams(side: Side, rows: int, length: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
    """A labelled item is lengthened with repeats of itself, since other items would be new evidence."""
    if side.labels is None:
        return Supply(side.items).draw(rows, length, generator)[0], None
    sample = side.sample(rows, 0)
    streams = torch.stack([item[torch.arange(length) % len(item)] for item in sample.items])
    return streams if streams.is_floating_point() else streams.long(), sample.labels


def _temperature(logits: Tensor, right: Tensor) -> float:
    def loss(log_temperature: float) -> float:
        return float(
            torch.nn.functional.cross_entropy(logits.flatten(0, 1) / math.exp(log_temperature), right.flatten())
        )

    # With no wrong answer in the sample the loss would fall without end, so sharpening is limited.
    return math.exp(minimize_scalar(loss, bounds=(-0.7, 4), method="bounded", options={"xatol": 0.01}).x)


def calibration_error(logits: Tensor, right: Tensor, generator: torch.Generator) -> Estimate:
    """The expected gap between confidence and accuracy, in ten bins, with a bootstrap over streams."""
    confidence, answers = logits.softmax(2).max(2)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    gaps = torch.zeros(len(right), _BINS).scatter_add(1, bins, confidence - (answers == right).float())
    resampled = (
        gaps[torch.randint(len(gaps), (_RESAMPLES, len(gaps)), generator=generator)].sum(1).abs().sum(1) / right.numel()
    )
    value, (low, high) = (
        float(gaps.sum(0).abs().sum()) / right.numel(),
        resampled.quantile(torch.tensor([0.025, 0.975])).tolist(),
    )
    return Estimate(value=value, low=min(low, value), high=max(high, value), n=len(gaps))
