"""`Lanes`: a Numba type for a block of float32 values that lives in vector registers.

LLVM's loop vectoriser keeps to 256-bit registers and cannot hold a state in registers across steps, so the
kernels spell their vectors out. LLVM splits a `Lanes` into whatever registers the processor has. No
operation here assumes finite values: NaN and Inf pass through.

Numba's cache watches only a kernel's own file. After editing this one, run `make clean`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

# For annotations: these exist only inside compiled code.
Lanes: TypeAlias = Any
Buffer: TypeAlias = Any

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Four registers wide: enough independent chains to hide the latency of one recurrence step.
WIDTH = 64 if "+avx512f" in _FEATURES else 32 if "+avx2" in _FEATURES else 16

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_I32, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _FLOATS)


_LANES = _LanesType()


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **options)


def _broadcast(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, WIDTH)
    first = builder.insert_element(vector(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments as vectors, with numbers copied into every lane."""
    return [
        arg if kind == _LANES else _broadcast(builder, context.cast(builder, arg, kind, types.float32))
        for arg, kind in zip(args, signature.args, strict=True)
    ]


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), _broadcast(builder, builder.trunc(count, _I32)))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `array[index]`, for an intrinsic whose arguments start with those two."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1])
    item = cgutils.get_item_pointer(context, builder, signature.args[0], array, index)
    return builder.bitcast(item, _FLOATS.as_pointer())


def _index_type(array: Any) -> Any:
    return types.UniTuple(types.intp, array.ndim)


@intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` values from `array[index]` on; the other lanes are zero and their memory is not touched."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, live = _address(context, builder, signature, args), _first_lanes(builder, args[2])
        name = f"llvm.masked.load.v{WIDTH}f32.p0"
        return _call(builder, name, _FLOATS, address, _I32(4), live, _FLOATS(None))

    return _LANES(array, _index_type(array), types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Write the first `count` lanes to `array[index]` and on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, live = _address(context, builder, signature, args), _first_lanes(builder, args[2])
        _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), args[3], address, _I32(4), live)

    return types.void(array, _index_type(array), types.intp, _LANES), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for a block to be brought into the second-level cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        for offset in range(0, 4 * WIDTH, 64):
            line = builder.gep(start, [_I32(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))

    return types.void(array, _index_type(array)), emit


@intrinsic
def buffer_at(_: Any, workspace: Any, offset: Any) -> Any:
    """An indexable run of `Lanes`, `offset` blocks into `workspace`, which needs one spare block to align."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        size = cgutils.intp_t(4 * WIDTH)
        padding = builder.urem(builder.neg(builder.ptrtoint(data, cgutils.intp_t)), size)
        aligned = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [padding])
        return builder.gep(builder.bitcast(aligned, _FLOATS.as_pointer()), [args[1]])

    return types.CPointer(_LANES)(workspace, types.intp), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _LANES(number), lambda *call: _vectors(*call)[0]


@intrinsic
def keep_first(_: Any, value: Any, count: Any) -> Any:
    """`value` with every lane from `count` on set to zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_first_lanes(builder, args[1]), args[0], _FLOATS(None))

    return _LANES(_LANES, types.intp), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType()(-0.0)
        return _call(builder, name, ir.FloatType(), zero, args[0], fastmath=("reassoc",))

    return types.float32(_LANES), emit


@intrinsic
def low_bits_as_exponent(_: Any, value: Any) -> Any:
    """The float whose exponent field holds the lowest bits of `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(args[0], _INTS), _INTS([23] * WIDTH)), _FLOATS)

    return _LANES(_LANES), emit


def _lanewise(build: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic of two arguments, either of which may be a plain number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _LANES(left, right), lambda *call: build(call[1], *_vectors(*call))

    return apply


# A comparison with NaN is false, so a NaN value is kept.
at_least = _lanewise(lambda ir_, value, low: ir_.select(ir_.fcmp_ordered("<", value, low), low, value))
at_most = _lanewise(lambda ir_, value, high: ir_.select(ir_.fcmp_ordered(">", value, high), high, value))


def _overload_arithmetic(instruction: str, *operators: Any) -> None:
    # "contract" lets a product and a sum fuse; it permits no reordering.
    apply = _lanewise(lambda ir_, left, right: getattr(ir_, instruction)(left, right, flags=("contract",)))

    def implementation(left, right):  # type: ignore[no-untyped-def]  # Numba compares both signatures
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for python_operator in operators:
        overload(python_operator)(implementation)


_overload_arithmetic("fadd", operator.add, operator.iadd)
_overload_arithmetic("fsub", operator.sub, operator.isub)
_overload_arithmetic("fmul", operator.mul, operator.imul)
_overload_arithmetic("fdiv", operator.truediv)
