"""Floats as digits on a fixed grid, step for step as in cuda/kernels/digits.cuh."""

import math

import numpy as np

from dindex._backends.cpu.jit import loop, step
from dindex._spec.arrays import Array
from dindex._spec.terms import DIGIT_BITS, NONFINITE_BIN


@step
def _bits(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


@step
def bin_of(value: float) -> int:
    exponent = _bits(value) >> 52 & 2047
    if exponent == 2047:
        return NONFINITE_BIN
    if exponent:
        return (exponent + 51) // DIGIT_BITS
    return (math.frexp(value)[1] + 1073) // DIGIT_BITS if value else 0


@step
def digit_of(value: float, top: int, below: int) -> int:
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


def assemble(digits: Array, bins: Array) -> Array:
    out = np.empty(bins.shape)
    _assemble(digits.reshape(bins.size, -1), bins.reshape(-1), out.reshape(-1))
    return out


@loop
def _assemble(digits: Array, bins: Array, out: Array) -> None:
    for i in range(bins.size):
        top = max(bins[i], 0)
        if top == NONFINITE_BIN:
            out[i] = (np.inf if digits[i, 0] else 0.0) - (np.inf if digits[i, 1] else 0.0)
            continue
        # Each half of a digit's sum is exact as a float, and what an addition loses is kept.
        total, lost, unit = 0.0, 0.0, 1.0
        for digit in digits[i]:
            low = digit & 0xFFFFFFFF
            for part in ((digit - low) * unit, low * unit):
                after = total + part
                taken = after - total
                lost += (total - (after - taken)) + (part - taken)
                total = after
            unit /= 1 << DIGIT_BITS
        out[i] = math.ldexp(total + lost, top * DIGIT_BITS - 1074)
