import sys

import pytest
import torch

from antivenom import scan
from antivenom.core.moving import CPU, moved
from antivenom.core.operands import Scanned


@pytest.fixture(scope="session", autouse=True)
def device():
    if simulation := sys.modules.get("support.simulated_device"):
        return str(simulation.DEVICE)
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, or `-p support.simulated_device`")
    return "cuda:0"


@pytest.fixture
def quick_scans(monkeypatch):
    """The simulated device borrows the CPU's kernels, as stepping through the reference on it takes minutes."""
    reference = scan.reference_scan

    def borrowed(ops, state, record, paired):
        if state.is_cpu:
            return reference(ops, state, record, paired)
        assert {tensor.device for tensor in ops.tensors if tensor is not None} == {state.device}
        return Scanned(*moved(scan.scan(*moved((ops, state), CPU), record=record, paired=paired), state.device))

    monkeypatch.setattr(scan, "reference_scan", borrowed)
