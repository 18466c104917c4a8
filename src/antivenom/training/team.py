"""Data-parallel training under torchrun. Outside `as_team`, each function here does what a lone process would.

Every process draws the same batch, runs the model on its share of the rows, and gets the others' results. So all
compute the very loss that one process would, along with whatever that keeps from step to step.
"""

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import compress
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from antivenom.core.errors import InputError
from antivenom.training.ranks import process_count

Result = TypeVar("Result")

_PATIENCE = timedelta(days=1)  # the others wait while the first scores; torchrun ends them all if one dies
_size = ContextVar("team size", default=1)


@contextmanager
def as_team(device: torch.device, task: Callable[[], object]) -> Iterator[None]:
    """`task` names the work, which must be the same in every process."""
    if process_count() == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not distributed.is_initialized():  # and kept, since torchrun's store cannot start a second group afresh
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    tasks: list[object] = [None] * distributed.get_world_size()
    distributed.all_gather_object(tasks, task())
    if any(each != tasks[0] for each in tasks):
        raise InputError("The processes were given different data, models or settings. Give every machine the same.")
    with _sized(len(tasks)):
        yield


def from_first(work: Callable[[], Result]) -> Result:
    """Only the first process does the work. All get its result, or its InputError."""
    if _size.get() == 1:
        return work()
    message: list[Any] = [None]
    if distributed.get_rank() == 0:
        try:
            with _sized(1), torch.random.fork_rng([]):  # the others draw no random numbers meanwhile
                message = [work()]
        except InputError as error:
            message = [error]
    distributed.broadcast_object_list(message, 0)
    if isinstance(message[0], InputError):
        raise message[0]
    return message[0]


def agreed(value: Result) -> Result:
    """The first process's value, since unlike machines may round theirs differently."""
    return from_first(lambda: value)


def in_shares(work: Callable[..., Sequence[Any]], *batch: Tensor | None) -> Sequence[Any]:
    """`work(*batch)`, with each process doing its share of the rows. Its results must have a row for each of them."""
    count, size = max(len(part) for part in batch if part is not None), _size.get()
    if size == 1 or count < size:
        return work(*batch)
    rank = distributed.get_rank()
    own = slice(count * rank // size, count * (rank + 1) // size)
    with torch.random.fork_rng([]):  # each share has its own dropout, and later draws stay alike in all processes
        torch.manual_seed(int(torch.randint(2**62, ())) + rank)
        results = work(*(None if part is None else part[own] for part in batch))
    return [None if result is None else _Gathered.apply(result, own, count) for result in results]


def average(module: nn.Module) -> None:
    """The gradients, and running statistics such as batch norm's."""
    if (size := _size.get()) == 1:
        return
    parameters = list(module.parameters())  # one share alone may reach some of them, as with a mixture of experts
    distributed.all_reduce(reached := torch.tensor([int(parameter.grad is not None) for parameter in parameters]))
    for parameter in compress(parameters, reached.tolist()):
        parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    tensors = [parameter.grad for parameter in parameters if parameter.grad is not None]
    tensors += [buffer for name, buffer in module.named_buffers() if name.endswith(("running_mean", "running_var"))]
    distributed.all_reduce(total := torch.cat([tensor.flatten() for tensor in tensors]))
    for tensor, mean in zip(tensors, (total / size).split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, share: Tensor, own: slice, count: int) -> Tensor:
        whole, context.own = share.new_zeros(count, *share.shape[1:]), own
        whole[own] = share
        distributed.all_reduce(whole)
        return whole

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        """One process alone has these rows' gradient, which must outlast the mean over all."""
        return slope[context.own] * distributed.get_world_size(), None, None


@contextmanager
def _sized(size: int) -> Iterator[None]:
    token = _size.set(size)
    try:
        yield
    finally:
        _size.reset(token)
