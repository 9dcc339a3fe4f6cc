"""The formulas behind the gradient of a product: for each row, the product of the other rows.

Zeros and infinities cannot be divided out, so they are counted. Nor can a row be divided out of a
product that has overflowed or underflowed, so the logarithms are summed too.
"""

import math
import sys

from dindex._core.arrays import Array, namespace, native
from dindex._core.bits import nonzero
from dindex._core.dtypes import INT64, DType
from dindex._eager.rows import per_row, rounded


def zeros_and_infinities(rows: Array) -> Array:
    """Pack two counts into one sum: zeros in the low half, real infinities in the high half."""
    infinite = namespace(rows).isinf(rows) & (rows.dtype.kind != "c")
    return (infinite.astype(INT64) << 32) + ~nonzero(native(rows))


def divisible(rows: Array, dtype: DType) -> Array:
    xp, odd, rows = namespace(rows), zeros_and_infinities(rows), rounded(native(rows), dtype)
    return xp.where(odd == 0, rows, xp.where(rows.real < 0, -1, 1))


def logarithm(factors: Array) -> Array:
    """Return the complex logarithm of each factor.

    The imaginary part counts half turns, so that the signs of real factors add up exactly.
    """
    xp = namespace(factors)
    return xp.log(abs(factors)) + 1j * (xp.arctan2(factors.imag, factors.real) / math.pi)


def divided_out(own: Array, product: Array, logs: Array, counts: Array) -> Array:
    """Return the product of the other rows.

    The plain quotient is more exact, and is used unless the logarithms show that it is wrong.
    """
    xp, others = namespace(own), logs - logarithm(own)
    plain, size, half_turns = product / own, xp.exp(others.real), others.imag % 2
    # Each addition can round a sum of logarithms, which is below 745 if the product is sound.
    doubt = per_row(counts + 10, own) * 745 * sys.float_info.epsilon
    sound = (abs(product) >= sys.float_info.min) & (abs(abs(plain) / size - 1) <= doubt)
    sign = xp.exp(1j * math.pi * half_turns) if own.dtype.kind == "c" else 1 - 2 * half_turns
    return xp.where(sound, plain, size * sign)


def product_grad(g: Array, grad: Array, own_odd: Array, odd: Array, dtype: DType) -> Array:
    xp, others = namespace(g), odd - own_odd
    zeros, infinities = others & 0xFFFFFFFF, others >> 32
    # A gradient that has only underflowed still gives an infinity its sign.
    grad = xp.where(infinities, xp.where(grad == 0, 1 / grad, grad * math.inf), grad)
    grad = xp.where(zeros, xp.where(infinities, math.nan, 0), grad).astype(grad.dtype)
    return rounded(g.astype(grad.dtype) * grad, dtype)
