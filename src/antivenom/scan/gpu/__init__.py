"""The scan on a GPU. Triton is imported on first use, and no kernel serves before it has matched the reference."""

import functools
import warnings

import torch
from torch import Tensor

from antivenom.core.errors import first_line
from antivenom.core.operands import Operands, Scanned
from antivenom.scan.gpu.self_check import Backend, Variant, fault
from antivenom.scan.reference import reference_scan


def runs_on_gpu(state: Tensor, *tensors: Tensor | None) -> bool:
    return state.is_cuda and all(
        t is None or (t.device == state.device and t.dtype == torch.float32) for t in (state, *tensors)
    )


def gpu_scan(ops: Operands, state: Tensor, record: bool, paired: bool) -> Scanned:
    return trusted_backend(state.device, Variant.of(ops, record, paired))(ops, state, record, paired)


@functools.cache
def trusted_backend(device: torch.device, variant: Variant) -> Backend:
    try:
        from antivenom.scan.gpu.fused import triton_scan

        problem = fault(triton_scan, device, variant)
    except Exception as error:  # no Triton, no C compiler for its launcher, or a GPU that it does not support
        problem = f"{type(error).__name__}: {first_line(error)}"
    if problem is None:
        return triton_scan
    warnings.warn(
        f"The Triton scan failed its check on {device} ({problem}). Plain PyTorch runs in its place, "
        "which is right but far slower and takes far more memory.",
        RuntimeWarning,
        stacklevel=1,
    )
    return reference_scan
