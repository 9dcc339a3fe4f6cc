"""Which dtypes are allowed, what they accumulate in, and how scalars are cast."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dindex._core.arrays import Array, require_concrete, require_plain

DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@cache
def kind(dtype: DType) -> str:
    """Return NumPy's kind letter, with bfloat16 counted as a float."""
    return "f" if dtype.name == "bfloat16" else dtype.kind


@cache
def is_number(dtype: DType) -> bool:
    """Return whether the kernels can compute in ``dtype``. A GPU has no long doubles."""
    if kind(dtype) == "f":
        return dtype.name in ("bfloat16", "float16", "float32", "float64")
    return dtype.kind in "biu" or dtype.name in ("complex64", "complex128")


def in_native_order(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind(dtype) == "f"


def summed(dtype: DType) -> DType:
    """Return the dtype of ``np.sum``."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def averaged(dtype: DType) -> DType:
    """Return the dtype of ``np.mean``."""
    return FLOAT64 if dtype.kind in "biu" else dtype


def real(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def widened(dtype: DType) -> DType:
    """Return ``dtype`` with at least the 4 bytes that atomic instructions need."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if kind(dtype) == "f" else INT32


def doubled(dtype: DType) -> DType:
    """Return the double-precision dtype that holds ``dtype``'s values."""
    return np.dtype(np.complex128) if dtype.kind == "c" else FLOAT64


def promoted(a: DType, b: DType) -> DType:
    """Return the dtype of a product. Where NumPy finds none, as for bfloat16, both are widened."""
    try:
        return np.result_type(a, b)
    except TypeError:
        return np.result_type(*(FLOAT32 if is_half(dtype) else dtype for dtype in (a, b)))


@cache
def weighted(rows: DType, weights: DType) -> DType:
    """Return the dtype of a bag's weighted rows. Integers multiply in 64 bits."""
    dtype = promoted(rows, weights)
    # A factor of 0 or 1 cannot overflow.
    return dtype if "b" in (rows.kind, weights.kind) else summed(dtype)


def same_kind(source: DType, target: DType) -> bool:
    """Apply NumPy's ``same_kind`` casting rule, with bfloat16 counted as a float."""
    source, target = (FLOAT32 if is_half(dtype) else dtype for dtype in (source, target))
    return bool(np.can_cast(source, target, "same_kind"))


@cache
def may_lose(source: DType, target: DType) -> bool:
    """Return whether a ``same_kind`` cast can change a value other than by rounding a float."""
    if source.names and target.names:
        pairs = zip(source.names, target.names, strict=True)
        return any(may_lose(source[a].base, target[b].base) for a, b in pairs)
    if kind(target) in "fc" or np.can_cast(source, target, "equiv"):
        return False
    if source.kind in "mM" and target.kind in "mM":
        # A coarser unit cuts, and a finer one can overflow.
        return "generic" not in (np.datetime_data(source)[0], np.datetime_data(target)[0])
    return not np.can_cast(source, target)


def lost(x: Array, dtype: DType) -> Array:
    """Return a mask of the values that a cast to ``dtype`` would wrap or cut, if it may lose."""
    if x.dtype.names and dtype.names:
        mask = np.zeros(x.shape, bool)
        for a, b in zip(x.dtype.names, dtype.names, strict=True):
            if may_lose(x.dtype[a].base, dtype[b].base):
                mask |= lost(x[a], dtype[b].base).any(tuple(range(x.ndim, x[a].ndim)))
        return mask
    if x.dtype.kind in "iu" and dtype.kind in "ium":
        own, limits = np.iinfo(x.dtype), np.iinfo(INT64 if dtype.kind == "m" else dtype)
        return (x < max(limits.min, own.min)) | (x > min(limits.max, own.max))
    if dtype.kind in "SU":
        return x.astype(dtype) != x.astype(dtype.kind)
    # The second term is for NaT, which equals nothing.
    return (x.astype(dtype).astype(x.dtype) != x) & (x == x)


def extremes(dtype: DType) -> tuple[Any, Any]:
    """Return the smallest and the largest value of ``dtype``."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


class Constant(NamedTuple):
    """One value as its bytes, so that it can be part of a plan: -0 is not 0, and NaN is itself."""

    bits: bytes
    dtype: DType

    def array(self, dtype: DType | None = None) -> np.ndarray[Any, Any]:
        """Return the value as a 0-d array. ``dtype`` may ask for another byte order."""
        return np.ndarray((), self.dtype, self.bits).astype(self.dtype if dtype is None else dtype)


def zero(dtype: DType) -> Constant:
    return Constant(bytes(dtype.itemsize), dtype)


def scalar(value: Any, dtype: DType, name: str) -> Constant:
    """Convert ``value`` to ``dtype``. Floats are rounded; any other change is refused."""
    require_concrete(value, name)
    if isinstance(value, np.ndarray):
        require_plain(value, name)
    if dtype.kind in "SUV" and type(value) is int and value == 0:
        return zero(dtype)
    if np.ndim(value) and not (dtype.names and isinstance(value, tuple)):
        raise ValueError(f"{name} must be a scalar, not an array of shape {np.shape(value)}")
    refusal = ValueError(f"{name}={value!r} cannot be held by dtype {dtype}")
    if np.iscomplexobj(value) and dtype.kind != "c":
        raise refusal
    try:
        with np.errstate(invalid="raise", over="raise"):
            # NumPy would read a pandas date as Python's, without its nanoseconds.
            value = getattr(value, "asm8", value) if dtype.kind in "mM" else value
            cast = np.array(value, dtype)
    except (ArithmeticError, TypeError, ValueError):
        raise refusal from None
    if dtype.kind in "biu" and cast.item() != value:
        raise refusal
    if dtype.kind in "SUmM":
        try:
            own = np.array([value], dtype.char)  # In its own length or unit.
        except ValueError:
            own = cast  # An integer counts in the unit of the dtype.
        if may_lose(own.dtype, dtype) and lost(own, dtype).any():
            raise refusal
    return Constant(cast.tobytes(), dtype)


@cache
def one_and_zero(dtype: DType) -> tuple[Constant, Constant]:
    return scalar(1, dtype, "one"), zero(dtype)
