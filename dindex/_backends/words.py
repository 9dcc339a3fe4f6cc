"""Moving rows without looking at their dtype."""

from dindex._spec.arrays import Array


def word_bytes(x: Array, address: int, widest: int) -> int:
    """The widest unit that the rows of 3-d ``x`` can be moved in, or 0 if ``x`` needs a copy."""
    outer, rows, inner = x.shape
    strides, itemsize = x.strides, x.dtype.itemsize
    packed = inner == 1 or strides[2] == itemsize
    bits = widest | address | strides[0] * (outer > 1) | strides[1] * (rows > 1)
    bits |= inner * itemsize if packed else itemsize | strides[2]
    word = bits & -bits
    return word if packed or word == itemsize else 0
