"""Masks and one-hot labels."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, concrete, is_lazy
from dindex._core.dtypes import INT64, Constant
from dindex._core.opdef import ArrayLike, ArrayMeta, Result, Size, named, op
from dindex._eager.rows import greatest
from dindex._ops import options
from dindex._ops.inputs import engine, integers, numbers, on_device_of
from dindex._ops.masks import eager


def _mask(lengths: ArrayMeta, maxlen: Any, dtype: DTypeLike) -> list[ArrayMeta]:
    return [ArrayMeta((*lengths.shape, named(maxlen, "position")), options.number_dtype(dtype))]


def _one_hot_rows(indices: ArrayMeta, depth: Any, axis: int, dtype: DTypeLike) -> list[ArrayMeta]:
    shape, axis = indices.shape, options.axis_of(axis, indices.ndim + 1)
    return [
        ArrayMeta(
            (*shape[:axis], named(depth, "class"), *shape[axis:]), options.number_dtype(dtype)
        )
    ]


def _positions(x: ArrayMeta | Array, axis: int) -> list[ArrayMeta]:
    axis = options.axis_of(axis, x.ndim)
    return [ArrayMeta(x.shape[:axis] + x.shape[axis + 1 :], INT64)]


@op(_mask)
def sequence_mask(
    lengths: ArrayLike, maxlen: Size | None = None, *, dtype: DTypeLike = bool
) -> Result:
    """Return a mask whose rows are true in their first ``lengths`` positions.

    Parameters
    ----------
    lengths
        Integers, of any shape. A length past ``maxlen`` is cut, and a negative one counts as 0.
    maxlen
        The length of a row: by default the greatest length.

        Required with Dask lengths.
    dtype
        Any numeric dtype.

    Returns
    -------
    mask
        Of shape ``lengths.shape + (maxlen,)``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.sequence_mask([1, 3], dtype=int)
    array([[1, 0, 0],
           [1, 1, 1]])
    """
    lengths = integers(lengths, "lengths")
    maxlen = options.size(longest(lengths) if maxlen is None else maxlen, "maxlen")
    return _encode(lengths, maxlen, *dtypes.one_and_zero(options.number_dtype(dtype)), "prefix")


@op(_one_hot_rows)
def one_hot(
    indices: ArrayLike,
    depth: Size,
    *,
    on_value: Scalar | None = None,
    off_value: Scalar | None = None,
    smoothing: float = 0.0,
    axis: int = -1,
    dtype: DTypeLike = "float32",
    mode: Literal["raise", "fill"] = "raise",
) -> Result:
    """Return a row for each index that is on at that index and off elsewhere.

    Parameters
    ----------
    indices
        Integers from 0 to ``depth - 1``, of any shape.
    depth
        The length of a row.
    on_value, off_value
        By default 1 and 0.
    smoothing
        The part of each row's 1 that is spread evenly over the whole row. It needs a float dtype,
        and excludes ``on_value`` and ``off_value``.
    axis
        Where the new axis goes.
    dtype
        Any numeric dtype.
    mode
        What an index out of range does: raise ``IndexRangeError``, or give a row that is all off.

    Returns
    -------
    rows
        Of the shape of ``indices``, with ``depth`` inserted at ``axis``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.one_hot([2, 0], 4, smoothing=0.2)
    array([[0.05, 0.05, 0.85, 0.05],
           [0.85, 0.05, 0.05, 0.05]], dtype=float32)
    """
    indices, dtype = integers(indices, "indices"), options.number_dtype(dtype)
    depth, axis = options.size(depth, "depth"), options.axis_of(axis, indices.ndim + 1)
    options.choice(mode, "mode", ("raise", "fill"))
    if (smoothing := options.plain(smoothing)) != 0:
        if not 0 <= smoothing <= 1:
            raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")
        if on_value is not None or off_value is not None:
            raise ValueError("smoothing sets on_value and off_value, so neither may be given")
        if dtype.kind in "biu":
            raise ValueError(f"smoothing needs a float dtype, not {dtype}")
        off_value = float(smoothing) / max(depth, 1)
        on_value = 1 - float(smoothing) + off_value
    one, zero = dtypes.one_and_zero(dtype)
    on = options.fill_for(on_value, dtype, "on_value") or one
    rows = _encode(
        indices, depth, on, options.fill_for(off_value, dtype, "off_value") or zero, mode
    )
    return rows if axis == indices.ndim else np.moveaxis(concrete(rows), indices.ndim, axis)


@op(_positions)
def one_hot_to_index(
    x: ArrayLike,
    *,
    axis: int = -1,
    mode: Literal["raise", "fill", "argmax"] = "raise",
    fill_value: int = -1,
) -> Result:
    """Return the position of the one non-zero value in each row.

    Parameters
    ----------
    x
        One-hot rows of real numbers.
    axis
        The axis that the rows lie along.
    mode
        What a row with no or several non-zeros does: raise ``ValueError``, or give
        ``fill_value``. With ``"argmax"`` every row gives its first largest value's position.
    fill_value
        For ``mode="fill"``.

    Returns
    -------
    indices
        int64, of the shape of ``x`` without ``axis``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.one_hot_to_index([[0, 0, 1], [1, 0, 0], [1, 1, 0]], mode="fill")
    array([ 2,  0, -1])
    """
    x = numbers(x, "x")
    e, axis, shape = engine(x), options.axis_of(axis, x.ndim), _positions(x, axis)[0].shape
    options.choice(mode, "mode", ("raise", "fill", "argmax"))
    if (constant := options.fill_for(fill_value, INT64)) is None:
        raise TypeError("fill_value must be an integer, not None")
    fill = int(constant.array())
    if x.dtype.kind == "c" and mode == "argmax":
        raise TypeError("complex numbers have no order, so none is the largest")
    with on_device_of(x):
        rows = e.to_rows(x, [k for k in range(x.ndim) if k != axis])
        if is_lazy(x):
            from dindex._ops.masks import lazy

            return e.from_rows(lazy.find_hot(rows, mode, fill), shape, range(len(shape)))
        return e.from_rows(eager.find_hot(rows, mode, fill), shape, range(len(shape)))


def longest(lengths: Array) -> int:
    if is_lazy(lengths):
        raise options.needs_size("maxlen", "with Dask lengths", "int(lengths.max().compute())")
    return greatest(lengths)


def _encode(ids: Array, depth: int, on: Constant, off: Constant, mode: str) -> Array:
    if is_lazy(ids):
        from dindex._ops.masks import lazy

        return lazy.one_hot(ids, depth, on, off, mode)
    with on_device_of(ids):
        return eager.one_hot(ids, depth, on, off, mode)
