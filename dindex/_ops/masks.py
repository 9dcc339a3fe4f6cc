"""Masks and one-hot labels."""

from __future__ import annotations

from functools import cache
from typing import Literal

from numpy.typing import DTypeLike

from dindex._blocks.hot import expand
from dindex._ops import options
from dindex._ops.inputs import ArrayLike, Engine, engine, integers, numbers
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, is_lazy
from dindex._spec.dtypes import INT64, DType
from dindex._spec.indexing import Here


def sequence_mask(
    lengths: ArrayLike, maxlen: int | None = None, *, dtype: DTypeLike = bool
) -> Array:
    """Rows that are true for their first ``lengths`` places.

    Parameters
    ----------
    lengths
        Integers, of any shape. A length past ``maxlen`` is cut, and a negative one counts as 0.
    maxlen
        The length of a row: by default the greatest length. Required with Dask lengths.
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
    lengths, dtype = integers(lengths, "lengths"), options.number_dtype(dtype)
    with engine(lengths) as e:
        maxlen = longest(e, lengths, maxlen)
        return expanded(e, lengths, maxlen, one_and_zero(dtype), "prefix", lengths.ndim)


def one_hot(
    indices: ArrayLike,
    depth: int,
    *,
    on_value: Scalar | None = None,
    off_value: Scalar | None = None,
    smoothing: float = 0.0,
    axis: int = -1,
    dtype: DTypeLike = "float32",
    mode: Literal["raise", "fill"] = "raise",
) -> Array:
    """A row for each index that is on at that index and off elsewhere.

    Parameters
    ----------
    indices
        Integers from 0 to ``depth - 1``, of any shape.
    depth
        The length of a row.
    on_value, off_value
        By default 1 and 0.
    smoothing
        The share of each row's 1 that is spread evenly over the whole row. It needs a float dtype,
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
    if smoothing != 0:
        if not 0 <= smoothing <= 1:
            raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")
        if on_value is not None or off_value is not None:
            raise ValueError("smoothing sets on_value and off_value, so neither may be given")
        if dtype.kind in "biu":
            raise ValueError(f"smoothing needs a float dtype, not {dtype}")
        off_value = float(smoothing) / max(depth, 1)
        on_value = 1 - float(smoothing) + off_value
    on, off = one_and_zero(dtype)
    on = on if on_value is None else dtypes.scalar(on_value, dtype, "on_value")
    off = off if off_value is None else dtypes.scalar(off_value, dtype, "off_value")
    with engine(indices) as e:
        return expanded(e, indices, depth, (on, off), mode, axis)


def one_hot_to_index(
    x: ArrayLike,
    *,
    axis: int = -1,
    mode: Literal["raise", "fill", "argmax"] = "raise",
    fill_value: int = -1,
) -> Array:
    """The position of the one non-zero value in each row.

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
    axis = options.axis_of(axis, x.ndim)
    options.choice(mode, "mode", ("raise", "fill", "argmax"))
    if fill_value != -1:
        fill_value = int(dtypes.scalar(fill_value, INT64, "fill_value"))
    if x.dtype.kind == "c" and mode == "argmax":
        raise TypeError("complex numbers have no order, so none is the largest")
    others = [k for k in range(x.ndim) if k != axis]
    with engine(x) as e:
        found = e.find_hot(e.to_rows(x, others), mode, int(fill_value))
        return e.from_rows(found, x.shape[:axis] + x.shape[axis + 1 :], range(len(others)))


def longest(e: Engine, lengths: Array, maxlen: int | None) -> int:
    if maxlen is None and is_lazy(lengths):
        raise options.needs_size("maxlen", "with Dask lengths", "int(lengths.max().compute())")
    return options.size(e.greatest(lengths) if maxlen is None else maxlen, "maxlen")


def expanded(
    e: Engine, ids: Array, depth: int, values: tuple[Array, Array], mode: str, axis: int
) -> Array:
    flat = e.to_rows(ids, range(ids.ndim))
    rows = e.widen(
        expand, values[0].dtype, depth, flat, depth, *values, mode, Here.COLUMNS, Here.FIRST
    )
    return e.from_rows(rows, ids.shape, [k for k in range(ids.ndim + 1) if k != axis])


@cache
def one_and_zero(dtype: DType) -> tuple[Array, Array]:
    return dtypes.scalar(1, dtype, "on_value"), dtypes.scalar(0, dtype, "off_value")
