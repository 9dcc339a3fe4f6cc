"""Reading by index."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, get_args

from dindex._core.arrays import Array, Scalar
from dindex._core.indexing import Lookup
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Result, Run, named, op
from dindex._eager import reading
from dindex._ops import dimensions, direct, layout, options
from dindex._ops.inputs import array, engine, integers, is_lazy_call, on_device_of, require_stacked
from dindex._ops.outputs import destination, require_out

ReadMode: TypeAlias = Literal["raise", "fill", "clip", "wrap"]
READ_MODES = get_args(ReadMode)


def _gathered(x: ArrayMeta, indices: ArrayMeta, axis: int, batch_dims: int) -> list[ArrayMeta]:
    return [ArrayMeta(layout.by_axis(x.shape, indices, axis, batch_dims).shape, x.dtype)]


def _at_points(x: ArrayMeta, indices: ArrayMeta, batch_dims: int) -> list[ArrayMeta]:
    return [ArrayMeta(layout.by_points(x.shape, indices, 0, batch_dims).shape, x.dtype)]


def _along_axis(x: ArrayMeta, indices: ArrayMeta, axis: int) -> list[ArrayMeta]:
    where = layout.along_axis(x.shape, indices, axis, 0)
    # The other axes keep the names that they have in x.
    names = [
        None if k in where.indexed else getattr(n, "name", None) for k, n in enumerate(x.shape)
    ]
    return [ArrayMeta(tuple(map(named, where.shape, names)), x.dtype)]


def _gradient(way: str) -> Backward:
    def backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
        # The forward has checked the indices, so there is nothing to wait for.
        mode = "fill" if c.mode == "raise" else c.mode
        where = {"axis": getattr(c, "axis", 0), "batch_dims": getattr(c, "batch_dims", 0)}
        same = {"indices": c.indices, "x_shape": c.x.shape, "wrap_negative": c.wrap_negative}
        return {"x": run("grad.read", g=g, way=way, mode=mode, **same, **where)}

    return Backward(backward)


def _pair_batches(x: Any, indices: Any, batch_dims: int) -> None:
    if batch_dims:
        dimensions.paired(x, indices, ("x", "indices"), batch_dims)


def _pair_points(x: Any, indices: Any, batch_dims: int) -> None:
    if batch_dims:
        dimensions.batches_of_points(x, indices, batch_dims)


@op(_gathered, gradient=_gradient("gather"), pairing_rule=_pair_batches)
def gather(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """Take slices of ``x`` along an axis.

    Parameters
    ----------
    x
        The table, of any dtype of a fixed size.
    indices
        Integers, of any shape. A negative one counts from the end.
    axis
        The axis to index.
    batch_dims
        The number of leading axes that ``x`` and ``indices`` share: each batch has its own table.
    mode
        What an index out of range does: raise ``IndexRangeError``, give ``fill_value``, or clip
        or wrap as in ``numpy.take``.
    fill_value
        Required by ``mode="fill"``.
    out
        A NumPy or CuPy array of the result's shape and dtype, to be overwritten and returned.
    wrap_negative
        If false, a negative index is out of range, unless the mode clips or wraps.

    Returns
    -------
    result
        Of shape ``x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.gather([10, 20, 30], [2, 0, -1])
    array([30, 10, 30])
    >>> dx.gather([10, 20, 30], [1, 7], mode="fill", fill_value=0)
    array([20,  0])
    """
    plain = type(axis) is type(batch_dims) is int and not (axis or batch_dims) and out is None
    if plain and type(mode) is str and mode == "raise":
        result = direct.gather_rows(x, indices, wrap_negative)
        if result is not None:
            return result
    _pair_batches(x, indices, batch_dims)
    return _read(x, indices, out, layout.by_axis, axis, batch_dims, mode, fill_value, wrap_negative)


@op(_at_points, gradient=_gradient("gather_nd"), pairing_rule=_pair_points)
def gather_nd(
    x: ArrayLike,
    indices: ArrayLike,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """Take the elements or slices of ``x`` at a list of points.

    Parameters
    ----------
    x
        The table, of any dtype of a fixed size.
    indices
        Integers. The last axis holds a point: its coordinates on the leading axes of ``x``.
    batch_dims
        The number of leading axes that ``x`` and ``indices`` share, and that points leave out.
    mode
        What a coordinate out of range does, as in ``gather``.
    fill_value
        Required by ``mode="fill"``.
    out, wrap_negative
        As in ``gather``.

    Returns
    -------
    result
        Of shape ``indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1]:]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.gather_nd([[1, 2], [3, 4]], [[0, 1], [1, 0]])
    array([2, 3])
    """
    require_stacked(indices)
    _pair_points(x, indices, batch_dims)
    return _read(x, indices, out, layout.by_points, 0, batch_dims, mode, fill_value, wrap_negative)


@op(_along_axis, gradient=_gradient("take_along_axis"), pairing_rule=dimensions.read_along_axis)
def take_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
    out: Result | None = None,
    wrap_negative: bool = True,
) -> Result:
    """Index each line of ``x`` along an axis by its own indices, as ``numpy.take_along_axis``.

    Parameters
    ----------
    x
        The table, of any dtype of a fixed size.
    indices
        Integers with as many axes as ``x``. The two broadcast on all axes but ``axis``.
    axis
        The axis to index.
    mode
        What an index out of range does, as in ``gather``.
    fill_value
        Required by ``mode="fill"``.
    out, wrap_negative
        As in ``gather``.

    Returns
    -------
    result
        Of the broadcast shape, with the length of ``indices`` along ``axis``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.take_along_axis([[1, 2], [3, 4]], [[1], [0]])
    array([[2],
           [3]])
    """
    if axis is None:
        x = array(x, "x")
        x, axis = engine(x).to_rows(x, range(x.ndim)), 0
    dimensions.read_along_axis(x, indices, axis)
    return _read(x, indices, out, layout.along_axis, axis, 0, mode, fill_value, wrap_negative)


def _read(
    x: ArrayLike,
    indices: ArrayLike,
    out: Result | None,
    way: layout.Way,
    axis: int,
    batch_dims: int,
    mode: str,
    fill_value: Scalar | None,
    signed: bool,
) -> Array:
    if way is not layout.by_axis and out is None and type(mode) is str and mode == "raise":
        result = direct.gather_points(x, indices, way, axis, batch_dims, signed)
        if result is not None:
            return result
    x, indices = array(x, "x"), integers(indices, "indices")
    target = None if out is None else destination(out, x, indices)
    options.choice(mode, "mode", READ_MODES)
    if mode == "fill" and fill_value is None:
        raise ValueError('mode="fill" needs a fill_value')
    lookup = Lookup(
        mode, options.fill_for(fill_value, x.dtype) if mode == "fill" else None, bool(signed)
    )
    where = way(x.shape, indices, axis, batch_dims)
    if is_lazy_call(x, indices):
        from dindex._ops.gather import lazy

        return lazy.gather(x, indices, where, lookup)
    require_out(target, where.shape, x.dtype, x)
    with on_device_of(x):
        result = reading.gather(x, indices, where, lookup, target)
    return result if out is None else out
