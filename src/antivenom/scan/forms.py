"""From a layer's parameters, under its upstream names, to its continuous dynamics and then to a System."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.choices import Discretisation
from antivenom.core.operands import System, as_rotations
from antivenom.scan.hippo import legendre_delay

Parameters = Mapping[str, Tensor]


class Dynamics(NamedTuple):
    """Continuous dynamics with time counted in steps, so A and B include the step size. Shapes are a System's."""

    A: Tensor
    B: Tensor
    C: Tensor
    D: Tensor
    dt: Tensor
    horizon: int = 0  # if positive, C is stored as C (I − Ā^horizon)


class Form(NamedTuple):
    name: str
    keys: tuple[str, ...]  # that mark it
    dynamics: Callable[[Parameters], Dynamics]
    default: Discretisation
    read_out: str  # the key of C


def _complex(pairs: Tensor) -> Tensor:
    return torch.complex(*pairs.unbind(-1))


def _interleaved(values: Tensor) -> Tensor:
    return torch.view_as_real(values.resolve_conj()).flatten(-2)


def _modal(A: Tensor, B: Tensor, C: Tensor, D: Tensor, dt: Tensor) -> Dynamics:
    """For y = Re(C h)."""
    return Dynamics(A, _interleaved(B), _interleaved(C.conj()), D, dt)


def _minimal_s4d(p: Parameters) -> Dynamics:
    dt = p["kernel.log_dt"].exp()
    A = dt[:, None] * torch.complex(-p["kernel.log_A_real"].exp(), p["kernel.A_imag"])
    B = dt[:, None, None] * torch.ones_like(A[:, None])
    return _modal(A, B, 2 * _complex(p["kernel.C"])[:, None], p["D"][:, None, None], dt)


def _s4(p: Parameters) -> Dynamics:
    """Diagonal, or with P, diagonal plus low rank. Channel k uses copy k mod S of the S that are stored."""
    dt, real = p["kernel.inv_dt"].exp(), p["kernel.A_real"]
    copy = torch.arange(len(dt), device=dt.device) % len(real)
    poles = torch.complex(-real.exp(), -p.get("kernel.A_imag", torch.zeros_like(real)))[copy]
    B, C = (_complex(p[key]) if "kernel.A_imag" in p else p[key] + 0j for key in ("kernel.B", "kernel.C"))
    D = p["D"].T[..., None].repeat(1, len(C) // len(p["D"]), 1)
    diagonal = _modal(dt * poles, (dt * B[0, copy])[:, None], 2 * C.transpose(0, 1), D, dt.mean(1))
    if "kernel.P" not in p:
        return diagonal
    # With the conjugate modes, P P* h is 2 P Re(P* h).
    P = _complex(p["kernel.P"])[:, copy]
    A = as_rotations(diagonal.A) - 2 * torch.einsum("rcm,rcn->cmn", _interleaved(dt * P), _interleaved(P))
    return diagonal._replace(A=A, horizon=int(p.get("kernel.l_kernel", 0)))


def _dss(p: Parameters) -> Dynamics:
    """The "exp" version. Real and imaginary parts may have their own step sizes."""
    real, imaginary = -p["kernel.Lambda_log_neg_re"].exp().flatten(), p["kernel.Lambda_im"].flatten()
    steps = p["kernel.log_dt"].exp().view(len(p["kernel.log_dt"]), -1)
    A = torch.complex(steps[:, :1] * real, steps[:, -1:] * imaginary)
    B = A / torch.complex(real, imaginary)
    return _modal(A, B[:, None], _complex(p["kernel.W"]).transpose(0, 1), p["D"].T[..., None], steps[:, 0])


def _s5(p: Parameters) -> Dynamics:
    """One state serves all features, so this is one channel with many inputs and outputs."""
    dt = p["log_step"].exp().flatten()
    A, B = dt * torch.complex(p["Lambda_re"], p["Lambda_im"]), dt * _complex(p["B"]).T
    return _modal(A[None], B[None], 2 * _complex(p["C"])[None], p["D"].diag()[None], dt.mean()[None])


def _lmu(p: Parameters) -> Dynamics:
    """Each channel remembers a window of theta steps."""
    dt, C = (-p["kernel.log_theta"]).exp()[:, None, None], p["kernel.C"]
    A, B = (part.to(C.device) for part in legendre_delay(C.shape[1]))
    return Dynamics(dt * A, dt * B, C[:, None], p["D"][:, None, None], dt.flatten())


_S4 = ("kernel.inv_dt", "kernel.A_real", "kernel.B", "kernel.C", "D")
_ZOH = Discretisation.ZOH
FORMS = (
    Form("s4", (*_S4, "kernel.P"), _s4, Discretisation.BILINEAR, "kernel.C"),
    Form("s4d", _S4, _s4, _ZOH, "kernel.C"),
    Form(
        "s4d", ("kernel.log_dt", "kernel.log_A_real", "kernel.A_imag", "kernel.C", "D"), _minimal_s4d, _ZOH, "kernel.C"
    ),
    Form(
        "dss",
        ("kernel.Lambda_log_neg_re", "kernel.Lambda_im", "kernel.log_dt", "kernel.W", "D"),
        _dss,
        _ZOH,
        "kernel.W",
    ),
    Form("s5", ("Lambda_re", "Lambda_im", "log_step", "B", "C", "D"), _s5, _ZOH, "C"),
    Form("lmu", ("kernel.log_theta", "kernel.C", "D"), _lmu, _ZOH, "kernel.C"),
)


def form_of(names: Collection[str]) -> Form | None:
    return next((form for form in FORMS if all(key in names for key in form.keys)), None)


def dynamics_of(form: Form, parameters: Parameters) -> Dynamics:
    return form.dynamics({name: tensor.double() for name, tensor in parameters.items()})


def discretise(dynamics: Dynamics, method: Discretisation) -> System:
    A, B, C, D, dt, horizon = dynamics
    if A.is_complex():
        if method is Discretisation.ZOH:
            still = A == 0
            A, gain = A.exp(), (A.expm1() / A.masked_fill(still, 1)).masked_fill(still, 1)
        else:
            A, gain = (1 + A / 2) / (1 - A / 2), 1 / (1 - A / 2)
        return System(A, _interleaved(gain[:, None] * _complex(B.unflatten(2, (-1, 2)))), C, D, dt)
    size = A.shape[1]
    identity = torch.eye(size, dtype=A.dtype, device=A.device)
    if method is Discretisation.ZOH:  # the exponential of [[A, B], [0, 0]] holds both
        both = torch.linalg.matrix_exp(torch.nn.functional.pad(torch.cat([A, B.mT], 2), (0, 0, 0, B.shape[1])))[
            :, :size
        ]
    else:
        both = torch.linalg.solve(identity - A / 2, torch.cat([identity + A / 2, B.mT], 2))
    A, B = both[..., :size], both[..., size:].mT
    if horizon:
        C = torch.linalg.solve(identity - torch.linalg.matrix_power(A, horizon), C, left=False)
    return System(A, B, C, D, dt)
