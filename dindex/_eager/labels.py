"""Labels as keys: integers or strings that are equal, and ordered, as the labels are.

A float's key is made from its bits alone, as CuPy's arithmetic takes subnormals for 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, namespace, native, to_host
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.indexing import Lookup
from dindex._eager.checks import any_true, first_true
from dindex._eager.rows import rounded
from dindex._eager.strings import OBJECT, are_strings

#: Reads int64 by ids, of which -1 stays -1.
MINUS_ONE = Lookup("fill", dtypes.scalar(-1, INT64, "fill"), signed=False)


@dataclass(frozen=True, eq=False)
class LabelCoding:
    """How the labels of one dtype and their keys stand for each other."""

    dtype: DType
    #: If the keys are places among these ascending labels.
    dictionary: Array | None = None

    @property
    def key_dtype(self) -> DType:
        if self.dictionary is not None:
            return INT64
        if are_strings(self.dtype):
            return OBJECT if self.dtype.hasobject else self.dtype
        return np.dtype(f"{'u' if self.dtype.kind in 'bu' else 'i'}{self.dtype.itemsize}")

    @property
    def missing(self) -> int | None:
        """Return the key of a missing label, which is below every other."""
        if self.dictionary is not None:
            return -1
        return int(np.iinfo(self.key_dtype).min) if dtypes.kind(self.dtype) in "fmM" else None


def to_keys(labels: Array, coding: LabelCoding) -> Array:
    is_other = not np.can_cast(labels.dtype, coding.dtype, "equiv")
    if is_other and any_true(_lost(labels, coding.dtype) & (labels == labels)):
        raise TypeError(
            f"a Dask array of {coding.dtype} has a chunk of {labels.dtype}, whose values do not fit"
        )
    return cast_to_keys(labels, coding)


def cast_to_keys(labels: Array, coding: LabelCoding) -> Array:
    """Return the keys of ``labels`` in the dtype of ``coding``, which may not hold them all."""
    kind, dtype = dtypes.kind(coding.dtype), coding.key_dtype
    if kind not in "fmM":
        return _cast(labels, coding.dtype).astype(dtype, copy=False)
    bits = contiguous(_cast(native(labels), coding.dtype)).view(dtype)
    if kind != "f":
        return bits
    xp, size = namespace(bits), bits & dtype.type(np.iinfo(dtype).max)
    is_nan = size > np.array(np.inf, coding.dtype).view(dtype)[()]
    return xp.where(is_nan, dtype.type(coding.missing), xp.where(bits < 0, -size, size))


def from_keys(keys: Array, coding: LabelCoding) -> Array:
    """Convert keys, none of which is missing, back to labels. Only numbers stay on a GPU."""
    keys = keys if dtypes.is_number(coding.dtype) else to_host(keys)
    kind = dtypes.kind(coding.dtype)
    xp = namespace(keys)
    if coding.dictionary is not None:
        return xp.asarray(coding.dictionary)[keys]
    if kind == "f":
        keys = xp.where(keys < 0, abs(keys) | keys.dtype.type(coding.missing), keys)
    return keys.view(coding.dtype) if kind in "fmM" else keys.astype(coding.dtype, copy=False)


def unless_lost(found: Array, labels: Array, dtype: DType) -> Array:
    """Discard the matches of labels that the cast to ``dtype`` changed, as they are false."""
    xp = namespace(found)
    return xp.where(_lost(xp.asarray(native(labels)), dtype), -1, found)


def fill_unknown(found: Array, fill: int) -> Array:
    return namespace(found).where(found < 0, fill, found)


def require_known(found: Array, labels: Array, coding: LabelCoding, first: int) -> Array:
    if (at := first_true(found < 0)) is None:
        return found
    label: Any = to_host(labels[at : at + 1])[0]
    if coding.dictionary is not None:
        label = None if label < 0 else coding.dictionary[label]
    shown = repr(str(label)) if isinstance(label, str) else str(label)
    raise KeyError(f"label {shown} at position {first + at} is not in the vocabulary")


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype != dtype and dtypes.is_half(x.dtype):
        x = rounded(x, FLOAT32)
    return rounded(x, dtype) if dtypes.is_number(dtype) else x.astype(dtype, copy=False)


def _lost(x: Array, dtype: DType) -> Array:
    """Return a mask of the values that ``dtype`` cannot hold."""
    if not dtypes.is_number(dtype):
        return x.astype(dtype).astype(x.dtype) != x
    if dtypes.kind(x.dtype) == "f":
        x = _cast(native(x), FLOAT64)
    cast = _cast(native(x), dtype)
    cast = _cast(cast, FLOAT64) if dtypes.kind(dtype) == "f" else cast
    lost = (cast.astype(x.dtype) != x) | ((cast < 0) != (x < 0))
    for real, whole in (x, cast), (cast, x):
        if real.dtype.kind == "f" and whole.dtype.kind in "iu":
            # A float out of range is cast to an extreme integer, and that may be cast back to it.
            limits = np.iinfo(whole.dtype)
            lost |= (real < float(limits.min)) | (real >= limits.max + 1.0)
    return lost
