"""Measures of states, gains and memory, and the statistics that go with them. docs/measures.md defines each."""

from antivenom.measure.amplification import Amplification, input_amplification, largest_gain, state_amplification
from antivenom.measure.divergence import Divergence, compare_runs, delayed_stiv, stiv
from antivenom.measure.gates import discretisation_gap, gate_activity, half_lives
from antivenom.measure.spectrum import DiagonalSystem, exact_system, frozen_system
from antivenom.measure.statistics import (
    auroc_interval,
    holm,
    mean_interval,
    paired_p_value,
    ratio_interval,
    wilson_interval,
)

__all__ = [
    "Amplification",
    "DiagonalSystem",
    "Divergence",
    "auroc_interval",
    "compare_runs",
    "delayed_stiv",
    "discretisation_gap",
    "exact_system",
    "frozen_system",
    "gate_activity",
    "half_lives",
    "holm",
    "input_amplification",
    "largest_gain",
    "mean_interval",
    "paired_p_value",
    "ratio_interval",
    "state_amplification",
    "stiv",
    "wilson_interval",
]
