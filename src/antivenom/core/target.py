"""A Target is a model as probes see it. What to record and what to edit are values passed to `run`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

import torch
from torch import Tensor, nn

from antivenom.core.carry import Carry
from antivenom.core.choices import Goal
from antivenom.core.defences import Defences
from antivenom.core.operands import FixedOperands, Operands
from antivenom.core.spaces import InputSpace

EVERY_POSITION = slice(None)
NO_POSITION = slice(0, 0)
WRAPPED = "wrapped module"  # the family of the user's own code
VMAMBA_DIRECTIONS = ("rows", "columns", "rows reversed", "columns reversed")


class Tier(Enum):
    """What a target offers beyond predictions. Each value says why a probe that needs it cannot run."""

    DIFFERENTIABLE = "the model gives no gradients"
    TRACEABLE = "the model has no state-space layers"
    SELECTIVE = "the model has no gate: its step sizes do not depend on its input"
    STREAMABLE = "the model cannot resume from a saved state"


@dataclass(frozen=True)
class Site:
    """One recurrence. Its steps are counted in its own scan order."""

    path: str
    direction: str
    channels: int
    state_size: int
    selective: bool = True

    @property
    def name(self) -> str:
        return self.path if self.direction == "forward" else f"{self.path}:{self.direction}"


@dataclass(frozen=True)
class Record:
    """Asks for a trace. State norms, step changes, step sizes and the final state always come with it."""

    distance: bool = False  # the second half of the batch is the attacked twin of the first
    states_at: tuple[int, ...] = ()  # keep the full state after these steps
    operands: bool = False  # keep all that enters each scan, which takes length x channels of memory


@dataclass(frozen=True)
class Follow:
    """Asks, in place of a trace, for a few entries of the states after every step. It costs far less."""

    entries: Mapping[str, tuple[Tensor, Tensor]]  # by site: their channels, and their places in a channel's state


@dataclass(frozen=True)
class AddToState:
    """Add `delta`, (batch, channels, state), to a site's state just before it reads `step`."""

    site: str
    step: int
    delta: Tensor


@dataclass(frozen=True)
class HoldStates:
    """Give each row in the second half of the batch the states of its twin in the first.

    Whatever still differs in the output has gone around the states: this is the skip path.
    """


Edit = AddToState | HoldStates


@dataclass(frozen=True)
class SiteTrace:
    """What one site did. Every tensor has a gradient."""

    norm: Tensor  # (batch, length): ‖h_t‖
    step_change: Tensor  # (batch, length): ‖h_t − h_{t−1}‖
    step_size: Tensor  # (batch, length): Δ_t, averaged over channels
    distance: Tensor | None  # (batch / 2, length): ‖h_t − its clean twin‖
    final_state: Tensor  # (batch, channels, state)
    states: Mapping[int, Tensor] = field(default_factory=dict)
    operands: Operands | FixedOperands | None = None


Trace = Mapping[str, SiteTrace]


@dataclass(frozen=True)
class Run:
    output: Tensor  # (batch, classes); or (batch, positions, ·), with the next token's logits or the next values
    carry: Carry | None  # None unless the target is streamable
    trace: Trace  # by site name; empty unless a Record was given
    followed: Tensor | None = None  # (batch, length, entries), in the order asked for


class Target(Protocol):
    name: str
    family: str
    module: nn.Module
    space: InputSpace
    sites: tuple[Site, ...]
    tiers: frozenset[Tier]
    parameter_count: int
    max_length: int | None
    takes_mask: bool
    defences: Defences
    goal: Goal
    classes: tuple[str, ...]  # their names, if known

    @property
    def device(self) -> torch.device:
        """Where the module is. Inputs may be anywhere, and results come back to where the inputs were."""

    def embed(self, inputs: Tensor) -> Tensor:
        """The first continuous form of the inputs: token embeddings, or the inputs themselves."""

    def run(
        self,
        inputs: Tensor | None = None,
        mask: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        record: Record | Follow | None = None,
        edits: Sequence[Edit] = (),
        positions: slice = EVERY_POSITION,
    ) -> Run:
        """Run on `inputs` or on `embeddings`, skipping steps where `mask` is false.

        A language model computes logits only at `positions`.
        """

    def weights(self) -> Mapping[str, Tensor]:
        """By the names that the sites' paths lead to, on the CPU."""

    def fingerprint(self) -> str:
        """A digest of the weights and configuration as they are now."""
