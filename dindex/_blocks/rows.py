"""Arrays as rows: every op merges the axes that it indexes into one, and puts that first."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from dindex._spec.arrays import Array, namespace, native
from dindex._spec.dtypes import DType
from dindex._spec.indexing import Here


def to_rows(x: Array, axes: Sequence[int]) -> Array:
    """``x`` with ``axes`` merged, in that order, into a new first axis."""
    if len(axes) == 1 and axes[0] == 0:
        return x
    x = namespace(x).moveaxis(x, tuple(axes), tuple(range(len(axes))))
    return x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])


def from_rows(rows: Array, shape: tuple[int, ...], axes: Sequence[int]) -> Array:
    """The first axis split into ``shape``, whose axes then move to ``axes``."""
    if len(axes) == 1 and axes[0] == 0:
        return rows
    x = rows.reshape(*shape, *rows.shape[1:]) if shape else rows.reshape(rows.shape[1:])
    return namespace(x).moveaxis(x, tuple(range(len(axes))), tuple(axes))


def matrix(rows: Array) -> Array:
    """``rows`` with two axes, in this machine's byte order."""
    if rows.ndim != 2:
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return native(rows)


def per_row(x: Array, rows: Array) -> Array:
    """``x``, with one value for each row, shaped to broadcast against ``rows``."""
    return x.reshape(len(x), *(1,) * (rows.ndim - 1))


def rowwise(function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0) -> Array:
    """``function(*args)``, which treats each row, and each column, by itself.

    The result is shaped as the argument with most axes. With ``ndim=1`` it has a value for each
    row instead, and ``function`` sees whole rows.
    """
    return function(*[0 if arg is Here.FIRST else arg for arg in args])


def widen(function: Callable[..., Array], dtype: DType, width: int, *args: Any) -> Array:
    """As ``rowwise``, for a function that makes a row of ``width`` from each value."""
    return rowwise(function, dtype, *[range(width) if a is Here.COLUMNS else a for a in args])


def require_same_columns(*blocks: Array) -> None:
    """Blocks whose sizes Dask did not know are taken to line up, until a task can see."""
    shapes = {x.shape[1:] for x in blocks}
    if len(shapes) > 1:
        raise ValueError(
            f"the inputs have chunks with rows of shapes {sorted(shapes)}: "
            "if their shapes do agree, call compute_chunk_sizes() on them first"
        )


def broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else namespace(x).broadcast_to(x, shape)


def compress(rows: Array, mask: Array, count: Callable[[int], int] | None = None) -> Array:
    return rows[mask]


def greatest(x: Array) -> int:
    """The largest value, and at least 0."""
    return max(int(x.max()), 0) if x.size else 0


def repeated(row: Array, ids: Array) -> Array:
    """One row for each of ``ids``, as a view."""
    return broadcast(row, (len(ids), *row.shape[1:]))
