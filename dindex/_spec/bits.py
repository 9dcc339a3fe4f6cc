"""Comparisons that stay exact on the GPU, where CuPy reads float32 subnormals as zero."""

from dindex._spec.arrays import Array
from dindex._spec.dtypes import kind


def nonzero(x: Array) -> Array:
    if x.dtype.kind == "c":
        return nonzero(x.real) | nonzero(x.imag)
    return _bits(x) << 1 != 0 if kind(x.dtype) == "f" else x != 0


def same(a: Array, b: Array) -> Array:
    """``a == b`` for arrays of one dtype, but true for two NaNs."""
    if kind(a.dtype) != "f":
        return a == b
    return (_bits(a) == _bits(b)) | ((a != a) & (b != b)) | ~(nonzero(a) | nonzero(b))


def _bits(x: Array) -> Array:
    return x.view(f"u{x.dtype.itemsize}")
