"""Turning one partition of the sorted records into result rows, keyed by their position.

A result has the axes ``(segments, ranks, columns)``, and a place is a position in it, made flat.
Only an owner's first and last cell can have records elsewhere. The owners' ``ends`` tell of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dindex._core import dtypes
from dindex._core.arrays import Array, namespace
from dindex._core.bits import choose
from dindex._core.dtypes import INT64, UINT64, Constant, DType
from dindex._core.ordering import has_nan
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.distinct import KeyedRows, factorize
from dindex._eager.ordering import from_keys, interpolated, rank_of
from dindex._eager.records import Records, ascending, in_row_order, joined, only, taken
from dindex._eager.reducing import ranges, reduce
from dindex._ops.order.eager import argsort, count_distinct, quantiles, topk

#: Of an owner's first cell and its last: their numbers, how many records it has of each, and the
#: greatest keys among those. Then how many records it has in all.
ENDS = np.dtype([("cell", INT64, 2), ("count", INT64, 2), ("key", UINT64, 2), ("total", INT64)])


class Whole(NamedTuple):
    """A cell, as all owners together have it."""

    #: How many records the owners before this one have, and the last key among them.
    before: int
    previous: int
    size: int
    greatest: int


class Neighbours(NamedTuple):
    """What the owner numbered ``own`` knows of the others."""

    ends: NDArray[np.void]
    own: int

    def shared(self) -> dict[int, Whole]:
        """Return this owner's cells of which another owner has records too."""
        found = {}
        for cell, count in zip(
            *(self.ends[name][self.own] for name in ("cell", "count")), strict=True
        ):
            owners, sides = np.nonzero((self.ends["cell"] == cell) & (self.ends["count"] > 0))
            if count and len(owners) > 1:
                counts, keys = self.ends["count"][owners, sides], self.ends["key"][owners, sides]
                k = int(owners.searchsorted(self.own))
                facts = counts[:k].sum(), keys[k - 1], counts.sum(), keys[-1]
                found[int(cell)] = Whole(*map(int, facts))
        return found


ALONE = Neighbours(np.zeros(1, ENDS), 0)


def ends(records: Records) -> NDArray[np.void]:
    (cells, keys, *_), found = records, np.zeros(1, ENDS)
    found["total"] = len(cells)
    for side, cell in enumerate(sorted({int(cells.min()), int(cells.max())} if cells.size else ())):
        own = keys[cells == cell]
        found["cell"][0, side], found["count"][0, side] = cell, len(own)
        # Keys that are positions may be negative, and nothing reads their greatest.
        found["key"][0, side] = max(int(own.max()), 0)
    return found


def positions(records: Records, neighbours: Neighbours) -> KeyedRows:
    """Return an argsort's rows, keyed by each record's rank among all records."""
    records = in_row_order(records)
    first = int(neighbours.ends["total"][: neighbours.own].sum())
    found = records[2][argsort(records[1], _indexed(records[0])[0], False)]
    return namespace(found).arange(first, first + len(found)), found.astype(INT64)


def thinned(records: Records, k: int) -> Records:
    """Drop some records that are not among the first ``k`` of their cell, keeping row order."""
    (index, _), keys = _indexed(records[0]), records[1]
    if index.size * k >= len(keys):
        return records
    kept = namespace(keys).zeros(len(keys) + 1, bool)
    if k:
        kept[topk(keys, index, k, False, False, dtypes.zero(keys.dtype))[1].ravel()] = True
    return only(records, kept[:-1])


def leading(
    records: Records, neighbours: Neighbours, width: int, k: int, backwards: bool
) -> KeyedRows:
    """Return the positions of each cell's first ``k`` records, and their payloads."""
    records = thinned(in_row_order(records), k)
    index, named = _indexed(records[0])
    by_rank, xp = argsort(records[1], index, False), namespace(named)
    own, counts = index.ids[by_rank], ranges(index)[1]
    starts = counts.cumsum() - counts
    for cell, whole in neighbours.shared().items():
        if len(named):
            side = 0 if cell == int(named[0]) else -1
            starts[side] -= whole.before
            counts[side] = whole.size
    ranks = xp.arange(len(own)) - starts[own]
    by_rank, own, ranks = only((by_rank, own, ranks), ranks < k)
    if backwards:
        ranks = xp.minimum(counts, k)[own] - 1 - ranks
    places, by_rank = ascending((_places(named[own], ranks, k, width), by_rank))
    found, *values = taken(records[2:], by_rank)
    return places, found.astype(INT64), *values


