"""The interpreter accepts code that the compiler refuses, so each kernel is also compiled for an H100, without one."""

from types import SimpleNamespace

import pytest
import torch
from support.variants import EVERY_VARIANT, MAMBA1, MAMBA2, PLAIN, VMAMBA

from antivenom.scan.gpu.self_check import errors

triton = pytest.importorskip("triton")
fused = pytest.importorskip("antivenom.scan.gpu.fused")
pytestmark = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="the interpreter replaces the compiler")
SHARED_MEMORY = 48 * 1024  # what a block gets on any NVIDIA GPU


@pytest.fixture
def compiled(monkeypatch):
    """From a variant and a shape to the kernels that a forward and backward pass would launch."""
    driver = SimpleNamespace(
        get_current_device=lambda: "absent",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    launched, run = [], triton.JITFunction.run
    monkeypatch.setattr(
        triton.JITFunction, "run", lambda *given, **named: launched.append(run(*given, **named | {"warmup": True}))
    )

    def kernels_for(variant, *shape):
        launched.clear()
        errors(fused.triton_scan, torch.device("cpu"), variant, variant.sample(*shape))
        return list(launched)

    return kernels_for


@pytest.mark.parametrize("variant", dict.fromkeys([PLAIN, MAMBA1, MAMBA2, VMAMBA, *EVERY_VARIANT]), ids=str)
def test_every_variant_compiles_to_machine_code(variant, compiled):
    kernels = compiled(variant, 2, 3, 1, 3)
    assert [kernel.name for kernel in kernels] == ["forward", "backward"]
    for kernel in kernels:
        assert kernel.asm["cubin"].startswith(b"\x7fELF") and ".target sm_90" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_MEMORY


def test_the_binary_that_is_checked_serves_every_shape(compiled):
    shapes = (4, 37, 2, 11), (1, 1, 1, 1), (16, 64, 16, 16)
    assert len({tuple(kernel.hash for kernel in compiled(MAMBA1, *shape)) for shape in shapes}) == 1
