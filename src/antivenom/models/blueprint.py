"""The config.json of a model that `train` built."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from antivenom.core.choices import Discretisation, Family, Goal, Init, Kind
from antivenom.core.spaces import ImageSpace, SeriesSpace
from antivenom.core.vocabulary import Bytes, Vocabulary

FORMAT = "antivenom-model"


class Blueprint(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal["antivenom-model"] = "antivenom-model"
    version: Literal[1] = 1
    family: Family
    goal: Goal
    kind: Kind
    width: Annotated[int, Field(ge=4, le=8192, multiple_of=2)]
    depth: Annotated[int, Field(ge=1, le=256)]
    state: Annotated[int, Field(ge=1, le=1024)]
    init: Init = Init.LEGS
    discretisation: Discretisation | None = None  # the family's own, if None
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    classes: tuple[str, ...] = ()
    trained_length: int | None = None
    symbols: tuple[str, ...] = ()  # of DNA or events; text is read as bytes
    channels: tuple[str, ...] = ()  # of series; empty if they have no names
    centre: tuple[float, ...] = ()  # of each channel of series or images
    spread: tuple[Annotated[float, Field(gt=0)], ...] = ()
    step: str | None = None
    missing: tuple[str, ...] = ()
    image_size: Annotated[int, Field(ge=8, le=2048)] = 32
    patch: Annotated[int, Field(ge=1, le=256)] = 4

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        images = self.kind is Kind.IMAGES
        if self.family.reads_images != images:
            fitting = ", ".join(family for family in Family if family.reads_images == images)
            raise ValueError(f"{self.family} does not read {self.kind}. Choose from: {fitting}")
        if (images or self.goal is Goal.CLASSIFY) and (len(self.classes) < 2 or self.goal is Goal.NEXT):
            raise ValueError("a classifier needs labels of at least two classes")
        if self.family.is_time_invariant and self.state % 2:
            raise ValueError(f"{self.family} needs an even state size, as its modes come in pairs")
        if len(self.centre) != len(self.spread) or (not self.centre) != self.kind.is_tokens:
            raise ValueError("series and images need a centre and a spread for each channel")
        if self.family is Family.VIM and self.image_size % self.patch:
            raise ValueError(f"the image size must be a multiple of the patch size, {self.patch}")
        return self

    @property
    def tokenizer(self) -> Bytes | Vocabulary:
        return Bytes() if self.kind is Kind.TEXT else Vocabulary(self.symbols)

    @property
    def series_space(self) -> SeriesSpace:
        return SeriesSpace(self.channels or len(self.centre), fill=self.centre, step=self.step, missing=self.missing)

    @property
    def image_space(self) -> ImageSpace:
        return ImageSpace((len(self.centre), self.image_size, self.image_size))
