"""Distinct values in ascending order: the form in which ids travel between workers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from dindex._backends import backend_of
from dindex._spec.arrays import Array, concrete, join, namespace, native
from dindex._spec.dtypes import INT32, INT64, UINT64

#: The distinct values of some pieces, each value's place among them, and the pieces' edges.
Grouping: TypeAlias = tuple[Array, Array, tuple[int, ...]]
#: Arrays with one row for each ascending key, the keys first.
KeyedRows: TypeAlias = tuple[Array, ...]


def factorize(labels: Array) -> tuple[Array, Array]:
    """The place of each flat value among the distinct ones, and those."""
    xp, values = namespace(labels), native(labels)
    if values.size == 0:
        return xp.zeros(0, INT64), values.copy()
    if (values[1:] >= values[:-1]).all():
        new = xp.ones(values.size, bool)
        new[1:] = values[1:] != values[:-1]
        return new.cumsum(dtype=INT64) - 1, values[new]
    low, high = int(values.min()), int(values.max())
    if high - low < 2 * values.size and values.dtype != UINT64:
        # Close together, so marking them is faster than sorting.
        offsets, seen = values.astype(INT64) - low, xp.zeros(high - low + 1, bool)
        seen[offsets] = True
        distinct = (xp.flatnonzero(seen) + low).astype(values.dtype)
        return (seen.cumsum(dtype=INT64) - 1)[offsets], distinct
    distinct, inverse = backend_of(values).unique(values)
    return inverse, distinct


def group(pieces: Sequence[Array]) -> Grouping:
    inverse, distinct = factorize(join(pieces))
    inverse = inverse.astype(INT32) if distinct.size < 2**31 else inverse
    return distinct, inverse, tuple(accumulate(map(len, pieces), initial=0))


def places(grouping: Grouping, piece: int) -> Array:
    """Where each value of one piece stands among the distinct values."""
    _, inverse, edges = grouping
    return inverse[edges[piece] : edges[piece + 1]]


def between(keys: Array, low: Any, high: Any) -> slice:
    """Where the ascending ``keys`` run from ``low`` up to ``high``. ``None`` is no bound."""

    def place(bound: Any, default: int) -> int:
        if bound is None or not keys.size:
            return default
        xp = namespace(keys)
        return int(xp.searchsorted(keys, xp.asarray(np.array([bound], keys.dtype)))[0])

    return slice(place(low, 0), place(high, keys.size))


def cut(parcel: KeyedRows, low: Any, high: Any) -> KeyedRows:
    """A part of a parcel, copied so that it does not keep the rest alive."""
    part = between(parcel[0], low, high)
    return tuple(x[part].copy() for x in parcel)


def cut_keys(grouping: Grouping, low: Any, high: Any) -> Array:
    return cut(grouping[:1], low, high)[0]


def pack(parcels: Sequence[KeyedRows]) -> KeyedRows:
    """The rows of all ``parcels``, which need not be in order, as one parcel."""
    keys, *others = map(join, zip(*parcels, strict=True))
    order = concrete(keys).argsort()
    return tuple(x[order] for x in (keys, *others))


def union(parcels: Sequence[KeyedRows]) -> KeyedRows:
    return (factorize(join([parcel[0] for parcel in parcels]))[1],)


def sample(grouping: Grouping, count: int) -> Array:
    """About ``count`` evenly spaced keys, on the host."""
    keys = grouping[0][:: len(grouping[0]) // count + 1]
    return np.array(keys.tolist(), keys.dtype)


def splitters(samples: Sequence[Array], parts: int) -> Array:
    """Keys that cut the sampled ones into ``parts`` of about equal size."""
    keys = np.unique(concrete(join(samples)))
    return keys[np.arange(parts) * keys.size // parts] if keys.size else np.zeros(parts, keys.dtype)


def rank(distinct: Array, first: int, keys: Array) -> Array:
    return namespace(keys).searchsorted(distinct, keys).astype(INT64, copy=False) + first
