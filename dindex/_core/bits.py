"""Operations on bit patterns, as CuPy reads float32 subnormals as zero and widens bfloat16."""

from dindex._core.arrays import Array, namespace, to_device_of
from dindex._core.dtypes import is_half, kind


def choose(mask: Array, a: Array, b: Array) -> Array:
    """Return ``where(mask, a, b)`` in the dtype that both have. ``a`` may be a 0-d NumPy array."""
    a, where = to_device_of(a, b), namespace(b).where
    if a.dtype == b.dtype and is_half(b.dtype):
        return where(mask, _bits(a), _bits(b)).view(b.dtype)
    return where(mask, a, b)


def nonzero(x: Array) -> Array:
    if x.dtype.kind == "c":
        return nonzero(x.real) | nonzero(x.imag)
    return _bits(x) << 1 != 0 if kind(x.dtype) == "f" else x != 0


def same(a: Array, b: Array) -> Array:
    """Compare two arrays of one dtype for equality, counting two NaNs as equal."""
    if kind(a.dtype) != "f":
        return a == b
    return (_bits(a) == _bits(b)) | ((a != a) & (b != b)) | ~(nonzero(a) | nonzero(b))


def _bits(x: Array) -> Array:
    return x.view(f"u{x.dtype.itemsize}")
