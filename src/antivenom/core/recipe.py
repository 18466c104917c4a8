"""What `train` can be told, and what it reports."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from antivenom.core.choices import Discretisation, Family, Goal, Init
from antivenom.core.results import Estimate

Count = Annotated[int, Field(ge=1)]


class Recipe(BaseModel):
    """Whatever is None is chosen to suit the data. docs/training.md gives the choices."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    family: Family | None = None
    goal: Goal | None = None
    width: Count | None = None
    depth: Count | None = None
    state: Count | None = None
    init: Init | None = None
    discretisation: Discretisation | None = None
    dropout: float | None = None
    steps: Count | None = None
    batch: Count | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    length: Annotated[int, Field(ge=2)] = 256
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    keep_last: bool = Field(default=False, exclude_if=lambda value: not value)  # and not the best that validated
    augment: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Tuning(BaseModel):
    """Further training of a model that exists."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: Count | None = None
    batch: Count | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    augment: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Progress(BaseModel):
    step: int
    training_loss: float
    validation_loss: float


class Training(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    schema_version: Literal[1] = 1
    key: str  # a digest of the data and the recipe
    data: str
    recipe: Recipe
    parameters: int
    items: dict[str, int]  # by split
    notes: list[str]
    history: list[Progress]
    kept_step: int
    seconds: float
    scores: dict[str, Estimate]  # on the test split
