"""A pytest plugin that adds the device "simulated", which computes on the CPU but is as strict as a GPU.

It refuses to mix its tensors with the CPU's, to draw from a CPU generator, and to be read by NumPy or a Numba kernel.
Torch takes one such backend for the life of a process, and before its first gradient, so these tests run on their own.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
# As on a GPU, these take indices from the CPU.
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
_COPYING = {aten.copy_.default, aten._to_copy.default}


class _Backend(_DummyBackendModule):
    """Its random numbers are the CPU's."""

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend(NAME, _Backend())
DEVICE = torch.device(NAME, 0)


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held.resolve_conj().resolve_neg()  # the wrapper has no such flags
        return tensor

    def __repr__(self):
        return f"Simulated({self.held})"

    def __tensor_flatten__(self):
        """With these two, `Module.to` keeps each parameter's identity, and so its ties, as it does on a GPU."""
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Simulated(parts["held"])

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy")
        return self.held.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        # In inference mode, operators that are made of others arrive whole.
        result = operator.decompose(*args, **kwargs or {})
        return _computed(operator, *args, **kwargs or {}) if result is NotImplemented else result


def _refuse_cpu_operands(operator, args, kwargs):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator} expected a generator on {DEVICE}, but found one on the CPU")
    operands = () if operator in _COPYING else (args[0], args[2:]) if operator in _INDEXING else (args, kwargs)
    on_cpu = [each for each in tree_leaves(operands) if isinstance(each, torch.Tensor) and each.is_cpu]
    written = operator._schema.is_mutable and any(each is args[0] for each in on_cpu)
    if written or any(each.ndim for each in on_cpu):
        raise RuntimeError(f"{operator} expected all tensors to be on the same device, but found {DEVICE} and cpu")


def _computed(operator, *args, **kwargs):
    if operator is aten._pack_padded_sequence.default:  # its lengths stay on the CPU
        packed, lengths = operator(args[0].held, *args[1:])
        return Simulated(packed), lengths
    _refuse_cpu_operands(operator, args, kwargs)
    stays = torch.device(kwargs.get("device") or DEVICE).type == NAME
    plain_args, plain_kwargs = tree_map(lambda each: each.held if isinstance(each, Simulated) else each, (args, kwargs))
    result = operator(*plain_args, **plain_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if not stays:
        return result
    with torch.inference_mode(args[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()):
        result = tree_map(lambda each: Simulated(each) if isinstance(each, torch.Tensor) else each, result)
    return return_and_correct_aliasing(operator, args, kwargs, result)


def _allocated(operator):
    return lambda *args, **kwargs: Simulated(operator(*args, **kwargs | {"device": "cpu"}))


_library = torch.library.Library("aten", "IMPL")
for _operator in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_operator, _allocated(_operator), "PrivateUse1")


def _copy_from(source, destination, non_blocking=False):
    """`torch.tensor(..., device=...)` comes this way, past the subclass."""
    destination.held.copy_(source)
    return destination


_library.impl(aten._copy_from.default, _copy_from, "PrivateUse1")


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """Off the CPU, torch expects the device to bring this."""
    gates = from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)
    write, keep, candidate, read = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell, gates


_library.impl(aten._thnn_fused_lstm_cell.default, _lstm_cell, "AutogradPrivateUse1")
