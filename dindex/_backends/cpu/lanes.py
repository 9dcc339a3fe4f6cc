"""A run of floats held in vector registers, which the compiler would not do across rows."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from dindex._backends.cpu.jit import ADDRESS
from dindex._backends.cpu.memory import intrinsic


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype}, {count})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.count))


@intrinsic
def zeros(typing: Any, dtype: Any, count: Any) -> Any:
    """``count`` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Lanes(dtype.dtype, count.literal_value)(dtype, count), generate


@intrinsic
def add_scaled(typing: Any, sums: Any, address: Any, weight: Any) -> Any:
    """``sums`` plus ``weight`` times the floats at an address, which have the weight's dtype."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored, index = ir.VectorType(args[2].type, sums.count), ir.IntType(32)
        one = builder.insert_element(stored(None), args[2], index(0))
        weights = builder.shuffle_vector(one, one, ir.VectorType(index, sums.count)(None))
        values = builder.load(builder.bitcast(args[1], stored.as_pointer()), align=1)
        return builder.fadd(args[0], builder.fpext(builder.fmul(values, weights), args[0].type))

    return sums(sums, ADDRESS, weight), generate


@intrinsic
def store(typing: Any, sums: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[0], builder.bitcast(args[1], args[0].type.as_pointer()), align=1)

    return types.void(sums, ADDRESS), generate
