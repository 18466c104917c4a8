"""Memory and gain at each site, on the user's data. These describe the model; they accuse it of nothing."""

from dataclasses import replace

import torch

from antivenom.core.operands import FixedOperands, Operands
from antivenom.core.results import SiteProfile
from antivenom.core.target import NO_POSITION, Record, Target
from antivenom.core.tasks import Task
from antivenom.measure.amplification import largest_gain
from antivenom.measure.gates import half_lives
from antivenom.measure.spectrum import LinearSystem, exact_system, frozen_system
from antivenom.scan import scan

_ITEMS = 4
_LONGEST_MATRIX = 1024  # finite-length figures take the cube of this in time
_POWER_ITERATIONS = 12
_FREQUENCIES = 0.5 * torch.logspace(-4, 0, 25, dtype=torch.float64)


def survey(target: Target, task: Task, generator: torch.Generator) -> dict[str, SiteProfile]:
    *_, few = task.batches(len(task))  # the longest
    trace = target.run(few.whole_inputs[:_ITEMS], record=Record(operands=True), positions=NO_POSITION).trace
    return {name: _profile(site.operands, generator) for name, site in trace.items() if site.operands is not None}


def _profile(ops: Operands | FixedOperands, generator: torch.Generator) -> SiteProfile:
    length, lives = min(ops.x.shape[1], _LONGEST_MATRIX), half_lives(ops)
    system: LinearSystem
    if isinstance(ops, Operands):
        system, step_sizes, ops = frozen_system(ops), ops.step_sizes, replace(ops, z=None)
    else:
        system, step_sizes = exact_system(ops.system), ops.system.dt
    gains, frequencies = system.peak()
    channel = int(gains.argmax())
    loudest, frequency = system.channel(channel), float(frequencies[channel])
    cosine, square, worst = map(float, loudest.peak_outputs(frequency, length))
    jacobian = largest_gain(lambda x: scan(replace(ops, x=x)).y, ops.x, generator, _POWER_ITERATIONS)
    return SiteProfile(
        mean_step_size=float(step_sizes.mean()),
        half_life_median=float(lives.median()),
        half_life_p95=float(lives.quantile(0.95, interpolation="nearest")),
        half_life_max=float(lives.max()),
        peak_gain=float(gains[channel]),
        peak_frequency=frequency,
        finite_length_gain=float(loudest.finite_length_gain(length)),
        jacobian_gain=float(jacobian.max()),
        peak_output_cosine=cosine,
        peak_output_square=square,
        peak_output_worst=worst,
        frequencies=_FREQUENCIES.tolist(),
        gains=system.gain(_FREQUENCIES).amax(0).tolist(),
    )
