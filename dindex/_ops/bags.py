"""Gathering rows and reducing them in one step: over a bag, or along a pair of rows."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from dindex._blocks.lengths import check_total
from dindex._ops import dimensions, options
from dindex._ops.index import SEGMENT_MODES, Ids, SegmentMode, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, integers, numbers
from dindex._ops.outputs import destination, require_out
from dindex._ops.reductions import reduction_of
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, Shape, require_known
from dindex._spec.dtypes import DType
from dindex._spec.engine import Engine
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Exact, Step, exact, prepared_by, run

BagReducer: TypeAlias = Literal["sum", "mean", "sqrt_n", "min", "max"]
BAG_REDUCERS = get_args(BagReducer)


def embedding_bag(
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids | None = None,
    num_segments: int | None = None,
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
    """``segment_reduce`` of the weighted rows ``table[indices]``, which are never held.

    Parameters
    ----------
    table
        The rows to pick from.
    indices
        Each entry's row of the table, from 0 on.
    ids
        Each entry's bag, of the shape of ``indices``, or ``Segments``. By default ``indices`` has
        two axes, and each of its rows is a bag.
    num_segments
        The number of bags: by default the greatest id plus one. Required with Dask ids or
        ``mode="drop"``.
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
    table, indices, weights, index = bag_operands(
        table, indices, weights, ids, num_segments, sorted, mode
    )
    target = None if out is None else destination(out, table, indices, weights, ids)
    operands = table, indices, weights, index, target
    fill, sizes = exact(fill_value), options.chunks_of(chunks, index.size)
    result = run(_plan_bag, operands, reduce, mode, fill, reproducible, sizes)
    return result if out is None else out


def gather_dot(
    a: ArrayLike, i: ArrayLike, b: ArrayLike, j: ArrayLike, *, mode: SegmentMode = "raise"
) -> Result:
    """``(a[i] * b[j]).sum(-1)``, without holding the gathered rows.

    Parameters
    ----------
    a, b
        Tables of numbers with two or more axes, whose rows broadcast against each other.
    i, j
        Rows of ``a`` and of ``b``, from 0 on. They have one shape.
    mode
        What an index out of range does: raise ``IndexRangeError``, or give 0.

    Returns
    -------
    dots
        Of shape ``i.shape + a.shape[1:-1]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.gather_dot([[1, 2], [3, 4]], [0, 1, 1], [[1, 0], [1, 1]], [0, 0, 1])
    array([1, 3, 7])
    """
    dimensions.dotted(a, i, b, j)
    operands = numbers(a, "a", 2), integers(i, "i"), numbers(b, "b", 2), integers(j, "j")
    return run(_plan_dot, operands, mode)


def bag_operands(
    table: ArrayLike,
    indices: ArrayLike,
    weights: ArrayLike | None,
    ids: Ids | None,
    num_segments: int | None,
    sorted: bool,
    mode: str,
) -> tuple[Array, Array, Array | None, SegmentIndex]:
    dimensions.bagged(table, indices, ids, weights)
    table, indices = numbers(table, "table", 1), integers(indices, "indices")
    weights = None if weights is None else numbers(weights, "weights")
    if ids is not None:
        return table, indices, weights, segment_index(ids, num_segments, sorted, mode)
    if indices.ndim != 2:
        raise ValueError(
            f"with no ids each row of indices is a bag, so it needs two axes, not {indices.shape}"
        )
    require_known(*indices.shape)
    bags, length = indices.shape
    if num_segments is not None and options.size(num_segments, "num_segments") != bags:
        raise ValueError(f"num_segments={num_segments}, but indices has {bags} rows")
    index = SegmentIndex(None, bags, True, False, True, (bags * length,), None, length, length)
    return table, indices, weights, index


def check_bags(
    table: Array, indices: Array, weights: Array | None, index: SegmentIndex, reduce: str, mode: str
) -> DType:
    """The dtype of a weighted row."""
    options.choice(reduce, "reduce", BAG_REDUCERS)
    options.choice(mode, "mode", SEGMENT_MODES)
    if index.given_ids is not None:
        options.require_shape(index.labelled, indices.shape, "ids", "indices")
    elif not math.isnan(index.rows + indices.size):
        check_total(indices, index.rows, indices.size)
    if weights is None:
        return table.dtype
    heads = table.shape[1 : 1 + max(weights.ndim - indices.ndim, 0)]
    why = "one for each head of an entry" if heads else "indices"
    options.require_shape(weights.shape, indices.shape + heads, "weights", why)
    return dtypes.weighted(table.dtype, weights.dtype)


def entries(e: Engine, table: Array, indices: Array, weights: Array | None, mode: str) -> RowSource:
    axes = range(indices.ndim)
    weights = None if weights is None else e.to_rows(weights, axes)
    return RowSource(table, 0, e.to_rows(indices, axes), weights, mode == "drop")


def _plan_bag(
    operands: tuple[Array, Array, Array | None, SegmentIndex, Array | None],
    reduce: str,
    mode: str,
    fill_value: Exact | None,
    reproducible: bool,
    sizes: Shape | None,
) -> Step:
    table, indices, weights, index, out = operands
    dtype = check_bags(table, indices, weights, index, reduce, mode)
    reduction = reduction_of(
        reduce, dtype, reproducible=reproducible, counted=fill_value is not None
    )
    fill = options.fill_for(fill_value, reduction.dtype)
    require_out(out, (index.size, *table.shape[1:]), reduction.dtype, table)
    e, drop = engine(table, indices, index.source, weights), mode == "drop"
    source = entries(e, table, indices, weights, mode)
    step = e.plan_reduce((source, index, out), reduction, fill, sizes)
    if indices.ndim == 1:
        return lambda table, indices, weights, index, out: step(
            RowSource(table, 0, indices, weights, drop), index, out
        )
    return lambda table, indices, weights, index, out: step(
        entries(e, table, indices, weights, mode), index, out
    )


def _plan_dot(operands: tuple[Array, Array, Array, Array], mode: str) -> Step:
    a, i, b, j = operands
    options.choice(mode, "mode", SEGMENT_MODES)
    options.require_shape(j.shape, i.shape, "j", "i")
    require_known(*a.shape[1:], *b.shape[1:])
    pairs = list(zip(a.shape[1:], b.shape[1:], strict=False))
    if a.ndim != b.ndim or any(n != m and 1 not in (n, m) for n, m in pairs):
        raise ValueError(f"the rows of a {a.shape} and of b {b.shape} do not broadcast")
    row = tuple(m if n == 1 else n for n, m in pairs)
    e, dtype = engine(a, i, b, j), dtypes.summed(dtypes.promoted(a.dtype, b.dtype))

    def stretched(x: Any) -> Array:
        return x if x.shape[1:] == row else np.broadcast_to(x, (len(x), *row))

    def prepare(a: Array, i: Array, b: Array, j: Array) -> tuple[Array, Array, Array, Array]:
        return stretched(a), i, stretched(b), j

    return prepared_by(prepare, lambda *ready: e.plan_dot(ready, mode == "drop", dtype), operands)
