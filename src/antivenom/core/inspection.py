"""What `inspect` produces, as versioned data."""

from typing import Literal

from antivenom.core.choices import Severity
from antivenom.core.results import Finding, Value, exit_status

HALF_LIFE_DECADES = range(-1, 10)  # the histogram's bins start at these powers of ten; its ends take what lies beyond


class InspectedSite(Value):
    """docs/inspect.md defines each figure."""

    name: str
    path: str
    direction: str
    family: str
    channels: int
    state_size: int
    stable: bool
    largest_pole: float
    half_life_median: float
    half_life_p95: float
    half_life_max: float
    half_life_counts: list[int]
    peak_gain: float
    peak_frequency: float
    stiffness: float
    eigenvector_condition: float
    poles: list[tuple[float, float]]  # a sample that includes the slowest, as (half-life, frequency)


class Difference(Value):
    tensor: str
    change: Literal["added", "removed", "reshaped", "changed"]
    changed: int = 0
    entries: int = 0
    largest: float = 0
    where: str = ""
    slight: bool = False  # no more than a rounding step of the tensor's largest entry


class Inspection(Value):
    schema_version: Literal[1] = 1
    antivenom_version: str
    checkpoint: str
    reference: str | None
    tensors: int
    sites: list[InspectedSite]
    findings: list[Finding]
    differences: list[Difference]
    notes: list[str]

    def exit_status(self, fail_on: Severity) -> int:
        return exit_status(self.findings, fail_on)
