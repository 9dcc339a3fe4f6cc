"""Reducing the rows of each segment."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dindex._blocks.ordering import nan_if_missing
from dindex._blocks.rows import rounded, written
from dindex._ops import dimensions, options
from dindex._ops.index import Ids, SegmentMode, Segments, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, numbers, numbers_or_dates
from dindex._ops.keys import factorize
from dindex._ops.outputs import destination, destinations, require_out
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, Shape
from dindex._spec.dates import is_date, not_a_time
from dindex._spec.dtypes import INT64, Constant, DType
from dindex._spec.engine import Engine
from dindex._spec.reducers import LINEAR, REDUCERS, SUM, WEIGHTED, ReducerName, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Exact, Step, exact, run

#: The reducers that need a segment's values in order, and so have no states.
_BY_ORDER = frozenset(name for name, reducer in REDUCERS.items() if not reducer.states)


def segment_reduce(
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: ReducerName | tuple[ReducerName, ...],
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    fill_value: Scalar | tuple[Scalar | None, ...] | None = None,
    dtype: DTypeLike | tuple[DTypeLike | None, ...] | None = None,
    skipna: bool = False,
    ddof: int = 0,
    reproducible: bool = False,
    chunks: int | tuple[int, ...] | None = None,
    out: Result | None = None,
    weights: ArrayLike | None = None,
) -> Result:
    """Reduce the rows of ``data`` that share an id.

    Parameters
    ----------
    data
        Bool, integers, floats or complex numbers. Dates and durations can be counted, compared
        and picked; NaT then behaves as NaN does.
    ids
        Each row's segment, or ``Segments``. Ids with several axes label as many axes of ``data``.
    num_segments
        By default the greatest id plus one. Required with Dask ids or ``mode="drop"``.
    reduce
        The reducer. ``"sqrt_n"`` is the sum over the square root of the count. A tuple of
        names gives a tuple of results, from one reading of the data. ``fill_value``, ``dtype``
        and ``out`` are then tuples too, and other options apply to the reducers that take them.
    axis
        The first axis of ``data`` that ``ids`` labels.
    sorted
        A promise that the ids never fall, which is checked and buys speed.
    mode
        What an id out of range does: raise ``IndexRangeError``, or have its row skipped.
    fill_value
        The answer for an empty segment, in place of the reducer's own.
    dtype
        The dtype that the data is read as, and that the result has.
    skipna
        Leave out NaN, which otherwise spreads to its segment's answer.
    ddof
        For ``"var"`` and ``"std"``: the divisor is the count less this.
    reproducible
        For ``"sum"``, ``"mean"`` and ``"sqrt_n"``: give the same bits for any order of the rows,
        any chunks, and on CPU and GPU.
    chunks
        The chunks of a Dask result along its axis of segments.
    out
        A NumPy or CuPy array of the result's shape and dtype, to be overwritten and returned.
    weights
        For ``"sum"``, ``"mean"``, ``"var"`` and ``"std"``: how often each row counts, in the shape
        of ``ids``, or flat with ``Segments``. A mean divides by the sum of the weights, where
        that of ``embedding_bag`` divides by the count. Only a sum takes negative ones.

    Returns
    -------
    result
        As ``data``, with one axis of ``num_segments`` in place of the labelled ones.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_reduce([3.0, 5.0, 8.0], [0, 0, 2], reduce="mean")
    array([ 4., nan,  8.])
    >>> dx.segment_reduce([3.0, 5.0, 8.0], [0, 0, 2], reduce="argmax")
    array([ 1, -1,  2])
    >>> dx.segment_reduce([3.0, 5.0, 8.0], [0, 0, 1], reduce=("count", "mean"), weights=[3, 1, 2])
    (array([2, 1]), array([3.5, 8. ]))
    """
    dimensions.reduced(data, ids, weights, axis)
    data, index = numbers_or_dates(data, "data"), segment_index(ids, num_segments, sorted, mode)
    if weights is not None or type(reduce) is not str or reduce in _BY_ORDER:
        sizes = options.chunks_of(chunks, index.size)
        shared = axis, skipna, ddof, reproducible, sizes
        return _several(data, ids, index, weights, reduce, (fill_value, dtype, out), shared)
    operands = data, index, None if out is None else destination(out, data, ids)
    fill, sizes = exact(fill_value), options.chunks_of(chunks, index.size)
    result = run(_plan, operands, reduce, axis, fill, dtype, skipna, ddof, reproducible, sizes)
    return result if out is None else out


def _plan(
    operands: tuple[Array, SegmentIndex, Array | None],
    reduce: str,
    axis: int,
    fill_value: Exact | None,
    dtype: DTypeLike | None,
    skipna: bool,
    ddof: float,
    reproducible: bool,
    sizes: Shape | None,
) -> Step:
    data, index, out = operands
    reduction, fill = _asked(reduce, data.dtype, fill_value, dtype, skipna, ddof, reproducible)
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    shape = (*data.shape[: axes.start], index.size, *data.shape[axes.stop :])
    require_out(out, shape, reduction.dtype, data)
    if axes == range(1):
        step = e.plan_reduce((RowSource(data), index, out), reduction, fill, sizes)
        return lambda data, index, out: step(RowSource(data), index, out)

    def of_rows(data: Array, index: SegmentIndex, out: Array | None) -> Array:
        rows = e.reduce(RowSource(e.to_rows(data, axes)), index, reduction, fill, sizes)
        return written(e.from_rows(rows, (index.size,), axes[:1]), out)

    return of_rows


def _several(
    data: Array,
    ids: Ids,
    index: SegmentIndex,
    weights: ArrayLike | None,
    reduce: object,
    own: tuple[object, object, object],
    shared: tuple[Any, ...],
) -> Result:
    """``own`` has the fill value, dtype and out, which are tuples if ``reduce`` is one."""
    names = reduce if isinstance(reduce, tuple) else (reduce,)
    if not names:
        raise ValueError("reduce must name at least one reducer")
    fills, dtypes_, outs = (
        _one_for_each(value, name, len(names)) if names is reduce else (value,)
        for value, name in zip(own, ("fill_value", "dtype", "out"), strict=True)
    )
    weights = None if weights is None else numbers(weights, "weights")
    targets = destinations(outs, data, ids, weights)
    asked = names, tuple(map(exact, fills)), dtypes_, isinstance(ids, Segments)
    plan: Callable[..., Callable[..., list[Array]]] = _plan_several
    made = run(plan, (data, index, weights, *targets), *asked, *shared)
    results = tuple(new if out is None else out for new, out in zip(made, outs, strict=True))
    return results if names is reduce else results[0]


def options_of_each(given: dict[str, Any]) -> list[dict[str, Any]]:
    """The options that make a call by several reducers into one call for each."""
    names, own = given["reduce"], ("fill_value", "dtype", "out")
    if not names:
        raise ValueError("reduce must name at least one reducer")
    values = {option: _one_for_each(given[option], option, len(names)) for option in own}
    weighted, sums = _takers(names, WEIGHTED), _takers(names, LINEAR)
    return [
        {option: values[option][k] for option in own}
        | {"reduce": name, "reproducible": given["reproducible"] and name in sums}
        | {"weights": given["weights"] if name in weighted else None}
        for k, name in enumerate(names)
    ]


def _takers(names: tuple[str, ...], allowed: Collection[str]) -> Collection[str]:
    """Those that an option is for. If it is for none, each is left to refuse it."""
    return [name for name in names if name in allowed] or names


def _one_for_each(value: object, name: str, count: int) -> tuple[Any, ...]:
    if value is None:
        return (None,) * count
    wanted = f"{name} must be a tuple with an entry, or None, for each of the {count} reducers"
    if not isinstance(value, tuple):
        raise TypeError(f"{wanted}, not a {type(value).__name__}")
    if len(value) != count:
        raise ValueError(f"{wanted}, but has {len(value)}")
    return value


def _plan_several(
    operands: tuple[Any, ...],
    names: tuple[str, ...],
    fill_values: tuple[Exact | None, ...],
    given_dtypes: tuple[DTypeLike | None, ...],
    flat_weights: bool,
    axis: int,
    skipna: bool,
    ddof: float,
    reproducible: bool,
    sizes: Shape | None,
) -> Callable[..., list[Array]]:
    data, index, weights, *outs = operands
    for name in names:
        options.choice(name, "reduce", REDUCERS)
    if weights is not None and not WEIGHTED.keys() & names:
        raise ValueError(f"weights are for sum, mean, var and std, not for {', '.join(names)}")
    sums = _takers(names, LINEAR)
    asked = [
        _asked(
            name, data.dtype, fill, dtype, skipna, ddof, reproducible and name in sums,
            weights.dtype if weights is not None and name in WEIGHTED else None,
        )
        for name, fill, dtype in zip(names, fill_values, given_dtypes, strict=True)
    ]  # fmt: skip
    e, axes = engine(data, index.source, weights), labelled_axes(index, data, axis)
    labelled = data.shape[axes.start : axes.stop]
    if weights is not None:
        wanted = (math.prod(labelled),) if flat_weights and weights.ndim == 1 else labelled
        options.require_shape(weights.shape, wanted, "weights", "one for each id")
    shape = (*data.shape[: axes.start], index.size, *data.shape[axes.stop :])
    for out, (reduction, _) in zip(outs, asked, strict=True):
        require_out(out, shape, reduction.dtype, data)
    folded = [pair for pair in asked if pair[0].name not in _BY_ORDER]
    reductions, fills = [reduction for reduction, _ in folded], [fill for _, fill in folded]

    def step(data: Array, index: SegmentIndex, weights: Array | None, *outs: Array) -> list[Array]:
        rows = e.to_rows(data, axes)
        weights = None if weights is None else e.to_rows(weights, range(weights.ndim))
        source = RowSource(rows, weights=weights)
        made = iter(e.reduce_together(source, index, reductions, fills, sizes) if folded else ())
        results = [
            _by_order(e, rows, index, *pair, sizes) if pair[0].name in _BY_ORDER else next(made)
            for pair in asked
        ]
        return [
            written(e.from_rows(result, (index.size,), axes[:1]), out)
            for result, out in zip(results, outs, strict=True)
        ]

    return step


def _by_order(
    e: Engine,
    rows: Array,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    sizes: Shape | None,
) -> Array:
    if reduction.name == "nunique":
        if rows.dtype.kind == "c":
            rows = e.rowwise(nan_if_missing, dtypes.FLOAT64, factorize(rows.real, rows.imag)[0])
        return e.count_distinct(rows, index, reduction.skipna, fill, sizes)
    if reduction.reads != dtypes.averaged(rows.dtype.newbyteorder("=")):
        rows = e.rowwise(rounded, reduction.reads, rows, reduction.reads)
    return e.quantiles(rows, index, (0.5,), reduction.skipna, fill, sizes, midpoint=True)[0]


def _asked(
    name: str,
    data: DType,
    fill_value: Exact | None,
    dtype: DTypeLike | None,
    skipna: bool,
    ddof: float,
    reproducible: bool,
    weights: DType | None = None,
) -> tuple[Reduction, Constant | None]:
    """One reducer's options as they were given, checked."""
    options.choice(name, "reduce", REDUCERS)
    if dtype is not None:
        dtype = np.dtype(dtype) if is_date(data) else options.number_dtype(dtype)
    reduction = reduction_of(name, data, dtype, skipna, ddof, reproducible, weights=weights)
    fill = options.fill_for(fill_value, reduction.dtype)
    if fill is None and is_date(reduction.dtype):
        fill = not_a_time(reduction.dtype)
    return reduction._replace(counted=fill is not None), fill


