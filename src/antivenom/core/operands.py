"""What goes into a scan and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from antivenom.core.errors import InputError

# Columns of `Scanned.sums`. The first three are sums of squares over the whole state.
NORM, STEP_CHANGE, DISTANCE, STEP_SIZE = range(4)


@dataclass(frozen=True)
class Operands:
    """h_t = exp(dt_t A) h_{t-1} + dt_t B_t x_t, and y_t = (C_t . h_t + D x_t) silu(z_t).

    Channels are split evenly, in order, among the groups of B and C.
    """

    x: Tensor  # (batch, length, channels)
    dt: Tensor  # (batch, length, channels)
    A: Tensor  # (channels, state), or (channels, 1) for Mamba-2's one decay per channel
    B: Tensor  # (batch, length, groups, state)
    C: Tensor  # (batch, length, groups, state)
    D: Tensor | None = None  # (channels,)
    z: Tensor | None = None  # (batch, length, channels)
    raw_dt: bool = False  # dt has yet to pass through softplus

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self.x, self.dt, self.A, self.B, self.C, self.D, self.z

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.x.shape[0], self.x.shape[2], self.B.shape[3]

    @property
    def step_sizes(self) -> Tensor:
        return torch.nn.functional.softplus(self.dt) if self.raw_dt else self.dt

    def steps(self, start: int, stop: int) -> Self:
        x, dt, B, C = (t[:, start:stop] for t in (self.x, self.dt, self.B, self.C))
        return replace(self, x=x, dt=dt, B=B, C=C, z=None if self.z is None else self.z[:, start:stop])

    def masked(self, mask: Tensor) -> Self:
        """Where the mask is false, the step size is zero: the state stays, and the output is zero."""
        live = mask[..., None]
        return replace(
            self,
            x=self.x.where(live, 0),
            dt=self.dt.where(live, -torch.inf if self.raw_dt else 0),
            B=self.B.where(live[..., None], 0),
            C=self.C.where(live[..., None], 0),
            z=None if self.z is None else self.z.where(live, 0),
        )

    def writing(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With `change` applied to all that decides the states."""
        return replace(self, x=change(self.x), dt=change(self.dt), B=change(self.B))

    def skip(self, x: Tensor) -> Tensor:
        """The part of y that goes around the state."""
        return x * (0 if self.D is None else self.D) * (1 if self.z is None else torch.nn.functional.silu(self.z))

    def check(self, state: Tensor) -> None:
        """The kernels do not check bounds, so nothing reaches them without passing here."""
        batch, length, channels = self.x.shape
        groups, size = self.B.shape[2:]
        if not groups or not size or channels % groups:
            raise InputError(f"B's {groups} groups of state size {size} do not fit {channels} channels.")
        expected = {
            "dt": (self.dt, self.x.shape),
            "A": (self.A, (channels, 1 if self.A.shape[-1:] == (1,) else size)),
            "B": (self.B, (batch, length, groups, size)),
            "C": (self.C, self.B.shape),
            "D": (self.D, (channels,)),
            "z": (self.z, self.x.shape),
            "the initial state": (state, self.state_shape),
        }
        for name, (tensor, shape) in expected.items():
            if tensor is not None and tensor.shape != shape:
                raise InputError(f"Expected {name} to have shape {tuple(shape)}, not {tuple(tensor.shape)}.")


@dataclass(frozen=True)
class System:
    """A bank of time-invariant systems: h_t = A h_{t-1} + x_t B, and y_t = C h_t + D x_t. All in float64.

    A complex A is a diagonal. It acts on the state's entries two at a time, as real and imaginary parts.
    """

    A: Tensor  # (channels, state, state), or complex (channels, state / 2)
    B: Tensor  # (channels, inputs, state)
    C: Tensor  # (channels, outputs, state)
    D: Tensor  # (channels, outputs, inputs)
    dt: Tensor  # (channels,), the step size that A and B were made with

    @property
    def dense_A(self) -> Tensor:
        return as_rotations(self.A) if self.A.is_complex() else self.A

    def channels(self, index: slice | Tensor) -> Self:
        return type(self)(*(part[index] for part in (self.A, self.B, self.C, self.D, self.dt)))


def as_rotations(diagonal: Tensor) -> Tensor:
    """The real matrix that multiplies interleaved real and imaginary parts by a complex diagonal."""
    blocks = torch.stack([diagonal.real, -diagonal.imag, diagonal.imag, diagonal.real], -1).unflatten(-1, (2, 2))
    spread = blocks.movedim(-3, -1).diag_embed()  # (..., 2, 2, modes, modes)
    return spread.movedim(-2, -4).movedim(-1, -2).flatten(-4, -3).flatten(-2)


@dataclass(frozen=True)
class FixedOperands:
    """A scan whose coefficients do not depend on its input."""

    x: Tensor  # (batch, length, channels, inputs)
    system: System
    mask: Tensor | None = None

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.x.shape[0], self.x.shape[2], self.system.B.shape[2]

    def steps(self, start: int, stop: int) -> Self:
        return replace(self, x=self.x[:, start:stop], mask=None if self.mask is None else self.mask[:, start:stop])

    def masked(self, mask: Tensor) -> Self:
        return replace(self, x=self.x.where(mask[..., None, None], 0), mask=mask)

    def writing(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, x=change(self.x))

    def skip(self, x: Tensor) -> Tensor:
        return torch.einsum("blci,coi->blco", x, self.system.D.to(x.dtype))


class Scanned(NamedTuple):
    y: Tensor  # (batch, length, channels)
    state: Tensor  # (batch, channels, state)
    sums: Tensor | None  # (batch, length, 4)
