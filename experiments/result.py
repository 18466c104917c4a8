"""What an experiment leaves: format version 1 of its JSON."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

Number = Annotated[float, AfterValidator(lambda value: float(f"{value:.5g}"))]


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="strings")


class Figure(_Stored):
    value: Number
    low: Number
    high: Number
    n: int
    by_seed: list[Number] = []
    unit: str = ""  # "%" and "points" are stored as fractions


class Comparison(_Stored):
    """Whether a figure lies on one side of a value."""

    what: str
    figure: Figure
    side: Literal["above", "below"]
    value: Number
    p: Number

    @property
    def holds(self) -> bool:
        return self.figure.low > self.value if self.side == "above" else self.figure.high < self.value

    @property
    def fails(self) -> bool:
        return self.figure.high < self.value if self.side == "above" else self.figure.low > self.value


class Claim(_Stored):
    text: str
    where: str  # in the paper
    paper: str
    status: Literal["measured", "predicted", "derived", "argued"]
    model: str = ""
    test: Comparison | None = None
    asserts_effect: bool = False  # so that to contradict it is a null result
    control: Comparison | None = None
    not_run: str = ""  # why there is no test


class Table(_Stored):
    caption: str
    header: list[str]
    rows: list[list[Figure | str]]


class Chart(_Stored):
    title: str
    x_label: str
    y_label: str
    x: list[Number] | list[str]
    lines: dict[str, list[Figure | None]]
    log_x: bool = False
    log_y: bool = False


class Summary(_Stored):
    title: str
    method: str
    tables: list[Table]
    chart: Chart
    claims: list[Claim] = []


class Result(_Stored):
    schema_version: Literal[1] = 1
    name: str
    scale: str
    own_inputs: list[str] = []  # the names of the user's models and data
    summary: Summary
