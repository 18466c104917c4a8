"""All that is kept of a stream between requests."""

from dataclasses import dataclass
from typing import Literal, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.streams.replies import Reply

_OUTPUT, _FACTS = "/output", "/facts"


class Facts(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    reply: Reply  # to the latest request, for a retry of it
    request: str = ""  # a keyed digest of that request
    pending: str = ""  # the end of the text, which more text could tokenise differently
    recent: list[int] = []  # the latest tokens, after which new ones are decoded
    readings: list[float] | None = None  # the latest of each channel, which fill gaps


@dataclass(frozen=True)
class State:
    facts: Facts
    carry: Carry | None = None  # None until something is read
    output: Tensor | None = None  # after the carry's last step

    @property
    def step(self) -> int:
        return self.facts.reply.next_step

    @property
    def nbytes(self) -> int:
        numbers = sum(len(each.values or ()) + 16 * len(each.top or ()) for each in self.facts.reply.outputs)
        held = (self.carry.nbytes if self.carry else 0) + (0 if self.output is None else self.output.nbytes)
        return held + 32 * numbers + 4096

    def tensors(self) -> dict[str, Tensor]:
        return {} if self.carry is None else {name: tensor.contiguous() for name, tensor in self.carry.shared().items()}

    def serialised(self) -> bytes:
        facts = torch.frombuffer(bytearray(self.facts.model_dump_json().encode()), dtype=torch.uint8)
        output = {} if self.output is None else {_OUTPUT: self.output.contiguous()}
        return safetensors.torch.save(self.tensors() | output | {_FACTS: facts})

    @classmethod
    def parsed(cls, content: bytes) -> Self:
        tensors = safetensors.torch.load(content)
        facts, output = Facts.model_validate_json(tensors.pop(_FACTS).numpy().tobytes()), tensors.pop(_OUTPUT, None)
        return cls(facts, Carry(tensors) if tensors else None, output)
