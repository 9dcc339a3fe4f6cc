"""Quantiles, the best few and sorting, within the segments of concrete arrays."""

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape, contiguous, namespace, native
from dindex._core.bits import choose
from dindex._core.dtypes import INT64, Constant
from dindex._core.ordering import Cells, Positions, coding_of
from dindex._core.segments import SegmentIndex
from dindex._eager.grouping import as_numbers, cells_of, covering
from dindex._eager.index import by_ids
from dindex._eager.ordering import interpolated, rank_of
from dindex._eager.reading import take_rows
from dindex._kernels import backend_of
from dindex._ops.scan.eager import blank_dropped

#: Putting the best k in order takes k steps for each. Past this, sorting whole cells takes fewer.
MOST_SELECTED = 1024
NO_POSITION = dtypes.scalar(-1, INT64, "no position")


def quantiles(
    rows: Array,
    index: SegmentIndex,
    q: tuple[float, ...],
    skipna: bool,
    fill: Constant | None,
    chunks: Shape | None = None,
    midpoint: bool = False,
) -> Array:
    xp, cells = namespace(rows), cells_of(rows, index, coding_of(rows.dtype), Positions.NONE)
    counts = _lengths(cells) - cells.nans
    dtype = dtypes.averaged(rows.dtype.newbyteorder("="))
    out = xp.empty((len(q), index.size, len(counts)), dtype)
    for k, level in enumerate(q):
        low, high = backend_of(rows).select(cells, rank_of(counts, level))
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
    xp, cells = namespace(rows), cells_of(rows, index, coding_of(rows.dtype), Positions.NONE)
    counts = backend_of(rows).count_distinct(cells)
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
    coding = coding_of(rows.dtype, descending=largest, nan_last=skipna)
    cells = cells_of(rows, index, coding, Positions.ASCENDING if by_sorting else Positions.ANY)
    counts = xp.minimum(_lengths(cells) - cells.nans * bool(skipna), k)
    if by_sorting:
        positions = _first_sorted(cells, counts, k)
    else:
        positions = backend_of(rows).least(cells, counts - 1, k)
    width, shape = len(counts), (index.size, k, *rows.shape[1:])
    flat = positions if width == 1 else positions * width + xp.arange(width)
    numbers = as_numbers(rows).reshape(-1)
    values = take_rows(numbers, flat, fill._replace(dtype=numbers.dtype)).view(fill.dtype)
    return values.reshape(shape), positions.reshape(shape)


def argsort(values: Array, index: SegmentIndex, descending: bool) -> Array:
    index = by_ids(index, values)
    if index.drop:
        # Dropped rows tie, and so keep their order.
        values = blank_dropped(native(values), index.ids, index.size)
    coding = coding_of(values.dtype, descending)
    return _sorted_rows(cells_of(values, covering(index), coding, Positions.ASCENDING))[0]


def _lengths(cells: Cells) -> Array:
    return cells.groups.offsets[1:] - cells.groups.offsets[:-1]


def _sorted_rows(cells: Cells) -> Array:
    """Return, for each column, the positions of each segment's rows in the order of their keys."""
    places, order = backend_of(cells.keys).argsort(cells), cells.groups.order
    if order is None:
        return places
    return take_rows(order.astype(INT64, copy=False), places, NO_POSITION)


def _first_sorted(cells: Cells, counts: Array, k: int) -> Array:
    xp, (width, rows) = namespace(counts), cells.keys.shape
    out = xp.full((counts.shape[1], k, width), -1, INT64)
    place = xp.arange(min(k, rows))[:, None]
    flat = cells.groups.offsets[:-1, None, None] + place + xp.arange(width) * rows
    flat = xp.where(place < _transposed(counts)[:, None], flat, -1)
    out[:, : len(place)] = take_rows(_sorted_rows(cells).reshape(-1), flat, NO_POSITION)
    return out


def _transposed(x: Array) -> Array:
    return namespace(x).transpose(x)
