"""Masks and one-hot labels."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from dindex._blocks.rows import greatest
from dindex._ops import options
from dindex._ops.inputs import ArrayLike, Result, engine, integers, numbers
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, concrete, is_lazy
from dindex._spec.dtypes import INT64
from dindex._spec.steps import Exact, Step, exact, run


def sequence_mask(
    lengths: ArrayLike, maxlen: int | None = None, *, dtype: DTypeLike = bool
) -> Result:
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
    lengths = integers(lengths, "lengths")
    return run(_plan_mask, (lengths,), longest(lengths) if maxlen is None else maxlen, dtype)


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
) -> Result:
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
    operands, on, off = (integers(indices, "indices"),), exact(on_value), exact(off_value)
    return run(_plan_one_hot, operands, depth, on, off, smoothing, axis, dtype, mode)


def one_hot_to_index(
    x: ArrayLike,
    *,
    axis: int = -1,
    mode: Literal["raise", "fill", "argmax"] = "raise",
    fill_value: int = -1,
) -> Result:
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
    return run(_plan_find_hot, (numbers(x, "x"),), axis, mode, fill_value)


def longest(lengths: Array) -> int:
    if is_lazy(lengths):
        raise options.needs_size("maxlen", "with Dask lengths", "int(lengths.max().compute())")
    return greatest(lengths)


def _plan_mask(operands: tuple[Array], maxlen: int, dtype: DTypeLike) -> Step:
    on, off = dtypes.one_and_zero(options.number_dtype(dtype))
    return engine(*operands).plan_expand(
        operands, options.size(maxlen, "maxlen"), on, off, "prefix"
    )


def _plan_one_hot(
    operands: tuple[Array],
    depth: int,
    on_value: Exact | None,
    off_value: Exact | None,
    smoothing: float,
    axis: int,
    dtype: DTypeLike,
    mode: str,
) -> Step:
    last, dtype = operands[0].ndim, options.number_dtype(dtype)
    depth, axis = options.size(depth, "depth"), options.axis_of(axis, last + 1)
    options.choice(mode, "mode", ("raise", "fill"))
    if smoothing != 0:
        if not 0 <= smoothing <= 1:
            raise ValueError(f"smoothing must be from 0 to 1, not {smoothing}")
        if on_value is not None or off_value is not None:
            raise ValueError("smoothing sets on_value and off_value, so neither may be given")
        if dtype.kind in "biu":
            raise ValueError(f"smoothing needs a float dtype, not {dtype}")
        spread = float(smoothing) / max(depth, 1)
        on_value, off_value = exact(1 - float(smoothing) + spread), exact(spread)
    one, zero = dtypes.one_and_zero(dtype)
    on = options.fill_for(on_value, dtype, "on_value") or one
    off = options.fill_for(off_value, dtype, "off_value") or zero
    step = engine(*operands).plan_expand(operands, depth, on, off, mode)
    if axis == last:
        return step
    return lambda indices: np.moveaxis(concrete(step(indices)), last, axis)


def _plan_find_hot(operands: tuple[Array], axis: int, mode: str, fill_value: int) -> Step:
    (x,), e = operands, engine(*operands)
    axis = options.axis_of(axis, x.ndim)
    options.choice(mode, "mode", ("raise", "fill", "argmax"))
    fill = int(dtypes.scalar(fill_value, INT64, "fill_value").array())
    if x.dtype.kind == "c" and mode == "argmax":
        raise TypeError("complex numbers have no order, so none is the largest")
    others, shape = [k for k in range(x.ndim) if k != axis], x.shape[:axis] + x.shape[axis + 1 :]
    return lambda x: e.from_rows(
        e.find_hot(e.to_rows(x, others), mode, fill), shape, range(len(shape))
    )
