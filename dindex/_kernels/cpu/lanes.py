"""A run of floats held in vector registers, which the compiler would not do across rows."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from dindex._kernels.cpu.halves import emit_widening
from dindex._kernels.cpu.jit import ADDRESS
from dindex._kernels.cpu.memory import emit_prefetch, intrinsic
from dindex._kernels.cpu.policy import LINE_BYTES


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype}, {count})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.count))


@intrinsic
def zeros(typing: Any, dtype: Any, count: Any) -> Any:
    """Return a vector of zeros. ``count`` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Lanes(dtype.dtype, count.literal_value)(dtype, count), generate


@intrinsic
def count(typing: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda *_: ir.IntType(64)(lanes.count)


@intrinsic
def load(typing: Any, like: Any, address: Any, dtype: Any) -> Any:
    """Load as many floats as ``like`` has. Halves, as ``stored_as`` names them, become float32."""
    stored = _Lanes(dtype.dtype, like.count)
    is_half = isinstance(dtype.dtype, types.Integer)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(stored).as_pointer()
        values = builder.load(builder.bitcast(args[1], pointer), align=1)
        return emit_widening(builder, values, dtype.dtype) if is_half else values

    return (_Lanes(types.float32, like.count) if is_half else stored)(
        like, ADDRESS, dtype
    ), generate


@intrinsic
def prefetch(typing: Any, like: Any, address: Any, dtype: Any) -> Any:
    """Prefetch what ``load`` would read, if it starts a cache line."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for at in range(0, like.count * dtype.dtype.bitwidth // 8, LINE_BYTES):
            emit_prefetch(builder, builder.gep(args[1], [ir.IntType(64)(at)]))

    return types.void(like, ADDRESS, dtype), generate


@intrinsic
def scaled(typing: Any, values: Any, weight: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = ir.IntType(32)
        one = builder.insert_element(args[0], args[1], index(0))
        weights = builder.shuffle_vector(one, one, ir.VectorType(index, values.count)(None))
        return builder.fmul(args[0], weights)

    return values(values, values.dtype), generate


@intrinsic
def add(typing: Any, sums: Any, values: Any) -> Any:
    """Add values to sums, which may have a longer dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fpext(args[1], args[0].type))

    return sums(sums, values), generate


@intrinsic
def rounded(typing: Any, values: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(args[0], context.get_value_type(signature.return_type))

    return _Lanes(dtype.dtype, values.count)(values, dtype), generate


@intrinsic
def store(typing: Any, values: Any, address: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = args[0].type
        first = builder.gep(builder.bitcast(args[1], vector.element.as_pointer()), [args[2]])
        builder.store(args[0], builder.bitcast(first, vector.as_pointer()), align=1)

    return types.void(values, ADDRESS, types.int64), generate
