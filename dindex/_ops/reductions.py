"""Reducing the rows of each segment."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from numpy.typing import DTypeLike

from dindex._blocks.rows import written
from dindex._ops import dimensions, options
from dindex._ops.index import Ids, SegmentMode, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, numbers
from dindex._ops.outputs import destination, require_out
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, Shape
from dindex._spec.dtypes import DType
from dindex._spec.reducers import REDUCERS, SUM, ReducerName, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Exact, Step, exact, run


def segment_reduce(
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: ReducerName,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    skipna: bool = False,
    ddof: int = 0,
    reproducible: bool = False,
    chunks: int | tuple[int, ...] | None = None,
    out: Result | None = None,
) -> Result:
    """Reduce the rows of ``data`` that share an id.

    Parameters
    ----------
    data
        Bool, integers, floats or complex numbers.
    ids
        Each row's segment, or ``Segments``. Ids with several axes label as many axes of ``data``.
    num_segments
        By default the greatest id plus one. Required with Dask ids or ``mode="drop"``.
    reduce
        The reducer. ``"sqrt_n"`` is the sum over the square root of the count.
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
    """
    dimensions.along(data, ids, axis)
    data, index = numbers(data, "data"), segment_index(ids, num_segments, sorted, mode)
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
    options.choice(reduce, "reduce", REDUCERS)
    dtype = None if dtype is None else options.number_dtype(dtype)
    counted = fill_value is not None
    reduction = reduction_of(reduce, data.dtype, dtype, skipna, ddof, reproducible, counted)
    fill = options.fill_for(fill_value, reduction.dtype)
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


@lru_cache
def reduction_of(
    name: str,
    data: DType,
    dtype: DType | None = None,
    skipna: bool = False,
    ddof: float = 0,
    reproducible: bool = False,
    counted: bool = False,
) -> Reduction:
    reducer, data = REDUCERS[name], data.newbyteorder("=")
    reads = reducer.reads(data)
    if dtype is not None and (dtype := dtype.newbyteorder("=")) != reducer.gives(reads):
        lossy = data.kind == "c" and dtype.kind != "c"
        inexact = reducer.reads is dtypes.averaged
        if lossy or reducer.gives(dtype) != dtype or (inexact and dtype.kind in "biu"):
            raise TypeError(f"the {name} of {data} values cannot have dtype {dtype}")
        reads = dtype
    if reads.kind == "c" and not reducer.takes_complex:
        raise TypeError(f"reduce={name!r} is not defined for complex numbers")
    if reproducible and SUM not in reducer.states:
        raise ValueError(f"reproducible=True is for sum, mean and sqrt_n, not for {name}")
    if not ddof >= 0:
        raise ValueError(f"ddof must be 0 or more, not {ddof}")
    # Integers hold no NaN, and add exactly in any order.
    skipna, reproducible = (
        skipna and dtypes.kind(data) in "fc",
        reproducible and dtypes.kind(reads) in "fc",
    )
    if skipna and dtypes.kind(reads) not in "fc":
        raise TypeError(f"skipna=True cannot find NaN in data that is read as {reads}")
    return Reduction(name, reads, bool(skipna), ddof, bool(reproducible), counted)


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
