"""What a caller can ask of a stream."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_FAST = Field(fail_fast=True)  # or a body full of errors would hold the server up
_Samples = Annotated[list[Annotated[list[float | None], _FAST]], _FAST]


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    step: Annotated[int, Field(ge=0, lt=2**53, description="The last reply's `next_step`. A retry repeats it.")]


class Feed(Request):
    text: str | None = None
    tokens: Annotated[list[int], _FAST] | None = None
    samples: Annotated[_Samples | None, Field(description="By step and channel; null is a gap")] = None
    top: Annotated[int, Field(ge=0, le=100, description="How many answers to give; 0 gives all the logits")] = 5
    every_step: Annotated[bool, Field(description="An output after each step, and not only the last")] = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(given is not None for given in (self.text, self.tokens, self.samples)) != 1:
            raise ValueError("give one of text, tokens and samples")
        if self.text is not None:
            self.text.encode()  # refuses half of a character
        return self


class Generate(Request):
    count: Annotated[int, Field(ge=1, description="Tokens, or forecast samples. They become part of the stream.")] = 16
    temperature: Annotated[float, Field(ge=0, le=100, description="0 takes the likeliest")] = 0
    seed: Annotated[int | None, Field(ge=0, lt=2**53)] = None