@lru_cache
def reduction_of(
    name: str,
    data: DType,
    dtype: DType | None = None,
    skipna: bool = False,
    ddof: float = 0,
    reproducible: bool = False,
    counted: bool = False,
    weights: DType | None = None,
) -> Reduction:
    reducer, data = REDUCERS[name], data.newbyteorder("=")
    if not ddof >= 0:
        raise ValueError(f"ddof must be 0 or more, not {ddof}")
    if reproducible and SUM not in reducer.states:
        raise ValueError(f"reproducible=True is for sum, mean and sqrt_n, not for {name}")
    if is_date(data):
        if not reducer.takes_dates:
            raise TypeError(f"reduce={name!r} is not defined for {data}: convert it to numbers")
        if dtype is not None and dtype.newbyteorder("=") != reducer.gives(data):
            raise TypeError(f"the {name} of {data} values cannot have dtype {dtype}")
        return Reduction(name, INT64, bool(skipna), counted=counted, dates=data)
    # Integers hold no NaN.
    skipna = skipna and dtypes.kind(data) in "fc"
    if weights is not None:
        if weights.kind == "c" and name != "sum":
            raise TypeError(f"the weights of a {name} must be real, not {weights}")
        data = dtypes.promoted(data, weights.newbyteorder("="))
    reads = reducer.reads(data)
    if dtype is not None and (dtype := dtype.newbyteorder("=")) != reducer.gives(reads):
        lossy = data.kind == "c" and dtype.kind != "c"
        inexact = reducer.reads is dtypes.averaged or (
            weights is not None and weights.kind not in "biu"
        )
        if lossy or reducer.gives(dtype) != dtype or (inexact and dtype.kind in "biu"):
            raise TypeError(f"the {name} of {data} values cannot have dtype {dtype}")
        reads = dtype
    if reads.kind == "c" and not reducer.takes_complex:
        raise TypeError(f"reduce={name!r} is not defined for complex numbers")
    # Integers add exactly in any order.
    reproducible = reproducible and dtypes.kind(reads) in "fc"
    if skipna and dtypes.kind(reads) not in "fc":
        raise TypeError(f"skipna=True cannot find NaN in data that is read as {reads}")
    weighted = weights is not None
    return Reduction(name, reads, bool(skipna), ddof, bool(reproducible), counted, weighted)


