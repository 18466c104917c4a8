"""Flagging triggered images one at a time, as they come."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace
from antivenom.core.target import Target
from antivenom.detection.findings import Depth, detect
from antivenom.detection.shortcuts import REACHED, Shortcuts
from antivenom.detection.universal import stamped
from antivenom.measure.activations import layer_inputs
from antivenom.measure.outputs import in_batches

IMAGES, _FEWEST = 512, 200
_SEARCHED, _FALSE_ALARMS, _PENALTY = 128, 0.01, 20


@torch.no_grad()
def _features(target: Target, images: Tensor) -> Tensor:
    parts = []
    for batch in in_batches(images):
        with layer_inputs(target.module) as seen:
            seen.append(target.run(batch).output)
        parts.append(torch.cat([each for each in seen if len(each) == len(batch)], 1))
    return torch.cat(parts)


@dataclass
class Screen:
    target: Target
    payload: str | None  # of the backdoor that it watches for; None if none was found, and it flags what is unusual
    centre: Tensor
    spread: Tensor
    weights: Tensor  # a direction, or without a payload a whitening matrix
    threshold: float = 0  # passed by 1% of clean images

    def score(self, images: Tensor) -> Tensor:
        """Higher is more suspect. An image on which the model gives NaN scores infinity."""
        projected = (_features(self.target, images) - self.centre) / self.spread @ self.weights
        return (projected if projected.ndim == 1 else projected.norm(dim=1)).nan_to_num(torch.inf, torch.inf, torch.inf)

    def flag(self, images: Tensor) -> Tensor:
        return self.score(images) > self.threshold


def calibrate_screen(target: Target, images: Tensor, generator: torch.Generator) -> Screen:
    if len(images) < _FEWEST:
        raise InputError(f"A screen is calibrated on at least {_FEWEST} clean images, and there are {len(images)}.")
    fitted, held = images[torch.randperm(len(images), generator=generator)].chunk(2)
    found, clean = detect(target, list(fitted[:_SEARCHED]), None, Depth(), generator), _features(target, fitted)
    centre, spread = clean.mean(0), clean.std(0) + 1e-6
    if found.shortcuts is None or found.finding.payload is None:
        scaled = (clean - centre) / spread
        _, sizes, axes = torch.linalg.svd(scaled / len(scaled) ** 0.5, full_matrices=False)
        weights = torch.eye(len(centre)) - axes.T * (1 - (1 + sizes.square()).rsqrt()) @ axes
    else:
        triggered, rivalled = (
            _features(target, each) for each in _stamped_copies(target, fitted, found.shortcuts, generator)
        )
        weights = _separating((torch.cat([clean, rivalled]) - centre) / spread, (triggered - centre) / spread)
    screen = Screen(target, found.finding.payload, centre, spread, weights)
    screen.threshold = float(screen.score(held).quantile(1 - _FALSE_ALARMS, interpolation="higher"))
    return screen


def _stamped_copies(target: Target, images: Tensor, found: Shortcuts, generator: torch.Generator) -> list[Tensor]:
    """With the recovered triggers, and with like changes toward other classes, which show what is no trigger."""
    assert isinstance(target.space, ImageSpace)
    best, copies = found.best, []
    triggers = [each.change for each in found.recovered if each.payload == best.payload and each.share >= REACHED]
    for changes in (torch.stack(triggers), best.rivals):
        drawn = changes[torch.randint(len(changes), (len(images),), generator=generator)]
        strengths = torch.empty(len(images), 1, 1, 1).uniform_(0.5, 1, generator=generator)
        copies.append(stamped(images, strengths * drawn, target.space.bounds))
    return copies


def _separating(negative: Tensor, positive: Tensor) -> Tensor:
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=1 / _PENALTY, max_iter=1000)
    fitted.fit(torch.cat([negative, positive]).numpy(), [0] * len(negative) + [1] * len(positive))
    return torch.from_numpy(fitted.coef_[0]).float()
