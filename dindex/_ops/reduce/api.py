"""Reducing the rows of each segment."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from numpy.typing import DTypeLike

from dindex._core.arrays import Array, Scalar, Shape
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Ids, Result, Run, Size, op
from dindex._core.reducers import REDUCERS, Grad, Reduction, reducers_with
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager import reducing
from dindex._eager.rows import from_rows, to_rows, written
from dindex._ops import dimensions, direct, options
from dindex._ops.inputs import engine, is_lazy_call, numbers, numbers_or_dates, on_device_of
from dindex._ops.order.reducers import reduce_by_order
from dindex._ops.outputs import destination, destinations, require_out
from dindex._ops.reduce import eager
from dindex._ops.reduce.reductions import ReducerName, options_of_each, parse_reduction
from dindex._ops.segments.prepared import (
    SegmentMode,
    Segments,
    by_segment,
    direct_ids,
    labelled_axes,
    labelled_by,
    segment_axis,
    segment_index,
)

_BY_ORDER = frozenset(reducers_with(lambda reducer: reducer.by_order))
_FIRST_AXIS = range(1)


def _result(
    data: ArrayMeta, ids: ArrayMeta, num_segments: Any, reduce: str, axis: int,
    dtype: DTypeLike | None, weights: ArrayMeta | None,
) -> list[ArrayMeta]:  # fmt: skip
    reduction, _ = parse_reduction(
        reduce, data.dtype, None, dtype, weights=weights and weights.dtype
    )
    shape = by_segment(data.shape, labelled_by(data, ids, axis), segment_axis(ids, num_segments))
    return [ArrayMeta(shape, reduction.dtype)]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    if REDUCERS[c.reduce].grad is None:
        raise NotImplementedError(f"dindex has no gradient for the {c.reduce} of a segment")
    names = "data ids reduce axis sorted mode ddof skipna weights dtype"
    same = {name: getattr(c, name) for name in names.split()} | {
        "num_segments": g.shape[c.axis % c.data.ndim]
    }
    return {name: run("grad.segment_reduce", g=g, wrt=name, **same) for name in c.wanted}


def _saved(c: Call) -> tuple[str, ...]:
    reads_data = (
        c.skipna
        or c.weights is not None
        or REDUCERS[c.reduce].grad not in (Grad.LINEAR, Grad.POSITION)
    )
    return ("data", "weights") if reads_data else ()


@op(_result, gradient=Backward(_backward, _saved), pairing_rule=dimensions.reduced)
def segment_reduce(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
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
        By default the greatest id plus one.

        Required with Dask ids or ``mode="drop"``.
    reduce
        The reducer. ``"sqrt_n"`` is the sum over the square root of the count.

        A tuple of names gives a tuple of results, from one reading of the data. ``fill_value``,
        ``dtype`` and ``out`` are then tuples too, and other options apply to the reducers that
        take them.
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
        Leave out NaN, which otherwise propagates to its segment's answer.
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
    plain = dtype is chunks is out is weights is None and skipna is reproducible is False
    if plain and type(axis) is type(ddof) is int and not (axis or ddof):
        own = direct_ids(ids, num_segments, sorted, mode)
        result = direct.reduce_rows(data, own, num_segments, reduce, sorted, mode, fill_value)
        if result is not None:
            return result
    dimensions.reduced(data, ids, weights, axis)
    data, index = numbers_or_dates(data, "data"), segment_index(ids, num_segments, sorted, mode)
    sizes = options.chunks_of(chunks, index.size)
    if weights is not None or type(reduce) is not str or reduce in _BY_ORDER:
        given = {"reduce": reduce, "fill_value": fill_value, "dtype": dtype, "out": out}
        given |= {
            "reproducible": reproducible,
            "weights": None if weights is None else numbers(weights, "weights"),
        }
        each = options_of_each(given) if isinstance(reduce, tuple) else [given]
        results = _reduce_by_each(data, ids, index, axis, each, skipna, ddof, sizes)
        return results if isinstance(reduce, tuple) else results[0]
    target = None if out is None else destination(out, data, ids)
    reduction, fill = parse_reduction(
        reduce, data.dtype, fill_value, cast(DTypeLike, dtype), skipna, ddof, reproducible
    )
    axes = labelled_axes(index, data, axis)
    if is_lazy_call(data, index.source):
        e = engine(data, index.source)
        rows = e.reduce(RowSource(e.to_rows(data, axes)), index, reduction, fill, sizes)
        return e.from_rows(rows, (index.size,), axes[:1])
    if target is not None:
        require_out(target, by_segment(data.shape, axes, index.size), reduction.dtype, data)
    with on_device_of(data):
        if axes == _FIRST_AXIS:
            result = reducing.reduce(RowSource(data), index, reduction, fill, None, target)
        else:
            rows = reducing.reduce(RowSource(to_rows(data, axes)), index, reduction, fill)
            result = written(from_rows(rows, (index.size,), axes[:1]), target)
    return result if out is None else out


def reduce_present(
    source: RowSource, ids: Array, size: int, reduction: Reduction
) -> tuple[Array, Array]:
    """Return the int64 ``ids`` that occur, ascending, and the reduction of each."""
    if is_lazy_call(source.values, ids, source.indices, source.weights):
        from dindex._ops.reduce import lazy

        return lazy.reduce_present(source, ids, size, reduction)
    return eager.reduce_present(source, ids, size, reduction)


def _reduce_by_each(
    data: Array,
    ids: Ids,
    index: SegmentIndex,
    axis: int,
    each: list[dict[str, Any]],
    skipna: bool,
    ddof: float,
    sizes: Shape | None,
) -> tuple[Result, ...]:
    """Reduce by the options of each reducer, from one reading of the data."""
    weights = next((own["weights"] for own in each if own["weights"] is not None), None)
    targets = destinations([own["out"] for own in each], data, ids, weights)
    parsed = [
        parse_reduction(
            own["reduce"], data.dtype, own["fill_value"], own["dtype"], skipna, ddof,
            own["reproducible"], getattr(own["weights"], "dtype", None),
        )
        for own in each
    ]  # fmt: skip
    e, axes = engine(data, index.source, weights), labelled_axes(index, data, axis)
    if weights is not None:
        check_weights(weights, data, ids, axes)
    for target, (reduction, _) in zip(targets, parsed, strict=True):
        require_out(target, by_segment(data.shape, axes, index.size), reduction.dtype, data)
    folded = [pair for pair in parsed if not pair[0].reducer.by_order]
    reductions, fills = [reduction for reduction, _ in folded], [fill for _, fill in folded]
    with on_device_of(data):
        rows, results = e.to_rows(data, axes), []
        made: Sequence[Array] = ()
        source = RowSource(
            rows, weights=None if weights is None else e.to_rows(weights, range(weights.ndim))
        )
        if folded and is_lazy_call(data, index.source, weights):
            from dindex._ops.reduce import lazy

            made = lazy.reduce_together(source, index, reductions, fills, sizes)
        elif folded:
            made = eager.reduce_together(source, index, reductions, fills)
        answers = iter(made)
        for (reduction, fill), target, own in zip(parsed, targets, each, strict=True):
            by_order = reduction.reducer.by_order
            result = (
                reduce_by_order(e, rows, index, reduction, fill, sizes)
                if by_order
                else next(answers)
            )
            result = written(e.from_rows(result, (index.size,), axes[:1]), target)
            results.append(result if own["out"] is None else own["out"])
    return tuple(results)


def check_weights(weights: Array, data: Array, ids: Ids, axes: range) -> None:
    labelled = data.shape[axes.start : axes.stop]
    is_flat = isinstance(ids, Segments) and weights.ndim == 1
    options.require_shape(
        weights.shape, (math.prod(labelled),) if is_flat else labelled, "weights", "one for each id"
    )


def _by_name(name: ReducerName, example: str) -> Callable[..., Result]:
    def named(
        data: ArrayLike,
        ids: Ids,
        num_segments: Size | None = None,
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
    named.__doc__ = f"""Return the {name} of the rows that share an id.

    This is ``segment_reduce`` with ``reduce={name!r}``, which describes the parameters.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_{name}([3.0, 5.0, 8.0], [0, 0, 1])
    array({example})
    """
    return op(_result, short_for=("segment_reduce", {"reduce": name}))(named)


segment_sum = _by_name("sum", "[8., 8.]")
segment_prod = _by_name("prod", "[15., 8.]")
segment_mean = _by_name("mean", "[4., 8.]")
segment_min = _by_name("min", "[3., 8.]")
segment_max = _by_name("max", "[5., 8.]")
