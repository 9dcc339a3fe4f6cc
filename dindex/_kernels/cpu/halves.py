"""Half floats as their bits, since Numba has no such type, with their conversions.

optimizer_step.cu draws the same random bits, and rounds alike.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dindex._core.dtypes import DType
from dindex._kernels.cpu.jit import inlined
from dindex._kernels.cpu.memory import intrinsic

_INFINITY = 0x7F800000
#: As bits of a float32: the largest finite bfloat16 and float16, and the least normal float16.
_BFLOAT16_MAX, _FLOAT16_MAX, _FLOAT16_NORMAL = 0x7F7F0000, 0x477FE000, 0x38800000
#: The difference of the exponent biases of float32 and float16, in its place in a float32.
_REBIAS = 112 << 23
#: The noise that rounds to the nearest value.
_HALFWAY = 0x8000
#: The integers that stand for each half float in a loop, and tell the two apart there.
_STORED_AS: dict[str, DType] = {"bfloat16": np.dtype(np.int16), "float16": np.dtype(np.uint16)}


def stored_as(dtype: DType) -> DType:
    """Return the dtype as which a loop views floats that it has ``widened`` or ``narrowed``."""
    return _STORED_AS.get(dtype.name, dtype)


def emit_widening(builder: Any, bits: Any, stored: Any) -> Any:
    """Emit the float32 values of a vector of half floats. For float16, see the policy."""
    count = bits.type.count
    singles, words = (ir.VectorType(kind, count) for kind in (ir.FloatType(), ir.IntType(32)))
    if stored == types.uint16:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), count)), singles)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words([16] * count)), singles)


@intrinsic
def widened(typing: Any, value: Any) -> Any:
    """Return a float that was read as ``stored_as`` says, in at least single precision."""
    if value not in (types.int16, types.uint16):
        return value(value), lambda context, builder, _, args: args[0]
    bfloat16 = value == types.int16
    return types.float32(value), lambda context, builder, signature, args: context.compile_internal(
        builder, lambda bits: widen(np.uint16(bits), bfloat16), signature, args
    )


@intrinsic
def narrowed(typing: Any, value: Any, dtype: Any) -> Any:
    """Round a number to the nearest one of a dtype from ``stored_as``, and a tie to even."""
    target = dtype.dtype
    round_ = {types.int16: _to_bfloat16, types.uint16: _to_float16}.get(target)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if round_ is None:
            return context.cast(builder, args[0], value, target)
        single = context.cast(builder, args[0], value, types.float32)
        return context.compile_internal(builder, round_, target(types.float32), [single])

    return target(value, dtype), generate


def _to_bfloat16(x: np.float32) -> np.int16:
    bits = np.float32(x).view(np.uint32)
    nearest = np.uint32(bits + 0x7FFF + (bits >> 16 & 1))
    return np.int16((nearest if x == x else np.uint32(bits | 0x400000)) >> 16)


def _to_float16(x: np.float32) -> np.uint16:
    bits = np.float32(x).view(np.int32)
    magnitude = np.int32(bits & 0x7FFFFFFF)
    normal = np.int32(magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1) >> 13)
    # A sum with 0.5 is rounded to a multiple of 2**-24, which its lowest bits then count.
    subnormal = np.int32(np.float32(abs(x) + np.float32(0.5)).view(np.int32) & 0xFFFF)
    half = subnormal if magnitude < _FLOAT16_NORMAL else min(normal, np.int32(0x7C00))
    return np.uint16(bits >> 16 & 0x8000 | (half if x == x else np.int32(0x7E00)))


@inlined
def mix(seed: np.uint64, number: int) -> np.uint64:
    """Return output ``number`` of the SplitMix64 generator that starts at ``seed``."""
    x = seed + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@inlined
def widen(half: np.uint16, bfloat16: bool) -> np.float32:
    """Return the value of a half float's bits."""
    bits = np.int64(half)
    if bfloat16:
        return np.uint32(bits << 16).view(np.float32)
    sign, magnitude = (bits & 0x8000) << 16, bits & 0x7FFF
    if magnitude < 0x400:
        wide = np.int64(np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.uint32))
    else:
        wide = (magnitude << 13) + (_REBIAS if magnitude < 0x7C00 else 2 * _REBIAS)
    return np.uint32(sign | wide).view(np.float32)


@inlined
def round_stochastically(x: np.float32, random: np.uint64, bfloat16: bool) -> np.uint16:
    """Return the bits of one of the two half floats around ``x``, so that their mean is ``x``.

    Noise is added to the bits that are then cut off. Past the largest finite value, rounding is to
    the nearest, so that chance never makes a weight infinite.
    """
    bits = np.int64(np.float32(x).view(np.uint32))
    sign, magnitude = bits >> 16 & 0x8000, bits & 0x7FFFFFFF
    largest = _BFLOAT16_MAX if bfloat16 else _FLOAT16_MAX
    noise = _HALFWAY if magnitude > largest else np.int64(random >> np.uint64(48))
    if magnitude > _INFINITY:
        return np.uint16(0x7FC0 if bfloat16 else 0x7E00)
    if bfloat16:
        return np.uint16(sign | (magnitude + noise) >> 16)
    if magnitude < _FLOAT16_NORMAL:  # These are the multiples of 2**-24.
        return np.uint16(sign | (np.int64(abs(x) * np.float32(2.0**40)) + noise) >> 16)
    half = (magnitude - _REBIAS + (noise >> 3)) >> 13
    return np.uint16(sign | (half if half < 0x7C00 else 0x7C00))
