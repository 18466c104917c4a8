"""The matrices that time-invariant layers start from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.choices import Init

# LegS has no numerical range right of −1/2, so a smaller perturbation cannot make it unstable.
PTD_PERTURBATION = 0.4
_PTD_STEPS = 60


class Modes(NamedTuple):
    """One of each conjugate pair, in complex128."""

    poles: Tensor  # (modes,)
    B: Tensor  # (modes,)
    basis: Tensor  # (modes, modes): takes a read-out of the original state to one of the modes
    low_rank: Tensor | None = None  # (modes,): P, where the matrix is diag(poles) − P P*


def legs(order: int) -> tuple[Tensor, Tensor]:
    """HiPPO-LegS. Its diagonal is −(n + 1)."""
    n = torch.arange(order, dtype=torch.float64)
    B = (2 * n + 1).sqrt()
    return -torch.outer(B, B).tril(-1) - (n + 1).diag(), B


def legendre_delay(order: int) -> tuple[Tensor, Tensor]:
    """The LMU's memory of the last unit of time, in orthonormal Legendre polynomials."""
    n = torch.arange(order, dtype=torch.float64)
    scale, signs = (2 * n + 1).sqrt(), (-1) ** n
    return -torch.outer(scale, scale) * torch.outer(signs, signs).where(n[:, None] >= n, 1), scale * signs


def initial_modes(init: Init, modes: int) -> Modes:
    if init is Init.PTD:
        return _perturbed(modes)
    n, identity = torch.arange(modes, dtype=torch.float64), torch.eye(modes, dtype=torch.complex128)
    if init is not Init.LEGS:
        poles = -(n + 1) + 0j if init is Init.REAL else -0.5 + 1j * math.pi * n
        return Modes(poles, torch.ones_like(poles), identity)
    A, B = legs(2 * modes)
    P = B / math.sqrt(2)
    # A + P Pᵀ is −1/2 plus a skew-symmetric matrix, which a unitary basis diagonalises.
    frequencies, V = torch.linalg.eigh(-1j * (A + torch.outer(P, P) + 0.5 * torch.eye(2 * modes)))
    to_modes = V[:, modes:].mH
    return Modes(-0.5 + 1j * frequencies[modes:], to_modes @ (B + 0j), identity, to_modes @ (P + 0j))


def _perturbed(modes: int) -> Modes:
    """Perturb, then diagonalise: among perturbations of one size, descend on the eigenvectors' condition number."""
    A, B = legs(modes)
    direction = torch.randn(modes, modes, dtype=torch.complex128, requires_grad=True)

    def diagonalised() -> tuple[Tensor, Tensor]:
        return torch.linalg.eig(A + PTD_PERTURBATION * direction / torch.linalg.matrix_norm(direction, 2))

    optimiser = torch.optim.Adam([direction], 0.1)
    for _ in range(_PTD_STEPS):
        optimiser.zero_grad()
        with torch.enable_grad():
            torch.linalg.cond(diagonalised()[1]).log().backward()
        optimiser.step()
    poles, V = (part.detach() for part in diagonalised())
    return Modes(poles, torch.linalg.solve(V, B + 0j), V)