def _by_name(name: ReducerName, example: str) -> Callable[..., Result]:
    def named(
        data: ArrayLike,
        ids: Ids,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        sorted: bool = False,
        mode: SegmentMode = "raise",
        fill_value: Scalar | None = None,
        dtype: DTypeLike | None = None,
        skipna: bool = False,
        reproducible: bool = False,
        chunks: int | tuple[int, ...] | None = None,
        out: Result | None = None,
    ) -> Result:
        return segment_reduce(
            data, ids, num_segments, reduce=name, axis=axis, sorted=sorted, mode=mode,
            fill_value=fill_value, dtype=dtype, skipna=skipna, reproducible=reproducible,
            chunks=chunks, out=out,
        )  # fmt: skip

    named.__name__ = named.__qualname__ = f"segment_{name}"
    named.__doc__ = f"""The {name} of the rows that share an id.

    This is ``segment_reduce`` with ``reduce={name!r}``, which describes the parameters.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_{name}([3.0, 5.0, 8.0], [0, 0, 1])
    array({example})
    """
    return named


segment_sum = _by_name("sum", "[8., 8.]")
segment_prod = _by_name("prod", "[15., 8.]")
segment_mean = _by_name("mean", "[4., 8.]")
segment_min = _by_name("min", "[3., 8.]")
segment_max = _by_name("max", "[5., 8.]")
