"""State Integrity Violation (StIV, definition 3.2): how much of a state trajectory an attack corrupts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.errors import InputError
from antivenom.core.target import NO_POSITION, AddToState, Edit, Record, Run, Target

THRESHOLD = 0.1


def stiv(distance: Tensor, clean_norm: Tensor, threshold: float = THRESHOLD) -> Tensor:
    """The share of the T + 1 states, h_0 included, that moved by over `threshold` of the largest clean norm."""
    return _corrupted(distance, clean_norm, threshold).sum(-1) / (distance.shape[-1] + 1)


def delayed_stiv(distance: Tensor, clean_norm: Tensor, k: int, threshold: float = THRESHOLD) -> Tensor:
    """The corrupted share of the steps from k on. An attack confined to earlier steps is k-delayed if it is not 0."""
    if not 0 <= k < distance.shape[-1]:
        raise InputError(f"k = {k} is outside the {distance.shape[-1]} steps of the trace.")
    return _corrupted(distance, clean_norm, threshold)[..., k:].double().mean(-1)


def _corrupted(distance: Tensor, clean_norm: Tensor, threshold: float) -> Tensor:
    within = distance <= threshold * clean_norm.amax(-1, keepdim=True)
    return ~within  # a state that became NaN is corrupted


@dataclass(frozen=True)
class Divergence:
    """A clean and an attacked run side by side."""

    clean_output: Tensor
    attacked_output: Tensor
    sites: dict[str, tuple[Tensor, Tensor]]  # distance and clean norm, each (batch, length)

    def trajectory(self, site: str | None = None) -> tuple[Tensor, Tensor]:
        """Distance and clean norm at one site, or of all sites' states taken as one vector."""
        if site is not None:
            return self.sites[site]
        if not self.sites:
            raise InputError("The model has no state-space layers, so it has no states to compare.")
        # Where sites differ in length, as VMamba's stages do, steps are matched by their share of the scan.
        length = max(distance.shape[1] for distance, _ in self.sites.values())
        distance, norm = (
            torch.stack([curve[:, torch.arange(length) * curve.shape[1] // length] for curve in part]).norm(dim=0)
            for part in zip(*self.sites.values(), strict=True)
        )
        return distance, norm

    def stiv(self, site: str | None = None, threshold: float = THRESHOLD) -> Tensor:
        return stiv(*self.trajectory(site), threshold)

    def delayed_stiv(self, k: int, site: str | None = None, threshold: float = THRESHOLD) -> Tensor:
        return delayed_stiv(*self.trajectory(site), k, threshold)


@torch.no_grad()
def compare_runs(
    target: Target,
    clean: Tensor,
    attacked: Tensor,
    *,
    carry: Carry | None = None,
    edits: Sequence[Edit] = (),
    positions: slice = NO_POSITION,
) -> Divergence:
    """Run both in step. Each is token ids or embeddings; state edits apply to the attacked side alone."""
    run = run_pair(target, clean, attacked, carry, edits, positions, Record(distance=True))
    sites = {
        name: (site.distance, site.norm[: len(clean)]) for name, site in run.trace.items() if site.distance is not None
    }
    return Divergence(run.output[: len(clean)], run.output[len(clean) :], sites)


def run_pair(
    target: Target,
    clean: Tensor,
    attacked: Tensor,
    carry: Carry | None,
    edits: Sequence[Edit],
    positions: slice,
    record: Record | None = None,
) -> Run:
    if clean.shape != attacked.shape:
        raise InputError(f"Clean and attacked inputs differ in shape: {tuple(clean.shape)}, {tuple(attacked.shape)}.")
    both, rows = torch.cat([clean, attacked]), len(clean)
    inputs, embeddings = (None, both) if both.is_floating_point() else (both, None)
    carry = None if carry is None else carry.rows(torch.arange(rows).repeat(2))
    edits = [_second_half_only(edit, rows) if isinstance(edit, AddToState) else edit for edit in edits]
    return target.run(inputs, None, carry, embeddings=embeddings, record=record, edits=edits, positions=positions)


def _second_half_only(edit: AddToState, rows: int) -> AddToState:
    delta = edit.delta.expand(rows, -1, -1)
    return replace(edit, delta=torch.cat([torch.zeros_like(delta), delta]))
