"""Gradients. That of a pull is a push, and that of a push is a pull."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from dindex._blocks.checks import as_int64, resolve
from dindex._blocks.finishing import rounded
from dindex._blocks.rows import per_row
from dindex._ops import layout, options
from dindex._ops.bags import BagReducer, Bags
from dindex._ops.gathers import READ_MODES, ReadMode
from dindex._ops.inputs import ArrayLike, Engine, engine, integers, numbers
from dindex._ops.labelling import Ids, SegmentMode, labelling
from dindex._ops.reductions import reduction
from dindex._ops.runs import row_count
from dindex._ops.segments import of_own_segment, restored, spread
from dindex._spec import dtypes
from dindex._spec.arrays import Array, namespace, native, require_known
from dindex._spec.bits import choose, nonzero, same
from dindex._spec.dtypes import BOOL, INT64, DType
from dindex._spec.indexing import Here, Lookup
from dindex._spec.terms import Feed, Labels

Differentiable: TypeAlias = Literal["sum", "prod", "mean", "sqrt_n", "min", "max"]


def gather(
    g: ArrayLike,
    indices: ArrayLike,
    x_shape: tuple[int, ...],
    axis: int = 0,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    reproducible: bool = False,
) -> Array:
    """The gradient of ``dindex.gather`` with respect to ``x``.

    Parameters
    ----------
    g
        The gradient of the gather's result.
    indices, axis, batch_dims, mode
        As they were given to the gather.
    x_shape
        The shape of ``x``.
    reproducible
        Add the rows of a repeated index so that their order changes no bit.

    Returns
    -------
    gradient
        Of shape ``x_shape``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.gather([1.0, 2.0, 4.0], [2, 0, 2], (3,))
    array([2., 0., 5.])
    """
    g, indices = numbers(g, "g"), integers(indices, "indices")
    options.choice(mode, "mode", READ_MODES)
    sizes = x_shape if hasattr(x_shape, "__len__") else (x_shape,)
    require_known(*sizes)
    where = layout.by_axis(
        tuple(options.size(n, "x_shape") for n in sizes), indices, axis, batch_dims
    )
    options.require_shape(g.shape, where.shape, "g", "the gather's result")
    require_known(*(n for axis, n in enumerate(g.shape) if axis not in where.spanned))
    job, size = reduction("sum", g.dtype, reproducible=reproducible), math.prod(where.keyed_shape)
    with engine(g, indices) as e:
        rows, lookup = where.rows(e, e.beside(indices, g), Lookup(mode))
        rows = e.rowwise(resolve, INT64, rows, size, lookup, Here.FIRST)
        labels = Labels(rows, size, drop=True, reach=where.reach)
        result = e.reduce(job, Feed(e.to_rows(g, where.spanned)), labels)
        return e.from_rows(result, where.keyed_shape, where.keyed)


def segment_reduce(
    g: ArrayLike,
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: Differentiable,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    ties: Literal["split", "all"] = "split",
) -> Array:
    """The gradient of ``dindex.segment_reduce`` with respect to ``data``.

    Parameters
    ----------
    g
        The gradient of the reduction's result.
    data, ids, num_segments, reduce, axis, sorted, mode
        As they were given to the reduction.
    ties
        Whether the rows that tie for a minimum or maximum share ``g``, or each take all of it.

    Returns
    -------
    gradient
        Of the shape of ``data``. That of a product is exact at zeros.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.segment_reduce([6.0, 5.0], [2.0, 1.0, 2.0, 0.0], [0, 0, 0, 1], reduce="max")
    array([3., 0., 3., 5.])
    """
    g, data = numbers(g, "g"), numbers(data, "data")
    options.choice(reduce, "reduce", get_args(Differentiable))
    options.choice(ties, "ties", ("split", "all"))
    segments, dtype = labelling(ids, num_segments, sorted, mode), _dtype(g, data.dtype)
    with engine(data, segments.source, g) as e:
        rows, axes = segments.rows_of(e, data, axis)
        shape = (*data.shape[: axes.start], segments.size, *data.shape[axes.stop :])
        g = _segment_rows(e, e.beside(g, data), shape, axes.start)
        labels = segments.labels(e, rows, data)
        labels = replace(labels, ids=e.checked(labels))
        if reduce == "prod":
            result = _of_product(e, g, rows, labels, dtype)
        elif reduce in ("min", "max"):
            result = _of_extreme(e, g, rows, labels, dtype, reduce, ties)
        else:
            result = spread(e, _per_row_share(e, g, labels, dtype, reduce), labels)
        return restored(e, result, labels, data, axes)


def embedding_bag(
    g: ArrayLike,
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: BagReducer = "sum",
    weights: ArrayLike | None = None,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Array:
    """The gradient of ``dindex.embedding_bag`` with respect to ``table``.

    Parameters
    ----------
    g
        The gradient of the bags.
    table, indices, ids, num_segments, reduce, weights, sorted, mode
        As they were given to the bag.

    Returns
    -------
    gradient
        Of the shape of ``table``. Entries that tie for a minimum or maximum share ``g``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.embedding_bag([[4.0], [1.0]], [[7.0], [8.0]], [0, 1, 1], [0, 0, 1], reduce="mean")
    array([[2.],
           [3.]])
    """
    bags = Bags.of(table, indices, labelling(ids, num_segments, sorted, mode), weights, reduce)
    g, table = numbers(g, "g"), bags.table
    dtype = _dtype(g, bags.dtype)
    with engine(*bags.arrays, g) as e:
        feed, labels = bags.entries(e, mode)
        g = _segment_rows(e, e.beside(g, table), (labels.size, *table.shape[1:]), 0)
        rows = Labels(bags.rows(e, feed.index, mode), len(table), drop=True)
        kept = e.rowwise(_kept_ids, INT64, e.checked(labels), rows.ids, rows.size)
        bag = Labels(kept, labels.size, drop=True)
        weights = None if feed.weights is None else e.rowwise(rounded, dtype, feed.weights, dtype)
        if reduce not in ("min", "max"):
            # The same entries, read the other way round, are a bag over the rows of g.
            shares = _per_row_share(e, g, bag, dtype, reduce)
            return e.reduce(reduction("sum", dtype), Feed(shares, 0, kept, weights), rows)
        values = _weighted(e, spread(e, table, rows), feed.weights, bags.dtype)
        slopes = _weighted(
            e, _of_extreme(e, g, values, bag, dtype, reduce, "split"), weights, dtype
        )
        targets = e.rowwise(_kept_ids, INT64, rows.ids, kept, bag.size)
        return e.reduce(reduction("sum", dtype), Feed(slopes), replace(rows, ids=targets, memo={}))


def _segment_rows(e: Engine, g: Array, shape: tuple[int, ...], axis: int) -> Array:
    """``g`` with its segments first. Its length is checked, or missing rows would read as 0."""
    options.require_shape(g.shape, shape, "g", "the gradient of the result")
    require_known(*(n for k, n in enumerate(g.shape) if k != axis and not math.isnan(shape[k])))
    rows = e.to_rows(g, [axis])
    if math.isnan(rows.shape[0]):
        return e.rowwise(_require_rows, g.dtype, rows, row_count(e, rows), shape[axis])
    return rows


def _require_rows(g: Array, count: int, segments: int) -> Array:
    if count != segments:
        raise ValueError(f"g has {count} rows, but there are {segments} segments")
    return g


def _dtype(g: Array, data: DType) -> DType:
    own = dtypes.averaged(g.dtype.newbyteorder("="))
    return own if data.kind in "biu" else dtypes.promoted(own, data)


def _per_row_share(e: Engine, g: Array, labels: Labels, dtype: DType, reduce: str) -> Array:
    """What each row of a segment gets of the gradient of its sum, mean or sqrt_n."""
    if reduce == "sum":
        return g if g.dtype == dtype else e.rowwise(rounded, dtype, g, dtype)
    return e.rowwise(_divide, dtype, g, e.ranges(labels)[1], reduce == "sqrt_n", dtype)


def _of_extreme(
    e: Engine, g: Array, rows: Array, labels: Labels, dtype: DType, reduce: str, ties: str
) -> Array:
    hits = e.rowwise(_ties_with, BOOL, rows, of_own_segment(e, reduce, rows, labels))
    if ties == "split":
        counts = e.reduce(reduction("sum", BOOL), Feed(hits), labels)
        g = e.rowwise(_divide, dtype, g, counts, False, dtype)
    return e.rowwise(_only_where, dtype, spread(e, g, labels), hits, dtype)


def _of_product(e: Engine, g: Array, rows: Array, labels: Labels, dtype: DType) -> Array:
    """A row's slope is the product of the others.

    Zeros and infinities cannot be divided out, so they are counted. Nor can a row be divided out
    of a product that has overflowed or underflowed, so the logarithms are summed too.
    """
    work = dtypes.doubled(dtype)
    factors = e.rowwise(_divisible, work, rows, work)
    odd = e.rowwise(_zeros_and_infinities, INT64, rows)
    product = of_own_segment(e, "prod", factors, labels)
    logs = of_own_segment(e, "sum", e.rowwise(_logarithm, np.dtype(complex), factors), labels)
    counts = spread(e, e.ranges(labels)[1], labels)
    slope = e.rowwise(_divided_out, work, factors, product, logs, counts)
    all_odd = of_own_segment(e, "sum", odd, labels)
    return e.rowwise(_product_slope, dtype, spread(e, g, labels), slope, odd, all_odd, dtype)


def _weighted(e: Engine, rows: Array, weights: Array, dtype: DType) -> Array:
    return rows if weights is None else e.rowwise(_multiply, dtype, rows, weights, dtype)


def _kept_ids(ids: Array, partners: Array, size: int) -> Array:
    return namespace(ids).where((partners >= 0) & (partners < size), as_int64(ids), -1)


def _multiply(rows: Array, weights: Array, dtype: DType) -> Array:
    return rows.astype(dtype) * per_row(weights.astype(dtype), rows)


def _divide(g: Array, counts: Array, root: bool, dtype: DType) -> Array:
    counts = (counts if counts.ndim == g.ndim else per_row(counts, g)).clip(1)
    return rounded(g.astype(dtypes.doubled(dtype)) / (counts**0.5 if root else counts), dtype)


def _ties_with(rows: Array, best: Array) -> Array:
    return same(native(rows), best)


def _only_where(g: Array, hits: Array, dtype: DType) -> Array:
    return choose(~hits, np.zeros((), dtype), rounded(g, dtype))


def _zeros_and_infinities(rows: Array) -> Array:
    """Two counts in one sum: zeros in the low half, and real infinities in the high half."""
    infinite = namespace(rows).isinf(rows) & (rows.dtype.kind != "c")
    return (infinite.astype(INT64) << 32) + ~nonzero(native(rows))


def _divisible(rows: Array, dtype: DType) -> Array:
    xp, odd, rows = namespace(rows), _zeros_and_infinities(rows), rounded(native(rows), dtype)
    return xp.where(odd == 0, rows, xp.where(rows.real < 0, -1, 1))


def _logarithm(factors: Array) -> Array:
    """The imaginary part counts half turns, so that the signs of real factors add up exactly."""
    xp = namespace(factors)
    return xp.log(abs(factors)) + 1j * (xp.arctan2(factors.imag, factors.real) / math.pi)


def _divided_out(own: Array, product: Array, logs: Array, counts: Array) -> Array:
    """The plain quotient is the more exact, unless the logarithms show that it is wrong."""
    xp, others = namespace(own), logs - _logarithm(own)
    plain, size, half_turns = product / own, xp.exp(others.real), others.imag % 2
    # Each addition can round a sum of logarithms, which is below 745 if the product is sound.
    doubt = per_row(counts + 10, own) * 745 * sys.float_info.epsilon
    sound = (abs(product) >= sys.float_info.min) & (abs(abs(plain) / size - 1) <= doubt)
    sign = xp.exp(1j * math.pi * half_turns) if own.dtype.kind == "c" else 1 - 2 * half_turns
    return xp.where(sound, plain, size * sign)


def _product_slope(g: Array, slope: Array, own_odd: Array, odd: Array, dtype: DType) -> Array:
    xp, others = namespace(g), odd - own_odd
    zeros, infinities = others & 0xFFFFFFFF, others >> 32
    # A slope that has only underflowed still gives an infinity its sign.
    slope = xp.where(infinities, xp.where(slope == 0, 1 / slope, slope * math.inf), slope)
    slope = xp.where(zeros, xp.where(infinities, math.nan, 0), slope).astype(slope.dtype)
    return rounded(g.astype(slope.dtype) * slope, dtype)
