"""Floats as digits on a fixed grid, step for step as in cuda/kernels/digits.cuh."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import FLOAT32, FLOAT64, INT32, INT64
from dindex._core.terms import DIGIT_BITS, NONFINITE_BIN, digits_kept
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import TypedPointer, view

_SINGLE, _DOUBLE = digits_kept(FLOAT32), digits_kept(FLOAT64)


@inlined
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@inlined
def _bin_of(value: float) -> int:
    exponent = _bits(value) >> 52 & 2047
    if exponent == 2047:
        return NONFINITE_BIN
    if exponent:
        return (exponent + 51) // DIGIT_BITS
    return (math.frexp(value)[1] + 1073) // DIGIT_BITS if value else 0


@inlined
def _digit_of(value: float, top: int, below: int) -> int:
    bits = _bits(value)
    exponent = bits >> 52 & 2047
    if top == NONFINITE_BIN:
        counted = not value < 0 if below == 0 else below == 1 and not value > 0
        return 1 if exponent == 2047 and counted else 0
    significand = bits & (1 << 52) - 1 | (1 << 52 if exponent else 0)
    shift = (top - below) * DIGIT_BITS - max(exponent - 1, 0)
    moved = significand >> min(shift, 63) if shift >= 0 else significand << min(-shift, 63)
    digit = moved & (1 << DIGIT_BITS) - 1
    return -digit if bits < 0 else digit


@inlined
def raise_bin(
    value: float, position: int, k: int, bins: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    bins[k] = max(bins[k], _bin_of(np.float64(value)))


@inlined
def _add_digits(value: float, k: int, bins: TypedPointer, digits: TypedPointer, kept: int) -> None:
    for below in range(kept):
        digits[k * kept + below] += _digit_of(np.float64(value), bins[k], below)


@inlined
def add_single(
    value: float, at: int, k: int, bins: TypedPointer, digits: TypedPointer, c: TypedPointer
) -> None:
    _add_digits(value, k, bins, digits, _SINGLE)


@inlined
def add_double(
    value: float, at: int, k: int, bins: TypedPointer, digits: TypedPointer, c: TypedPointer
) -> None:
    _add_digits(value, k, bins, digits, _DOUBLE)


def assemble(bins: Array, digits: Array) -> Array:
    """Return the float64 sums that contiguous tables of bins and digits stand for."""
    out = np.empty(bins.shape)
    _assembler()(bins, digits, bins.size, digits.size // bins.size, out)
    return out


@cache
def _assembler() -> Callable[..., None]:
    def assemble(bins: Memory, digits: Memory, count: int, kept: int, out: Memory) -> None:
        for i in range(count):
            own = view(digits + i * kept * 8, INT64)
            view(out, FLOAT64)[i] = _value_of(max(view(bins, INT32)[i], 0), own, kept)

    return loop(assemble)


@inlined
def _value_of(top: int, digits: TypedPointer, kept: int) -> float:
    if top == NONFINITE_BIN:
        return (np.inf if digits[0] else 0.0) - (np.inf if digits[1] else 0.0)
    # Each half of a digit's sum is exact as a float, and what an addition loses is kept.
    total, lost, unit = 0.0, 0.0, 1.0
    for below in range(kept):
        low = digits[below] & 0xFFFFFFFF
        for part in ((digits[below] - low) * unit, low * unit):
            after = total + part
            taken = after - total
            lost += (total - (after - taken)) + (part - taken)
            total = after
        unit /= 1 << DIGIT_BITS
    return math.ldexp(total + lost, top * DIGIT_BITS - 1074)
