"""Finding distinct values in ascending order, which is how ids are sent between workers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from dindex._core.arrays import Array, concrete, join, namespace, native, on_gpu, to_host
from dindex._core.dtypes import INT32, INT64, UINT64
from dindex._eager import strings
from dindex._eager.checks import any_true
from dindex._kernels import backend_of

#: The distinct values of some pieces, each value's place among them, and the pieces' edges.
Grouping: TypeAlias = tuple[Array, Array, tuple[int, ...]]
#: Arrays with one row for each ascending key, the keys first.
KeyedRows: TypeAlias = tuple[Array, ...]


def factorize(labels: Array, missing: int | None = None) -> tuple[Array, Array]:
    """Return the code of each flat integer or string label, and the distinct labels.

    ``missing`` is an integer below all others. Its place is -1, as is that of ``None``.
    """
    values = native(labels)
    if values.size == 0:
        return namespace(values).zeros(0, INT64), values.copy()
    if strings.are_strings(values.dtype):
        return strings.factorize(values)
    ids, distinct = _of_integers(values)
    if missing is not None and int(distinct[0]) == missing:
        return ids - 1, distinct[1:]
    return ids, distinct


def _of_integers(values: Array) -> tuple[Array, Array]:
    xp = namespace(values)
    # A few values are enough to show that most arrays are neither sorted nor close together.
    few = values if on_gpu(values) else values[:: values.size // 64 + 1]
    if _ascends(few) and (few is values or _ascends(values)):
        new = xp.ones(values.size, bool)
        new[1:] = values[1:] != values[:-1]
        return new.cumsum(dtype=INT64) - 1, values[new]
    low, high = int(few.min()), int(few.max())
    if high - low < 2 * values.size and few is not values:
        low, high = int(values.min()), int(values.max())
    if high - low < 2 * values.size and values.dtype != UINT64:
        # Close together, so marking them is faster than sorting.
        offsets, seen = values.astype(INT64) - low, xp.zeros(high - low + 1, bool)
        seen[offsets] = True
        distinct = (xp.flatnonzero(seen) + low).astype(values.dtype)
        ranks = seen.cumsum(dtype=INT64)
        ranks -= 1
        return ranks[offsets], distinct
    distinct, inverse = backend_of(values).unique(values)
    return inverse, distinct


def _ascends(values: Array) -> bool:
    return not any_true(values[1:] < values[:-1])


def group(pieces: Sequence[Array], missing: int | None = None) -> Grouping:
    inverse, distinct = factorize(join(pieces), missing)
    return distinct, narrow(inverse, distinct.size), tuple(accumulate(map(len, pieces), initial=0))


def places(grouping: Grouping, piece: int) -> Array:
    """Return the position of each value of one piece among the distinct values."""
    _, inverse, edges = grouping
    return inverse[edges[piece] : edges[piece + 1]]


def narrow(keys: Array, size: int) -> Array:
    """Return keys up to ``size`` as 32-bit integers, if they fit."""
    return keys.astype(INT32, copy=False) if size < 2**31 else keys


def positions(keys: Array, bounds: Sequence[Any]) -> list[int]:
    """Return where each bound would be inserted in the ascending ``keys``.

    This synchronizes a GPU once.
    """
    if not keys.size or not len(bounds):
        return [0] * len(bounds)
    # A bound may be a longer string than any of the keys.
    xp, dtype = namespace(keys), keys.dtype.kind if keys.dtype.kind in "SU" else keys.dtype
    return xp.searchsorted(keys, xp.asarray(np.array(bounds, dtype))).tolist()


def between(keys: Array, low: Any, high: Any) -> slice:
    """Find the part of the ascending ``keys`` from ``low`` up to ``high``. ``None`` is no bound."""
    found = positions(keys, [bound for bound in (low, high) if bound is not None])
    return slice(0 if low is None else found[0], keys.size if high is None else found[-1])


def cut(parcel: KeyedRows, low: Any, high: Any) -> KeyedRows:
    """Copy a range of keys out of a parcel, so that it does not keep the rest alive."""
    part = between(parcel[0], low, high)
    return tuple(x[part].copy() for x in parcel)


def cut_keys(grouping: Grouping, low: Any, high: Any) -> Array:
    return cut(grouping[:1], low, high)[0]


def keys_of(keyed: Grouping | KeyedRows) -> Array:
    return keyed[0]


def sample(parcel: KeyedRows, count: int, phase: float) -> Array:
    """Return about ``count`` evenly spaced keys on the host.

    The first is ``phase`` of a stride from the start.
    """
    step = len(parcel[0]) // count + 1
    return to_host(parcel[0][int(phase * step) :: step].copy())


def splitters(samples: Sequence[Array], parts: int) -> Array:
    """Return keys that cut the sampled ones into ``parts`` of about equal size."""
    keys = np.unique(concrete(join(samples)))
    return keys[np.arange(parts) * keys.size // parts] if keys.size else np.zeros(parts, keys.dtype)
