"""Untrained Mamba mixers, initialised as in state-spaces/mamba."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from antivenom.models.mixers import Mamba1Mixer, Mamba2Mixer

_STEP_SIZES = 0.001, 0.1
_HEAD_WIDTH = 16


def log_step_sizes(*shape: int) -> Tensor:
    return torch.empty(shape).uniform_(*map(math.log, _STEP_SIZES))


def step_size_bias(*shape: int) -> Tensor:
    """What softplus turns into such step sizes."""
    return log_step_sizes(*shape).exp().expm1().log()


def fresh_mamba1(
    path: str, width: int, inner: int, state: int, rank: int, taps: int = 4, sides: Sequence[str] = ("",)
) -> Mamba1Mixer:
    parts = nn.Module()
    parts.in_proj, parts.out_proj = nn.Linear(width, 2 * inner, bias=False), nn.Linear(inner, width, bias=False)
    for side in sides:
        dt_proj = nn.Linear(rank, inner)
        dt_proj.bias = nn.Parameter(step_size_bias(inner))
        parts.add_module(f"conv1d{side}", nn.Conv1d(inner, inner, taps, groups=inner))
        parts.add_module(f"x_proj{side}", nn.Linear(inner, rank + 2 * state, bias=False))
        parts.add_module(f"dt_proj{side}", dt_proj)
        parts.register_parameter(f"A{side}_log", nn.Parameter(torch.arange(1.0, state + 1).log().repeat(inner, 1)))
        parts.register_parameter(f"D{side}", nn.Parameter(torch.ones(inner)))
    return Mamba1Mixer(parts, path)


def fresh_mamba2(path: str, width: int, inner: int, state: int, taps: int = 4) -> Mamba2Mixer:
    heads, convolved = inner // math.gcd(inner, _HEAD_WIDTH), inner + 2 * state
    parts: Any = nn.Module()
    parts.in_proj = nn.Linear(width, inner + convolved + heads, bias=False)
    parts.conv1d = nn.Conv1d(convolved, convolved, taps, groups=convolved)
    parts.out_proj = nn.Linear(inner, width, bias=False)
    parts.dt_bias, parts.D = nn.Parameter(step_size_bias(heads)), nn.Parameter(torch.ones(heads))
    parts.A_log = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
    parts.norm = nn.Module()
    parts.norm.weight, parts.norm.variance_epsilon = nn.Parameter(torch.ones(inner)), 1e-5
    parts.n_groups, parts.ssm_state_size, parts.time_step_limit = 1, state, (0, math.inf)
    return Mamba2Mixer(parts, path)
