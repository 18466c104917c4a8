"""What a request on a stream returns."""

from pydantic import BaseModel, Field

_PROVISIONAL = "It is of an unfinished word, which the next request reads again"


class Answer(BaseModel):
    index: int = Field(description="A token's id, or a class's")
    name: str | None
    probability: float


class Output(BaseModel):
    position: int = Field(description="Of the step that it follows")
    provisional: bool = Field(description=_PROVISIONAL)
    top: list[Answer] | None = Field(default=None, description="The likeliest next tokens, or classes")
    values: list[float] | None = Field(default=None, description="A forecast, or all the logits")


class Alert(BaseModel):
    monitor: str
    position: int = Field(description="The first step of this request, counted in the stream, that was flagged")
    provisional: bool = Field(description=_PROVISIONAL)
    score: float | None = Field(description="Over 1; null if the monitor failed")


class Reply(BaseModel):
    stream: str
    next_step: int = Field(description="The `step` that the next request must carry")
    position: int = Field(description="Tokens or samples read since the last reset")
    outputs: list[Output] = []
    scores: dict[str, float | None] = Field(default={}, description="Each monitor's highest in this request")
    alerts: list[Alert] = []
    tokens: list[int] | None = Field(default=None, description="Those generated")
    text: str | None = None
    samples: list[list[float]] | None = None
    log_head: str | None = Field(default=None, description="The audit log's head, if this request wrote to it")
