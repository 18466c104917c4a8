"""The defences of a hardened model, as they are stored with its weights; and what `harden` is told."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from antivenom.core.choices import Defence
from antivenom.core.recipe import Count, Tuning
from antivenom.core.results import Applied

Positive = Annotated[float, Field(gt=0)]
Frequency = Annotated[float, Field(ge=0, le=0.5)]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BandStop(_Stored):
    bands: Annotated[list[tuple[Frequency, Frequency]], Field(min_length=1, max_length=16)]  # in cycles per step
    centre: list[float]  # of each channel; the filter acts on departures from it


class Projection(_Stored):
    centre: list[float]
    removed: list[list[float]]  # orthonormal directions, in which every embedding becomes the centre


class Temperatures(_Stored):
    lengths: list[int]  # each temperature but the last holds up to its length
    values: list[Positive]


class Threshold(_Stored):
    """On a log scale: a block of ordinary steps passes `base` at a known rate, which falls by e with each `slope`."""

    base: float
    slope: Annotated[float, Field(ge=0)]


class Trajectory(_Stored):
    scales: list[list[Positive]]  # by window and entry, the largest ordinary change
    threshold: Threshold


class Capacity(_Stored):
    projection: list[list[float]]  # (entries, dimensions)
    usual: list[float]  # of each statistic
    spread: list[Positive]
    threshold: Threshold


class Watched(_Stored):
    entries: dict[str, list[tuple[int, int]]]  # by site, each a channel and a place in its state
    centre: list[float]
    spread: list[Positive]
    trajectory: Trajectory | None = None
    capacity: Capacity | None = None


class Defences(_Stored):
    applied: list[Applied] = Field(default_factory=list)
    band_stop: BandStop | None = None
    projection: Projection | None = None
    temperatures: Temperatures | None = None
    watched: Watched | None = None


class HardenPlan(Tuning):
    """Whatever is None is chosen to suit the model. docs/hardening.md gives the choices."""

    defences: list[Defence] | None = None
    epsilon: Positive = 3
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    length: Annotated[Count, Field(ge=16, le=65_536)] | None = None  # that the model was trained at
