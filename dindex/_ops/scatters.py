"""Writing by index, into a copy or in place."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import numpy as np

from dindex._blocks.writing import cast_updates
from dindex._ops import dimensions, layout, options
from dindex._ops.foreign import adopt
from dindex._ops.inputs import ArrayLike, Result, array, engine, integers, numbers, require_stacked
from dindex._ops.outputs import destination, is_same, require_out
from dindex._ops.reductions import reduction_of
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import DType
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import Reduction
from dindex._spec.steps import Step, run

Combine: TypeAlias = Literal["set", "sum", "prod", "min", "max", "mean"]
WriteMode: TypeAlias = Literal["raise", "drop"]


def scatter(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int = 0,
    *,
    reduce: Combine = "set",
    mode: WriteMode = "raise",
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """A copy of ``x`` with ``updates`` written where ``gather`` would read.

    Parameters
    ----------
    x
        The array to start from.
    indices
        Integers, of any shape. A negative one counts from the end.
    updates
        Values that broadcast to the shape of ``gather(x, indices, axis)``. Floats round to the
        dtype of ``x``; any other value that it cannot hold is a ``ValueError``.
    axis
        The axis to index.
    reduce
        How the values that meet in one place combine, that of ``x`` among them. With ``"set"``
        the last one wins. The mean of integers rounds down.
    mode
        What an index out of range does: raise ``IndexRangeError``, or be skipped.
    out
        A NumPy or CuPy array like ``x``, to be overwritten and returned. ``out=x`` updates ``x``
        in place, at the cost of the updates alone; a bad index or value then leaves it as it was.
    wrap_negative
        If false, a negative index is out of range.

    Returns
    -------
    result
        Of the shape and dtype of ``x``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.scatter([1, 1, 1], [0, 2, 0], [5, 6, 7])
    array([7, 1, 6])
    >>> dx.scatter([1, 1, 1], [0, 2, 0], [5, 6, 7], reduce="sum")
    array([13,  1,  7])
    """
    dimensions.updated(x, indices, updates, axis)
    return _write(x, indices, updates, out, layout.by_axis, axis, reduce, mode, wrap_negative)


def scatter_nd(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    *,
    reduce: Combine = "set",
    mode: WriteMode = "raise",
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """A copy of ``x`` with ``updates`` written where ``gather_nd`` would read.

    Parameters
    ----------
    x
        The array to start from.
    indices
        Integers. The last axis holds a point: its coordinates on the leading axes of ``x``.
    updates
        Values that broadcast to the shape of ``gather_nd(x, indices)``.
    reduce, mode, out, wrap_negative
        As in ``scatter``.

    Returns
    -------
    result
        Of the shape and dtype of ``x``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.scatter_nd([[0, 0], [0, 0]], [[0, 1], [1, 0]], [5, 6])
    array([[0, 5],
           [6, 0]])
    """
    require_stacked(indices)
    dimensions.updated_at_points(x, indices, updates)
    return _write(x, indices, updates, out, layout.by_points, 0, reduce, mode, wrap_negative)


def scatter_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int = -1,
    *,
    reduce: Combine = "set",
    mode: WriteMode = "raise",
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """A copy of ``x`` with ``updates`` written where ``take_along_axis`` would read.

    Parameters
    ----------
    x
        The array to start from.
    indices
        Integers with as many axes as ``x``. The two broadcast on all axes but ``axis``.
    updates
        Values that broadcast to the shape of ``take_along_axis(x, indices, axis)``.
    axis
        The axis to index.
    reduce, mode, out, wrap_negative
        As in ``scatter``.

    Returns
    -------
    result
        Of the shape and dtype of ``x``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.scatter_along_axis([[1, 2], [3, 4]], [[1], [0]], 0)
    array([[1, 0],
           [0, 4]])
    """
    dimensions.updated_along_axis(x, indices, updates, axis)
    return _write(x, indices, updates, out, layout.along_axis, axis, reduce, mode, wrap_negative)


def _write(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    out: Result | None,
    way: layout.Way,
    axis: int,
    reduce: str,
    mode: str,
    signed: bool,
) -> Array:
    x, indices = array(x, "x"), integers(indices, "indices")
    plain = isinstance(updates, int | float | complex | list | tuple | range)
    updates = _fitted(updates, x.dtype) if plain else array(updates, "updates")
    if out is None:
        return run(_plan, (x, indices, updates, None), way, axis, reduce, mode, signed, False)
    in_place = is_same(out, x)
    target = destination(out, indices, updates, None if in_place else x)
    run(_plan, (x, indices, updates, target), way, axis, reduce, mode, signed, in_place)
    return out


def _plan(
    operands: tuple[Array, Array, Array, Array | None],
    way: layout.Way,
    axis: int,
    reduce: str,
    mode: str,
    signed: bool,
    in_place: bool,
) -> Step:
    x, indices, updates, out = operands
    where, dtype = way(x.shape, indices, axis, 0), x.dtype.newbyteorder("=")
    options.choice(mode, "mode", get_args(WriteMode))
    reduction = _reduction(reduce, x, dtype)
    if not dtypes.same_kind(updates.dtype, dtype):
        raise TypeError(
            f"updates of dtype {updates.dtype} do not cast to {dtype} within their kind"
        )
    _require_broadcast(updates.shape, where.shape)
    require_out(out, x.shape, x.dtype, x)
    lookup = Lookup("fill" if mode == "drop" else mode, None, bool(signed))
    return engine(x, indices, updates).plan_scatter(operands, where, lookup, reduction, in_place)


def _reduction(reduce: str, x: Array, dtype: DType) -> Reduction:
    options.choice(reduce, "reduce", get_args(Combine))
    if reduce == "set":
        return Reduction("last", dtype)
    numbers(x, "x")
    if reduce == "mean" and dtype.kind in "biu":
        return Reduction("floor_mean", dtypes.summed(dtype))
    return reduction_of(reduce, dtype, counted=True)


def _fitted(given: ArrayLike, dtype: DType) -> Array:
    """Python numbers take the dtype of ``x`` if they fit it, as they do in NumPy."""
    updates = adopt(given, "updates")
    if dtype.kind in "iu" and updates.dtype.kind in "fO":
        # NumPy reads integers past int64 as floats or as objects.
        items = np.array(given, object).ravel()
        if all(type(item) is int for item in items):
            try:
                return np.array(given, dtype)
            except OverflowError:
                raise ValueError(f"updates holds integers that do not fit dtype {dtype}") from None
    updates = array(updates, "updates")
    if updates.dtype.kind in "iu" and dtype.kind in "iu":
        return cast_updates(updates, dtype.newbyteorder("="))
    return updates if updates.size else updates.astype(dtype)


def _require_broadcast(given: Shape, shape: Shape) -> None:
    padded = (1,) * (len(shape) - len(given)) + given
    stretched = [to if n == 1 else n for n, to in zip(padded, shape, strict=False)]
    if len(padded) > len(shape) or not options.agree(stretched, shape):
        raise ValueError(f"updates of shape {given} do not broadcast to {shape}")
