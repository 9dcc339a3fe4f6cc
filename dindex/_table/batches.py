"""Turn the arguments of a call into entries, and into the gradient of each distinct row."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from dindex import _eager
from dindex._core.arrays import Array, Scalar, device_of, namespace
from dindex._core.dtypes import INT64, DType
from dindex._core.indexing import Lookup
from dindex._core.operands import contiguous_rows
from dindex._core.optimizers import Gradient
from dindex._core.programs import (
    NULL,
    IndexProgram,
    RowsArg,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows
from dindex._eager.formulas import divide
from dindex._eager.programs import row_address
from dindex._eager.rows import rounded
from dindex._kernels import backend_of, backend_on
from dindex._ops.bag.api import embedding_bag
from dindex._ops.gather.api import gather
from dindex._ops.reduce.eager import reduce_present
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.segments.prepared import Segments


class BagBatch(NamedTuple):
    """The arguments of a bag, with shapes that agree and values that are not yet checked."""

    indices: Array
    segments: SegmentIndex
    weights: Array | None
    reduce: str
    mode: str
    fill_value: Scalar | None = None
    #: Whether the CPU must add in the order of a table in one process.
    in_order: bool = False


class BagEntries(NamedTuple):
    """Those entries of some bags whose row and bag both exist."""

    rows: Array
    bags: Array
    weights: Array | None

    def map(self, function: Callable[[Array], Array]) -> "BagEntries":
        weights = None if self.weights is None else function(self.weights)
        return BagEntries(function(self.rows), function(self.bags), weights)

    def at(self, positions: Array) -> "BagEntries":
        return self.map(lambda x: x[positions])


def lookup(weights: Array, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
    """Read the rows of a lookup, in which a negative index is out of range."""
    return gather(weights, indices, mode=mode, fill_value=fill_value, wrap_negative=False)


def bag(table: Array, bags: BagBatch) -> Array:
    """Reduce the rows of some bags."""
    indices, index, weights, reduce, mode, fill_value, _ = cast(Any, bags)
    options = {"reduce": reduce, "weights": weights, "mode": mode, "fill_value": fill_value}
    return embedding_bag(table, indices, Segments(index), **options)


def entries_of(bags: BagBatch, size: int) -> BagEntries:
    """Return the entries for a table of ``size`` rows. A bad index or id raises here."""
    indices, index, weights, _, mode, *_ = bags
    rows = bag_rows(indices, size, mode == "drop", 0)
    ids = _eager.checked(_eager.by_ids(index, rows)).ids
    if weights is not None:
        weights = _eager.to_rows(weights, range(indices.ndim))
    if mode == "drop" or index.drop:
        ids = kept_ids(ids, index.size, rows, size)
        return BagEntries(rows, ids, weights).at((ids >= 0).nonzero()[0])
    return BagEntries(rows, ids, weights)


def divide_by_size(x: Array, entries: BagEntries, reduce: str) -> Array:
    """Divide ``x``, a row for each bag, as ``reduce`` divides a bag's sum."""
    if reduce not in ("mean", "sqrt_n"):
        return x
    return divide(x, bag_sizes(entries, len(x)), reduce == "sqrt_n", x.dtype)


def bag_sizes(entries: BagEntries, bags: int) -> Array:
    return _eager.ranges(SegmentIndex(entries.bags, bags))[1]


def lookup_gradient(rows: Array, g: Array, size: int) -> Gradient:
    """Sum ``g`` over equal int64 ``rows``, and skip those outside ``size``. Both are contiguous.

    Each sum stays at the last entry of its row, as to count the rows would wait for a GPU.
    """
    if not (count := len(rows)):
        return Gradient(rows, g)
    backend, device, xp = backend_of(g), device_of(g), namespace(g)
    context, pointer = backend.context(), backend.pointer
    leaders, sums, given = xp.ndarray((count,), INT64), xp.ndarray(g.shape, g.dtype), pointer(g)
    find_leaders, add = program_for(
        device, _plan_sums, device, g.dtype, g.shape[1], given & 15, size_class(count),
        size_class(size),
    )  # fmt: skip
    find_leaders(context, NULL, pointer(rows), ids := pointer(leaders), count, size)
    add(context, RowsArg(given, count, g.itemsize), SegmentsArg(count, count, ids), pointer(sums))
    return Gradient(rows, sums, leaders)


def _plan_sums(
    device: int | None, dtype: DType, width: int, misalignment: int, count: int, size: int
) -> tuple[IndexProgram, SegmentProgram]:
    backend, skipping = backend_on(device), Lookup("fill", None, False)
    where = row_address(skipping, INT64, (), None, size, INT64, INT64.itemsize, count, None, 0)
    rows = contiguous_rows(dtype, count, width, misalignment)
    segments = SegmentsMeta(INT64, count, count, drop=True)
    add = backend.plan_reduce(reduction_of("sum", dtype), None, rows, segments)
    return backend.plan_last_points(where), add


def distinct(source: RowSource, rows: Array, size: int) -> Gradient:
    """Sum what ``source`` gives over equal ``rows``, and list each row once, ascending."""
    summed = reduction_of("sum", source.rows.dtype)
    return Gradient(*reduce_present(source, rows, size, summed))


def bag_gradient(entries: BagEntries, bag_grads: Array, size: int) -> Gradient:
    """Return the rows' gradient: the transposed entries are bags over ``bag_grads``."""
    weights = None if entries.weights is None else rounded(entries.weights, bag_grads.dtype)
    return distinct(RowSource(bag_grads, 0, entries.bags, weights, True), entries.rows, size)
