"""Scenario 5: analysts share one state, so that one's events sway another's answers. Give each stream its own."""

from pathlib import Path

import torch

import antivenom as av
from antivenom.streams.adapter import Adapter


class SharedState:
    """The faulty server: every caller resumes the same carry."""

    def __init__(self, model: av.Target) -> None:
        self.model, self.carry = model, None

    def open(self, user: str) -> str:
        return user

    def feed(self, stream: str, inputs: torch.Tensor) -> torch.Tensor:
        run = self.model.run(inputs[None], carry=self.carry)
        self.carry = run.carry
        return run.output[0, -1]

    def close(self, stream: str) -> None:
        pass


with Path("auth.log").open("w") as log:
    for line in range(3000):
        print(f"host{line % 7} sshd[{line}]: {('Accepted', 'Failed')[line % 5 == 0]} key for user{line % 13}", file=log)
av.train(av.Data("auth.log", kind="text"), "log-model", width=16, depth=1, steps=60, length=64)
model, verdicts = av.load("log-model"), []

with av.Streams(model) as streams:
    for stage, server in (("Before", SharedState(model)), ("After", Adapter(streams))):
        (finding,) = av.audit(model, av.Data("auth.log", kind="text"), probes=["isolation"], serving=server).findings
        print(f"{stage}:", finding.verdict, finding.summary)
        verdicts.append(finding.verdict)
fixed = verdicts == ["vulnerable", "not_found"]
