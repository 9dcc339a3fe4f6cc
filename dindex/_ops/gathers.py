"""Reading by index."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from dindex._ops import layout, options
from dindex._ops.inputs import ArrayLike, array, engine, integers
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar
from dindex._spec.indexing import Lookup

ReadMode: TypeAlias = Literal["raise", "fill", "clip", "wrap"]
READ_MODES = get_args(ReadMode)


def gather(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
) -> Array:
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
    x, indices = array(x, "x"), integers(indices, "indices")
    lookup = _lookup(mode, fill_value, x)
    if batch_dims != 0:
        return _read(x, indices, layout.by_axis(x.shape, indices, axis, batch_dims), lookup)
    with engine(x, indices) as e:
        return e.take(x, indices, options.axis_of(axis, x.ndim), lookup)


def gather_nd(
    x: ArrayLike,
    indices: ArrayLike,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
) -> Array:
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
    x, indices = array(x, "x"), integers(indices, "indices")
    lookup = _lookup(mode, fill_value, x)
    return _read(x, indices, layout.by_points(x.shape, indices, batch_dims), lookup)


def take_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    mode: ReadMode = "raise",
    fill_value: Scalar | None = None,
) -> Array:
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
    x, indices = array(x, "x"), integers(indices, "indices")
    lookup = _lookup(mode, fill_value, x)
    if axis is None:
        with engine(x) as e:
            x, axis = e.to_rows(x, range(x.ndim)), 0
    return _read(x, indices, layout.along_axis(x.shape, indices, axis), lookup)


def _lookup(mode: str, fill_value: Scalar | None, x: Array) -> Lookup:
    options.choice(mode, "mode", READ_MODES)
    if mode != "fill":
        return Lookup(mode)
    if fill_value is None:
        raise ValueError('mode="fill" needs a fill_value')
    return Lookup(mode, dtypes.scalar(fill_value, x.dtype, "fill_value"))


def _read(x: Array, indices: Array, where: layout.Layout, lookup: Lookup) -> Array:
    with engine(x, indices) as e:
        rows, lookup = where.rows(e, e.beside(indices, x), lookup)
        result = e.take(e.to_rows(x, where.keyed), rows, 0, lookup, where.reach)
        return e.from_rows(result, where.spanned_shape, where.spanned)