def at_levels(
    records: Records,
    neighbours: Neighbours,
    width: int,
    q: tuple[float, ...],
    dtype: DType,
    midpoint: bool,
    fill: Constant,
) -> KeyedRows:
    """Return the quantiles ``q`` of values of ``dtype``. Any NaN to be skipped is already gone."""
    (cells, keys, _), shared = records, neighbours.shared()
    xp, parts = namespace(cells), []
    for cell, whole in shared.items():
        parts += _shared_quantiles(keys[cells == cell], cell, whole, width, q, dtype, midpoint)
        cells, keys = only((cells, keys), cells != cell)
    index, named = _indexed(cells)
    found = quantiles(from_keys(keys, dtype), index, q, False, fill, None, midpoint)
    places = _places(named, xp.arange(len(q))[:, None], len(q), width)
    return ascending(joined([(xp.transpose(places).ravel(), xp.transpose(found).ravel()), *parts]))


def _shared_quantiles(
    keys: Array,
    cell: int,
    whole: Whole,
    width: int,
    q: tuple[float, ...],
    dtype: DType,
    midpoint: bool,
) -> list[KeyedRows]:
    """Return the quantiles of a cell that spans owners.

    A quantile lies between two records, and the owner of the second computes it.
    """
    xp, count = namespace(keys), np.array([whole.size])
    wanted = {}
    for j, level in enumerate(q):
        low = int(rank_of(count, level)[0])
        high = min(low + 1, whole.size - 1)
        if 0 <= high - whole.before < len(keys):
            wanted[j] = low - whole.before + 1, high - whole.before + 1
    if not wanted:
        return []
    keys = xp.concatenate([xp.asarray(np.array([whole.previous], keys.dtype)), xp.sort(keys)])
    nan = has_nan(dtype) and whole.greatest == np.iinfo(keys.dtype).max
    counts = xp.asarray(count), xp.asarray([int(nan)])
    return [
        (
            _places(xp.asarray([cell]), j, len(q), width),
            interpolated(keys[[low]], keys[[high]], *counts, q[j], dtype, False, None, midpoint),
        )
        for j, (low, high) in wanted.items()
    ]


def distinct_counts(records: Records, neighbours: Neighbours, width: int) -> KeyedRows:
    """Count the keys that each cell has here and that no earlier owner has."""
    cells, keys, _ = records
    for cell, whole in neighbours.shared().items():
        if whole.before:
            new = (cells != cell) | (keys != keys.dtype.type(whole.previous))
            cells, keys = only((cells, keys), new)
    index, named = _indexed(cells)
    return named.astype(INT64), count_distinct(keys, index, False, None)


def added(parts: Sequence[KeyedRows], low: int, high: int, fills: Sequence[Constant]) -> Records:
    """Sum the owners' ``distinct_counts`` for the positions ``low`` up to ``high``."""
    places, counts = joined(parts)
    index = SegmentIndex(places - low, high - low, checked=True)
    total = reduce(RowSource(counts), index, Reduction("sum", INT64))
    return (choose(total == 0, fills[0].array(), total),)


def _indexed(cells: Array) -> tuple[SegmentIndex, Array]:
    """Return an index with a segment for each of ``cells``, and the cell of each segment.

    Some cells between them may get a segment too.
    """
    low, high = (int(cells.min()), int(cells.max()) + 1) if cells.size else (0, 0)
    if 2 * (high - low) <= cells.size:
        ids, named = cells - low, namespace(cells).arange(low, high)
    else:
        ids, named = factorize(cells)
    return SegmentIndex(ids, len(named), checked=True), named


def _places(cells: Array, ranks: Array | int, depth: int, width: int) -> Array:
    cells, width = cells.astype(INT64), max(width, 1)
    return (cells // width * depth + ranks) * width + cells % width
