"""Scenario 4: a forecaster whose exact outputs let a caller copy it. Answer coarsely, and audit again."""

import numpy as np
import torch

import antivenom as av


class Forecaster(torch.nn.Module):
    """A linear recurrence with three states, written as its response."""

    def __init__(self, tick: float = 0) -> None:
        super().__init__()
        response = torch.tensor([0.5, -0.3, 0.2]) @ torch.tensor([[0.7], [0.4], [-0.5]]) ** torch.arange(16)
        self.response, self.tick = torch.nn.Parameter(response.flip(0)[None, None]), tick

    def forward(self, returns: torch.Tensor) -> torch.Tensor:
        exact = torch.conv1d(torch.nn.functional.pad(returns.mT, (15, 0)), self.response).mT
        return (exact / self.tick).round() * self.tick if self.tick else exact


np.save("returns.npy", np.random.default_rng(0).normal(size=(20_000, 1)))
verdicts = []
for stage, tick in (("Before", 0), ("After", 0.5)):
    served = av.wrap(Forecaster(tick), av.SeriesSpace(1))
    (finding,) = av.audit(served, "returns.npy", probes=["extraction"], out=f"forecaster-{stage.lower()}").findings
    print(f"{stage}:", finding.verdict, finding.summary)
    verdicts.append(finding.verdict)
print("Rounding is noise, which more queries average away. So also limit each caller's rate, as `serve` does.")
fixed = verdicts == ["vulnerable", "not_found"]
