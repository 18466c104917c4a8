"""Exponentials and activations on `Lanes`, accurate to float32 rounding."""

import math

from antivenom.scan.lanes import Lanes, at_least, at_most, low_bits_as_exponent
from antivenom.scan.launch import inlined

LOG2_E = math.log2(math.e)
_LN_2 = math.log(2)
# Adding this rounds to an integer and leaves it, with float32's exponent bias, in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127


@inlined
def exp2_parts(power: Lanes) -> tuple[Lanes, Lanes]:
    """`(scale, excess)` with 2**power = scale * (1 + excess), where scale is a whole power of two.

    Near power 0, forming 1 + excess would round away most of a slow decay rate, and the error would
    compound at each step. Callers multiply by the two parts in turn.
    """
    power = at_most(at_least(power, -127.0), 128.0)  # these ends give a scale of 0 and of Inf
    shifted = power + _ROUNDER
    r = power - (shifted - _ROUNDER)
    # A least-squares fit of (2**r - 1) / r at Chebyshev nodes of [-1/2, 1/2]; relative error 2e-8.
    series = ((1.54614475e-4 * r + 1.3387043e-3) * r + 9.61805667e-3) * r + 5.55036906e-2
    return low_bits_as_exponent(shifted), ((series * r + 0.240226509) * r + _LN_2) * r


@inlined
def exp(value: Lanes) -> Lanes:
    scale, excess = exp2_parts(value * LOG2_E)
    return scale * (1.0 + excess)


@inlined
def sigmoid(value: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - value))


@inlined
def silu(value: Lanes) -> Lanes:
    return value * sigmoid(value)


@inlined
def silu_slope(value: Lanes) -> Lanes:
    gate = sigmoid(value)
    return gate * (1.0 + value * (1.0 - gate))


@inlined
def softplus(value: Lanes) -> Lanes:
    """max(v, 0) + log(1 + e) with e = exp(-|v|), by the series of 2 atanh(e / (2 + e))."""
    e = exp(at_most(value, 0.0 - value))
    s = e / (2.0 + e)
    q = s * s
    series = ((((q * (2 / 13) + 2 / 11) * q + 2 / 9) * q + 2 / 7) * q + 2 / 5) * q + 2 / 3
    return at_least(value, 0.0) + (series * q + 2.0) * s
