"""Compiling kernels, and running them on torch's threads."""

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Below this many elementary updates, waking a second thread costs more than it saves.
_WORK_PER_THREAD = 100_000
_ABSENT = [np.empty((0,) * ndim, np.float32) for ndim in range(6)]
_SOFT_PAUSE = 1
_TeamBody = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# Helpers allocate nothing. With reference counts on, threads would contend for each array's counter.
inlined: Callable[[Callable[..., Any]], Any] = numba.njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function(first_task, last_task, ...)` on first use, and cache it on disk."""
    compile_ = functools.partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return compile_(cache=True)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return compile_()


def runs_on_kernels(*tensors: Tensor | None) -> bool:
    return all(t is None or (t.is_cpu and t.dtype == torch.float32) for t in tensors)


class _NoContext:
    """Stands in for autograd's context when no gradient can be asked for."""

    needs_input_grad = (False,) * 3

    def save_for_backward(self, *_: Any) -> None:
        pass

    set_materialize_grads = save_for_backward


def apply(function: Any, *arguments: Any) -> Any:
    """`function.apply`, whose bookkeeping takes as long as a small layer's arithmetic, only where it is needed."""
    return function.apply(*arguments) if torch.is_grad_enabled() else function.forward(_NoContext(), *arguments)


def as_array(tensor: Tensor | None, ndim: int = 3) -> np.ndarray:
    """A kernel's view of a tensor. An absent one is empty, so that one compiled kernel serves every call."""
    if tensor is None:
        return _ABSENT[ndim]
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def spread(compiled: Any, tasks: int, work: int, *args: Any) -> None:
    """Run tasks 0 to `tasks` of a kernel. Tasks write apart, so results do not depend on the thread count."""
    threads = min(torch.get_num_threads(), tasks, work // _WORK_PER_THREAD)
    if not compiled.overloads:
        compiled(0, 0, *args)  # compile on the calling thread, where Ctrl-C works
    if threads <= 1:
        compiled(0, tasks, *args)
        return
    shares = [(tasks * i // threads, tasks * (i + 1) // threads) for i in range(threads)]
    start_team = _torch_openmp()
    if start_team is None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda share: compiled(*share, *args), shares))
        return

    unclaimed, finished = iter(shares), []

    def claim_shares(_: object) -> None:
        for share in unclaimed:
            compiled(*share, *args)
            finished.append(share)

    # A smaller team than torch's would make OpenMP stop threads, then start them again.
    start_team(_TeamBody(claim_shares), None, torch.get_num_threads(), 0)
    if len(finished) < threads:
        raise RuntimeError("A kernel thread failed; its error is printed above.")


@functools.cache
def _torch_openmp() -> Any:
    """The entry point of the OpenMP runtime that torch is linked to, if it has the GNU interface.

    Torch's workers spin for milliseconds after each operation, so a second pool would fight them for cores.
    """
    start_team = _torch_symbol("GOMP_parallel")
    if start_team is not None:
        start_team.argtypes = [_TeamBody, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        start_team.restype = None
    return start_team


def dismiss_team() -> None:
    """Stop the OpenMP threads that work for the calling thread; they return when it next needs them.

    While an idle team exists, the busy one sleeps between operations instead of spinning, which slows small steps.
    """
    if (pause := _torch_symbol("omp_pause_resource_all")) is not None:
        pause(_SOFT_PAUSE)


@functools.cache
def _torch_symbol(name: str) -> Any:
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)
