"""Writing by index, into a new array."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, get_args

from dindex._blocks.finishing import rounded
from dindex._ops import layout, options
from dindex._ops.inputs import ArrayLike, array, engine, integers, numbers
from dindex._ops.reductions import reduction
from dindex._spec import dtypes
from dindex._spec.arrays import Array, require_known
from dindex._spec.dtypes import DType
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import Reduction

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
) -> Array:
    """A copy of ``x`` with ``updates`` written where ``gather`` would read.

    Parameters
    ----------
    x
        The array to start from.
    indices
        Integers, of any shape. A negative one counts from the end.
    updates
        Values that broadcast to the shape of ``gather(x, indices, axis)``.
    axis
        The axis to index.
    reduce
        How the values that meet in one place combine, that of ``x`` among them. With ``"set"``
        the last one wins. The mean of integers rounds down.
    mode
        What an index out of range does: raise ``IndexRangeError``, or be skipped.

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
    x, indices = array(x, "x"), integers(indices, "indices")
    return _write(x, indices, updates, layout.by_axis(x.shape, indices, axis), reduce, mode)


def scatter_nd(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    *,
    reduce: Combine = "set",
    mode: WriteMode = "raise",
) -> Array:
    """A copy of ``x`` with ``updates`` written where ``gather_nd`` would read.

    Parameters
    ----------
    x
        The array to start from.
    indices
        Integers. The last axis holds a point: its coordinates on the leading axes of ``x``.
    updates
        Values that broadcast to the shape of ``gather_nd(x, indices)``.
    reduce, mode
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
    x, indices = array(x, "x"), integers(indices, "indices")
    return _write(x, indices, updates, layout.by_points(x.shape, indices), reduce, mode)


def scatter_along_axis(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int = -1,
    *,
    reduce: Combine = "set",
    mode: WriteMode = "raise",
) -> Array:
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
    reduce, mode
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
    x, indices = array(x, "x"), integers(indices, "indices")
    return _write(x, indices, updates, layout.along_axis(x.shape, indices, axis), reduce, mode)


def _write(
    x: Array, indices: Array, updates: ArrayLike, where: layout.Layout, reduce: str, mode: str
) -> Array:
    options.choice(mode, "mode", get_args(WriteMode))
    dtype = x.dtype.newbyteorder("=")
    job, updates = _job(reduce, x, dtype), _as_updates(updates, dtype)
    padded, shape = _spread(updates.shape, where)
    with engine(x, indices, updates) as e:
        lookup = Lookup("fill" if mode == "drop" else mode)
        rows, lookup = where.rows(e, e.beside(indices, x), lookup)
        updates = e.beside(updates, x)[(None,) * (len(padded) - updates.ndim) + (...,)]
        updates = e.to_rows(e.broadcast(updates, shape), where.spanned)
        if updates.dtype != dtype:
            updates = e.rowwise(rounded, dtype, updates, dtype)
        result = e.scatter(job, e.to_rows(x, where.keyed), rows, updates, lookup, where.reach)
        return e.from_rows(result, where.keyed_shape, where.keyed)


def _job(reduce: str, x: Array, dtype: DType) -> Reduction:
    options.choice(reduce, "reduce", get_args(Combine))
    if reduce == "set":
        return Reduction("last", dtype)
    numbers(x, "x")
    if reduce == "mean" and dtype.kind in "biu":
        return Reduction("floor_mean", dtypes.summed(dtype))
    return reduction(reduce, dtype, counted=True)


def _as_updates(given: ArrayLike, dtype: DType) -> Array:
    """Python numbers take the dtype of ``x`` if they fit it, as they do in NumPy."""
    updates = array(given, "updates")
    plain = isinstance(given, int | float | complex | list | tuple | range)
    whole = plain and updates.dtype.kind in "iu" and dtype.kind in "iu"
    if not (whole or (plain and not updates.size) or dtypes.same_kind(updates.dtype, dtype)):
        raise TypeError(
            f"updates of dtype {updates.dtype} do not cast to {dtype} within their kind"
        )
    if whole and (updates.astype(dtype) != updates).any():
        raise ValueError(f"updates holds integers that do not fit dtype {dtype}")
    return updates


def _spread(given: layout.Shape, where: layout.Layout) -> tuple[layout.Shape, layout.Shape]:
    """The shape of the updates at full rank, and the one that they must be broadcast to."""
    padded = (1,) * (len(where.shape) - len(given)) + given
    stretched = [to if n == 1 else n for n, to in zip(padded, where.shape, strict=False)]
    if len(padded) > len(where.shape) or not options.agree(stretched, where.shape):
        raise ValueError(f"updates of shape {given} do not broadcast to {where.shape}")
    if math.prod(padded[k] for k in where.spanned) == 1:
        return padded, tuple(1 if k in where.spanned else n for k, n in enumerate(stretched))
    require_known(*(to for n, to in zip(padded, stretched, strict=True) if n == 1))
    return padded, tuple(stretched)
