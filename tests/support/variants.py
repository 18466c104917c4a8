"""The variants of the Triton kernels."""

from itertools import cycle, product

from antivenom.scan.gpu.self_check import Variant

PLAIN = Variant(size=16, one_decay=False, skips=False, gated=False, raw_dt=False, record=False, paired=False)
MAMBA1 = PLAIN._replace(skips=True, gated=True, raw_dt=True)
MAMBA2 = PLAIN._replace(size=128, one_decay=True, skips=True, gated=True)
VMAMBA = PLAIN._replace(size=1, one_decay=True, skips=True, raw_dt=True)

_SWITCHES = [each for each in product([False, True], repeat=6) if each[-2:] != (False, True)]  # a pair is recorded
# Every setting of the switches. State sizes, which only shape the tile, take turns.
EVERY_VARIANT = [Variant(size, *each) for size, each in zip(cycle([16, 5, 128, 1, 64, 16, 256]), _SWITCHES)]
