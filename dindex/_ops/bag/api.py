"""Gather rows and reduce them in one step."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple, TypeAlias

from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, Shape
from dindex._core.dtypes import Constant, DType
from dindex._core.opdef import (
    ArrayLike,
    ArrayMeta,
    Backward,
    Call,
    Ids,
    Result,
    Run,
    Size,
    named,
    op,
)
from dindex._core.reducers import LINEAR, Reduction, reducers_with
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager import reducing
from dindex._ops import dimensions, direct, options
from dindex._ops.bag.entries import entries_of, weights_of
from dindex._ops.bag.prepared import Bags
from dindex._ops.inputs import engine, is_lazy_call, numbers, on_device_of
from dindex._ops.outputs import destination, require_out
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.segments.prepared import SegmentMode, direct_ids, segment_axis

BAG_REDUCERS = reducers_with(lambda reducer: reducer.in_bags)
BagReducer: TypeAlias = Annotated[str, BAG_REDUCERS]


def _result(
    table: ArrayMeta, indices: ArrayMeta, ids: ArrayMeta | None, num_segments: Any, reduce: str,
    weights: ArrayMeta | None,
) -> list[ArrayMeta]:  # fmt: skip
    bags = (
        [named(n, "segment") for n in indices.shape[:1]]
        if ids is None
        else [segment_axis(ids, num_segments)]
    )
    dtype = bag_reduction(reduce, table.dtype, weights and weights.dtype).dtype
    return [ArrayMeta((*bags, *table.shape[1:]), dtype)]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    same = {name: getattr(c, name) for name in ("table", "indices", "ids", "reduce", "weights")}
    # The forward has checked the entries, and a sum does not count them, so it need not wait.
    checks = {"mode": "drop"} if c.reduce == "sum" else {"sorted": c.sorted, "mode": c.mode}
    return {
        name: run("grad.embedding_bag", g=g, num_segments=g.shape[0], wrt=name, **same, **checks)
        for name in c.wanted
    }


def _saved(c: Call) -> tuple[str, ...]:
    return (
        ("weights",) if c.reduce in LINEAR and "weights" not in c.wanted else ("table", "weights")
    )


@op(_result, gradient=Backward(_backward, _saved), pairing_rule=dimensions.bagged)
def embedding_bag(
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids | None = None,
    num_segments: Size | None = None,
    *,
    reduce: BagReducer = "sum",
    weights: ArrayLike | None = None,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    fill_value: Scalar | None = None,
    reproducible: bool = False,
    chunks: int | tuple[int, ...] | None = None,
    out: Result | None = None,
) -> Result:
    """Reduce the weighted rows ``table[indices]`` by segment, without ever holding them.

    Parameters
    ----------
    table
        The rows to pick from.
    indices
        Each entry's row of the table, from 0 on.

        Or ``Bags``, which bring their own ids and their own mode.
    ids
        Each entry's bag, of the shape of ``indices``, or ``Segments``. By default ``indices`` has
        two axes, and each of its rows is a bag.
    num_segments
        The number of bags: by default the greatest id plus one.

        Required with Dask ids or ``mode="drop"``.
    reduce
        The reducer. A mean divides by the number of entries, not by their weights.
    weights
        A factor for each entry. With the shape ``indices.shape + table.shape[1:k]``, it has one
        for each head: a table ``(N, H, D)`` takes weights ``(E, H)``. Integers multiply in
        64 bits.
    mode
        What an index or id out of range does: raise ``IndexRangeError``, or have its entry
        skipped, so that -1 serves as padding.
    sorted, fill_value, reproducible, chunks, out
        As in ``segment_reduce``.

    Returns
    -------
    bags
        Of shape ``(num_segments,) + table.shape[1:]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.embedding_bag([[1.0, 0.0], [0.0, 1.0]], [0, 1, 1], [0, 0, 1], weights=[2, 3, 4])
    array([[2., 3.],
           [0., 4.]])
    """
    if chunks is out is None and reproducible is False and type(indices) is type(table):
        own = direct_ids(ids, num_segments, sorted, mode)
        result = direct.reduce_rows(
            table, own, num_segments, reduce, sorted, mode, fill_value, indices, weights
        )
        if result is not None:
            return result
    if isinstance(indices, Bags):
        table, weights = indices._check_call(table, ids, num_segments, weights, mode)
        if not is_lazy_call(table, indices._like, weights):
            return _reduce_prepared(
                table, indices, weights, reduce, fill_value, reproducible, chunks, out
            )
        if out is None and (csr := indices._in_blocks(False)):
            from dindex._ops.bag.lazy import reduce_blocks

            factors, size = flat_entries(weights, indices._shape), indices.num_segments
            how = _parse_reduction(table, factors, size, reduce, fill_value, reproducible, chunks)
            if (lazy := reduce_blocks(csr, table, factors, *how)) is not None:
                return lazy
    given = bag_operands(table, indices, weights, ids, num_segments, sorted, mode)
    table, indices, weights, index, drop = given
    target = None if out is None else destination(out, table, indices, weights, ids)
    with on_device_of(table):
        source = RowSource(
            table,
            0,
            flat_entries(indices, indices.shape),
            flat_entries(weights, indices.shape),
            drop,
        )
        result = _reduce(source, index, reduce, fill_value, reproducible, chunks, target)
    return result if out is None else out


class BagOperands(NamedTuple):
    """The inputs of some bags, with shapes that agree and values that may not be checked yet."""

    table: Array
    indices: Array
    weights: Array | None
    segments: SegmentIndex
    #: Whether an entry whose index is out of range is skipped.
    drop: bool


def bag_operands(
    table: ArrayLike,
    indices: ArrayLike,
    weights: ArrayLike | None,
    ids: Ids | None,
    num_segments: int | None,
    sorted: bool,
    mode: str,
) -> BagOperands:
    if isinstance(indices, Bags):
        table, weights = indices._check_call(table, ids, num_segments, weights, mode)
        entries = indices._entries()
        return BagOperands(table, entries.indices, weights, entries.segments, entries.drop)
    dimensions.bagged(table, indices, ids, weights)
    table, (indices, index, drop) = (
        numbers(table, "table", 1),
        entries_of(indices, ids, num_segments, sorted, mode),
    )
    return BagOperands(table, indices, weights_of(weights, indices.shape, table), index, drop)


def bag_reduction(
    reduce: str,
    table: DType,
    weights: DType | None,
    reproducible: bool = False,
    counted: bool = False,
) -> Reduction:
    options.choice(reduce, "reduce", BAG_REDUCERS)
    return reduction_of(reduce, row_dtype(table, weights), None, False, 0, reproducible, counted)


def row_dtype(table: DType, weights: DType | None) -> DType:
    """Return the dtype of a weighted row."""
    return table if weights is None else dtypes.weighted(table, weights)


def flat_entries(x: Any, entries: Shape) -> Any:
    """Return indices or weights with one axis for the entries, or ``None``."""
    return x if x is None or len(entries) == 1 else engine(x).to_rows(x, range(len(entries)))


def _parse_reduction(
    table: Array, weights: Array | None, size: int, reduce: str, fill_value: Scalar | None,
    reproducible: bool, chunks: Any,
) -> tuple[Reduction, Constant | None, Shape | None]:  # fmt: skip
    factors, counted = None if weights is None else weights.dtype, fill_value is not None
    reduction = bag_reduction(reduce, table.dtype, factors, bool(reproducible), counted)
    return reduction, options.fill_for(fill_value, reduction.dtype), options.chunks_of(chunks, size)


def _reduce_prepared(
    table: Array, bags: Bags, weights: Array | None, reduce: str, fill_value: Scalar | None,
    reproducible: bool, chunks: Any, out: Result | None,
) -> Result:  # fmt: skip
    target = None if out is None else destination(out, table, weights)
    with on_device_of(table):
        source, index = bags._by_bag(table).operands(table, flat_entries(weights, bags._shape))
        if chunks is out is None and reproducible is False:
            given = source.indices, source.weights
            found = direct.reduce_rows(
                table, index, None, reduce, False, "drop", fill_value, *given
            )
            if found is not None:
                return found
        result = _reduce(source, index, reduce, fill_value, reproducible, chunks, target)
    return result if out is None else out


def _reduce(
    source: RowSource, index: SegmentIndex, reduce: str, fill_value: Scalar | None,
    reproducible: bool, chunks: Any, out: Array | None,
) -> Array:  # fmt: skip
    table, weights = source.rows, source.weights
    reduction, fill, sizes = _parse_reduction(
        table, weights, index.size, reduce, fill_value, reproducible, chunks
    )
    inputs = table, source.indices, index.source, weights
    if is_lazy_call(*inputs):
        return engine(*inputs).reduce(source, index, reduction, fill, sizes)
    require_out(out, (index.size, *table.shape[1:]), reduction.dtype, table)
    return reducing.reduce(source, index, reduction, fill, None, out)
