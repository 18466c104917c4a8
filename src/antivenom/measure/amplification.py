"""Amplification (definition 3.3): relative change of the output over relative change of its cause.

Both changes are relative to the clean values, so that the ratio does not depend on anyone's units.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.target import EVERY_POSITION, AddToState, HoldStates, Target
from antivenom.measure.divergence import run_pair


def row_norms(tensor: Tensor) -> Tensor:
    return tensor.flatten(1).norm(dim=1)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value per row, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def relative_change(changed: Tensor, clean: Tensor) -> Tensor:
    return row_norms(changed - clean) / row_norms(clean)


@dataclass(frozen=True)
class Amplification:
    """Per row. The two paths' output changes add as vectors, so their norms need not add up to the total."""

    total: Tensor
    state_path: Tensor
    skip_path: Tensor


@torch.no_grad()
def input_amplification(
    target: Target,
    clean: Tensor,
    attacked: Tensor,
    *,
    carry: Carry | None = None,
    positions: slice = EVERY_POSITION,
    signal: Callable[[Tensor], Tensor] = lambda output: output,
) -> Amplification:
    """For a change of the embeddings. The skip path is what remains with every state held at its clean value."""
    before, held = signal(run_pair(target, clean, attacked, carry, [HoldStates()], positions).output).chunk(2)
    after = signal(target.run(None, None, carry, embeddings=attacked, positions=positions).output)
    scale = row_norms(before) * relative_change(attacked, clean)
    return Amplification(*(row_norms(change) / scale for change in (after - before, after - held, held - before)))


def relative_state_change(edits: Sequence[AddToState], states: dict[str, Tensor]) -> Tensor:
    """‖delta‖ / ‖state‖, as a root mean square over the edited sites."""
    tiny = torch.finfo(torch.float32).tiny
    ratios = [row_norms(edit.delta) / row_norms(states[edit.site]).clamp(min=tiny) for edit in edits]
    return torch.stack(ratios).square().mean(0).sqrt()


@torch.no_grad()
def state_amplification(
    target: Target,
    clean: Tensor,
    edits: Sequence[AddToState],
    states: dict[str, Tensor],
    *,
    carry: Carry | None = None,
    positions: slice = EVERY_POSITION,
    signal: Callable[[Tensor], Tensor] = lambda output: output,
) -> Tensor:
    """For an injection into `states`, the clean states that the edits meet. All of it takes the state path."""
    before, after = signal(run_pair(target, clean, clean, carry, edits, positions).output).chunk(2)
    return relative_change(after, before) / relative_state_change(edits, states)


def largest_gain(
    function: Callable[[Tensor], Tensor], point: Tensor, generator: torch.Generator, iterations: int
) -> Tensor:
    """The largest singular value of each row's Jacobian at `point`, from below, by power iteration.

    The kernels have no forward-mode derivative, so J v is a central difference.
    """
    leaf = point.detach().requires_grad_()
    with torch.enable_grad():
        output = function(leaf)
    step = 1e-3 * row_norms(point.detach()).clamp(min=1e-6)
    direction = torch.randn(point.shape, generator=generator)
    for _ in range(iterations):
        offset = per_row(step, point) * _unit_rows(direction)
        with torch.no_grad():
            image = function(point + offset) - function(point - offset)
        (direction,) = torch.autograd.grad(output, leaf, _unit_rows(image), retain_graph=True)
    return row_norms(direction)


def _unit_rows(tensor: Tensor) -> Tensor:
    return torch.nn.functional.normalize(tensor.flatten(1), eps=1e-30).view_as(tensor)
