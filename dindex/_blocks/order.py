"""Quantiles, the best few and sorting, within the segments of concrete arrays.

Each starts from the keys of the values, a row of them for each column, with each segment's
together. A *cell* is one segment's part of one column.
"""

from typing import NamedTuple

from dindex._backends import backend_of
from dindex._blocks.distinct import factorize
from dindex._blocks.grouping import covering, groups_of
from dindex._blocks.index import by_ids
from dindex._blocks.ordering import as_numbers, interpolated, is_nan, rank_of, to_keys
from dindex._blocks.reading import take_rows
from dindex._blocks.rows import matrix
from dindex._blocks.running import blank_dropped
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Shape, contiguous, namespace, native
from dindex._spec.bits import choose
from dindex._spec.dates import NAT
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.ordering import coding_of
from dindex._spec.segments import Groups, SegmentIndex

#: Putting the best k in order takes k steps for each. Past this, sorting whole cells takes fewer.
MOST_SELECTED = 1024
_NOWHERE = dtypes.scalar(-1, INT64, "no position")


class _Cells(NamedTuple):
    keys: Array
    groups: Groups
    #: For each column and segment.
    nans: Array

    @property
    def lengths(self) -> Array:
        return self.groups.offsets[1:] - self.groups.offsets[:-1]


def quantiles(
    rows: Array,
    index: SegmentIndex,
    q: tuple[float, ...],
    skipna: bool,
    fill: Constant | None,
    chunks: Shape | None = None,
    midpoint: bool = False,
) -> Array:
    xp, cells = namespace(rows), _cells_of(rows, index)
    counts = cells.lengths - cells.nans
    dtype = dtypes.averaged(rows.dtype.newbyteorder("="))
    out = xp.empty((len(q), index.size, len(counts)), dtype)
    for k, level in enumerate(q):
        low, high = backend_of(rows).select(cells.keys, cells.groups, rank_of(counts, level))
        out[k] = _transposed(
            interpolated(low, high, counts, cells.nans, level, rows.dtype, skipna, fill, midpoint)
        )
    return out.reshape(len(q), index.size, *rows.shape[1:])


def count_distinct(
    rows: Array,
    index: SegmentIndex,
    skipna: bool,
    fill: Constant | None,
    chunks: Shape | None = None,
) -> Array:
    xp, cells = namespace(rows), _cells_of(_paired(rows) if rows.dtype.kind == "c" else rows, index)
    counts = backend_of(rows).count_distinct(cells.keys, cells.groups)
    counts = counts - xp.minimum(cells.nans, 1) if skipna else counts
    counts = counts if fill is None else choose(counts == 0, fill.array(), counts)
    return contiguous(_transposed(counts)).reshape(index.size, *rows.shape[1:])


def topk(
    rows: Array,
    index: SegmentIndex,
    k: int,
    largest: bool,
    skipna: bool,
    fill: Constant,
    chunks: Shape | None = None,
) -> tuple[Array, Array]:
    xp, by_sorting = namespace(rows), k > MOST_SELECTED
    cells = _cells_of(rows, index, descending=largest, nan_last=skipna, stable=by_sorting)
    counts = xp.minimum(cells.lengths - cells.nans * bool(skipna), k)
    if by_sorting:
        positions = _first_sorted(cells, counts, k)
    else:
        positions = backend_of(rows).least(cells.keys, cells.groups, counts - 1, k)
    width, shape = len(counts), (index.size, k, *rows.shape[1:])
    flat = positions if width == 1 else positions * width + xp.arange(width)
    values = take_rows(as_numbers(rows).reshape(-1).view(fill.dtype), flat, fill)
    return values.reshape(shape), positions.reshape(shape)


def argsort(values: Array, index: SegmentIndex, descending: bool) -> Array:
    index = by_ids(index, values)
    if index.drop:
        # Dropped rows tie, and so keep their order.
        values = blank_dropped(native(values), index.ids, index.size)
    return _sorted_rows(_cells_of(values, covering(index), descending, stable=True))[0]


def _cells_of(
    rows: Array,
    index: SegmentIndex,
    descending: bool = False,
    nan_last: bool = False,
    stable: bool = False,
) -> _Cells:
    groups, coding = groups_of(index, rows, stable), coding_of(rows.dtype, descending, nan_last)
    keys, nans = backend_of(rows).keys(matrix(as_numbers(rows)), groups, coding)
    return _Cells(keys, groups, nans)


def _paired(rows: Array) -> Array:
    """For each complex number a duration, which is another's only if the number is; NaT for NaN."""
    (real, _), (imag, distinct) = (factorize(to_keys(x).ravel()) for x in (rows.real, rows.imag))
    pairs = (real * len(distinct) + imag).reshape(rows.shape)
    return namespace(rows).where(is_nan(rows), NAT, pairs).view("m8[s]")


def _sorted_rows(cells: _Cells) -> Array:
    """For each column, the positions of each segment's rows by key."""
    places, order = backend_of(cells.keys).argsort(cells.keys, cells.groups), cells.groups.order
    return places if order is None else take_rows(order.astype(INT64, copy=False), places, _NOWHERE)


def _first_sorted(cells: _Cells, counts: Array, k: int) -> Array:
    xp, (width, rows) = namespace(counts), cells.keys.shape
    place = xp.arange(k)[:, None]
    flat = cells.groups.offsets[:-1, None, None] + place + xp.arange(width) * rows
    flat = xp.where(place < _transposed(counts)[:, None], flat, -1)
    return take_rows(_sorted_rows(cells).reshape(-1), flat, _NOWHERE)


def _transposed(x: Array) -> Array:
    return namespace(x).transpose(x)
