"""What follows from the order of each segment's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, require_concrete, to_host
from dindex._core.dates import is_date
from dindex._core.dtypes import INT64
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
from dindex._eager.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.inputs import array, engine
from dindex._ops.order.engines import order_engine
from dindex._ops.segments.prepared import (
    SegmentMode,
    by_segment,
    labelled_axes,
    labelled_by,
    segment_axis,
    segment_index,
)


def _quantiles(
    data: ArrayMeta, ids: ArrayMeta, num_segments: Any, q: Any, axis: int
) -> list[ArrayMeta]:
    shape = by_segment(data.shape, labelled_by(data, ids, axis), segment_axis(ids, num_segments))
    levels = (named(len(q), "quantile"),) if isinstance(q, Sequence) else ()
    return [ArrayMeta((*levels, *shape), dtypes.averaged(dtypes.in_native_order(data.dtype)))]


def _top(data: ArrayMeta, ids: ArrayMeta, num_segments: Any, k: int, axis: int) -> list[ArrayMeta]:
    new = segment_axis(ids, num_segments), named(k, "position")
    shape = by_segment(data.shape, labelled_by(data, ids, axis), *new)
    return [ArrayMeta(shape, dtypes.in_native_order(data.dtype)), ArrayMeta(shape, INT64)]


def _top_backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    """Differentiate the top values, which are a gather along the flattened labelled axes."""
    shape, axis = tuple(c.data.shape), c.axis % c.data.ndim
    before, after = shape[:axis], tuple(g.shape[axis + 2 :])
    rows = (*before, math.prod(shape[axis : len(shape) - len(after)]), *after)
    ranked = (*before, g.shape[axis] * c.k, *after)
    read = {"g": g.reshape(ranked), "indices": c.positions.reshape(ranked), "x_shape": rows}
    return {"data": run("grad.read", way="take_along_axis", axis=axis, **read).reshape(shape)}


@op(_quantiles, pairing_rule=dimensions.along)
def segment_quantile(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    q: float | Sequence[float],
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    skipna: bool = False,
    fill_value: Scalar | None = None,
    chunks: int | tuple[int, ...] | None = None,
) -> Result:
    """Return exact quantiles of each segment, by the linear method of ``np.quantile``.

    Parameters
    ----------
    data
        Real numbers.
    ids
        Each row's segment, or ``Segments``.
    q
        A number from 0 to 1, or a sequence of them, which adds a first axis to the result.
    num_segments, axis, sorted, mode, skipna, fill_value, chunks
        As in ``segment_reduce``. By default an empty segment gives NaN.

    Returns
    -------
    result
        As ``data``, with one axis of ``num_segments`` in place of the labelled ones, and the
        dtype of its mean.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_quantile([1, 5, 7, 2], [0, 0, 1, 0], q=[0.5, 0.75])
    array([[2. , 7. ],
           [3.5, 7. ]])
    """
    dimensions.along(data, ids, axis)
    data, levels = _ordered(data, dates=False), _levels(q)
    index = segment_index(ids, num_segments, sorted, mode)
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    fill = options.fill_for(fill_value, dtypes.averaged(data.dtype.newbyteorder("=")))
    sizes, each = options.chunks_of(chunks, index.size), tuple(map(float, levels.ravel()))
    # For the integers 0 and 1 NumPy does no arithmetic, so that an infinity stays one.
    whole = levels.dtype.kind != "f"
    with working_on(data):
        out: Any = order_engine(e).quantiles(
            e.to_rows(data, axes), index, each, bool(skipna), fill, sizes, whole
        )
        out = np.moveaxis(out, 1, 1 + axes.start)
        return out if levels.ndim else out[0]


@op(
    _top,
    results=("values", "positions"),
    gradient=Backward(_top_backward, lambda c: ["positions"]),
    pairing_rule=dimensions.along,
)
def segment_topk(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    k: int,
    largest: bool = True,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    skipna: bool = False,
    fill_value: Scalar | None = None,
    chunks: int | tuple[int, ...] | None = None,
) -> tuple[Result, Result]:
    """Return the ``k`` largest or least values of each segment, best first, and their positions.

    Parameters
    ----------
    data
        Real numbers or dates.
    ids
        Each row's segment, or ``Segments``.
    k
        The places for each segment. Ties go to the earlier row.
    largest
        Whether the largest values are the best, or the least.
    skipna
        Leave out NaN, which otherwise is the largest value.
    fill_value
        The value of a spare place: by default the ``max`` of an empty segment, or its ``min``.
    num_segments, axis, sorted, mode, chunks
        As in ``segment_reduce``.

    Returns
    -------
    values
        As ``data``, with the axes ``(num_segments, k)`` in place of the labelled ones.
    positions
        int64: each value's flat position along the labelled axes, or -1 in a spare place.

    Examples
    --------
    >>> import dindex as dx
    >>> values, positions = dx.segment_topk([1, 5, 7, 2], [0, 0, 1, 0], k=2, fill_value=0)
    >>> values.tolist(), positions.tolist()
    ([[5, 2], [7, 0]], [[1, 3], [2, -1]])
    """
    dimensions.along(data, ids, axis)
    data, index = _ordered(data), segment_index(ids, num_segments, sorted, mode)
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    k, dtype = options.size(k, "k"), data.dtype.newbyteorder("=")
    empty = "NaT" if is_date(dtype) else dtypes.extremes(dtype)[not largest]
    fill = dtypes.scalar(empty if fill_value is None else fill_value, dtype, "fill_value")
    sizes, place = options.chunks_of(chunks, index.size), (axes.start, axes.start + 1)
    with working_on(data):
        both: Any = order_engine(e).topk(
            e.to_rows(data, axes), index, k, bool(largest), bool(skipna), fill, sizes
        )
        return np.moveaxis(both[0], (0, 1), place), np.moveaxis(both[1], (0, 1), place)


@op(lambda data: [ArrayMeta(data.shape, INT64)], pairing_rule=dimensions.along)
def segment_argsort(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    descending: bool = False,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Result:
    """Return the positions that order the rows by id, then by value, then by position.

    Parameters
    ----------
    data
        Real numbers or dates, with one axis. NaN is the largest value.
    ids
        Each row's segment, or ``Segments``.
    descending
        Reverse the order of the values, but not that of ids or of ties.
    num_segments, sorted, mode
        As in ``segment_reduce``. Dropped rows come last, in their order.

    Returns
    -------
    positions
        int64, as many as there are rows.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_argsort([5, 7, 1, 2], [0, 1, 0, 0])
    array([2, 3, 0, 1])
    """
    dimensions.along(data, ids, 0)
    data, index = _ordered(data), segment_index(ids, num_segments, sorted, mode)
    if data.ndim != 1:
        raise ValueError(f"data must have one axis, but has shape {data.shape}")
    labelled_axes(index, data, 0)
    with working_on(data):
        return order_engine(engine(data, index.source)).argsort(data, index, bool(descending))


def _ordered(data: ArrayLike, dates: bool = True) -> Array:
    x = array(data, "data")
    if (dtypes.is_number(x.dtype) and x.dtype.kind != "c") or (dates and is_date(x.dtype)):
        return x
    allowed = "real numbers or dates" if dates else "real numbers"
    raise TypeError(f"data must be {allowed}, not {x.dtype}")


def _levels(q: Any) -> np.ndarray[Any, Any]:
    require_concrete(q, "q")
    levels = np.asarray(to_host(q))
    numeric = levels.dtype.kind in "iuf" and not np.ma.is_masked(q)
    if numeric and levels.ndim <= 1 and ((levels >= 0) & (levels <= 1)).all():
        return levels
    error = ValueError if numeric else TypeError
    raise error(f"q must be a number from 0 to 1, or a sequence of them; got {q!r}")
