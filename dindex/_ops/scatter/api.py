"""Writing by index, into a copy or in place."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import DType
from dindex._core.indexing import Lookup
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Result, Run, op
from dindex._core.reducers import LINEAR, Reduction, reducers_with
from dindex._interop.foreign import adopt
from dindex._ops import dimensions, layout, options
from dindex._ops.inputs import array, integers, is_lazy_call, numbers, on_device_of, require_stacked
from dindex._ops.outputs import destination, is_same, require_out
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.scatter import eager

COMBINERS = ("set", *reducers_with(lambda reducer: reducer.in_scatters))
Combine: TypeAlias = Annotated[str, COMBINERS]
WriteMode: TypeAlias = Literal["raise", "drop"]
_WRITE_MODES = get_args(WriteMode)


def _result(x: ArrayMeta) -> list[ArrayMeta]:
    return [x]


def _gradient(way: str) -> Backward:
    """Return the gradient of the scatter that writes where the gather ``way`` reads."""

    def backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
        where = {"indices": c.indices, "wrap_negative": c.wrap_negative}
        where |= {"axis": c.axis} if hasattr(c, "axis") else {}
        if c.reduce != "sum":
            both = run(
                "grad.scatter", g=g, x=c.x, updates=c.updates, way=way, reduce=c.reduce, **where
            )
            return dict(zip(("x", "updates"), both, strict=True))
        if "updates" not in c.wanted:
            return {"x": g}
        return {"x": g, "updates": run(way, x=g, mode="fill", fill_value=0, **where)}

    return Backward(backward, lambda c: () if c.reduce in ("set", *LINEAR) else ("x", "updates"))


@op(_result, gradient=_gradient("gather"), pairing_rule=dimensions.updated)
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
    """Return a copy of ``x`` with ``updates`` written where ``gather`` would read.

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


@op(_result, gradient=_gradient("gather_nd"), pairing_rule=dimensions.updated_at_points)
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
    """Return a copy of ``x`` with ``updates`` written where ``gather_nd`` would read.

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


@op(_result, gradient=_gradient("take_along_axis"), pairing_rule=dimensions.updated_along_axis)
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
    """Return a copy of ``x`` with ``updates`` written where ``take_along_axis`` would read.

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
    in_place = out is not None and is_same(out, x)
    target = None if out is None else destination(out, indices, updates, None if in_place else x)
    where, dtype = way(x.shape, indices, axis, 0), dtypes.in_native_order(x.dtype)
    options.choice(mode, "mode", _WRITE_MODES)
    reduction = _reduction(reduce, x, dtype)
    if updates.dtype != dtype and not dtypes.same_kind(updates.dtype, dtype):
        raise TypeError(
            f"updates of dtype {updates.dtype} do not cast to {dtype} within their kind"
        )
    if updates.shape != where.shape:
        _require_broadcast(updates.shape, where.shape)
    lookup = Lookup("fill" if mode == "drop" else mode, None, bool(signed))
    if is_lazy_call(x, indices, updates):
        from dindex._ops.scatter import lazy

        return lazy.scatter(x, indices, updates, where, lookup, reduction)
    require_out(target, x.shape, x.dtype, x)
    with on_device_of(x):
        result = eager.scatter(x, indices, updates, where, lookup, reduction, target, in_place)
    return result if out is None else out


def _reduction(reduce: str, x: Array, dtype: DType) -> Reduction:
    options.choice(reduce, "reduce", COMBINERS)
    if reduce == "set":
        return Reduction("last", dtype)
    numbers(x, "x")
    if reduce == "mean" and dtype.kind in "biu":
        return Reduction("floor_mean", dtypes.summed(dtype))
    return reduction_of(reduce, dtype, counted=True)


def _fitted(given: ArrayLike, dtype: DType) -> Array:
    """Give Python numbers the dtype of ``x`` if they fit it, as NumPy does."""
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
        return eager.cast_updates(updates, dtype.newbyteorder("="))
    return updates if updates.size else updates.astype(dtype)


def _require_broadcast(given: Shape, shape: Shape) -> None:
    padded = (1,) * (len(shape) - len(given)) + given
    stretched = [to if n == 1 else n for n, to in zip(padded, shape, strict=False)]
    if len(padded) > len(shape) or not options.agree(stretched, shape):
        raise ValueError(f"updates of shape {given} do not broadcast to {shape}")
