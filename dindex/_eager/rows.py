"""Arrays as rows: every op merges the axes that it indexes into one, and puts that first."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from dindex._core.arrays import Array, Shape, concrete, namespace, native, on_gpu, pointer
from dindex._core.dtypes import FLOAT32, DType
from dindex._core.indexing import BlockInfo
from dindex._eager.context import working_on
from dindex._kernels import backend_of


def to_rows(x: Array, axes: Sequence[int]) -> Array:
    count = len(axes)
    if count == 1 and axes[0] == 0:
        return x
    if any(axis != k for k, axis in enumerate(axes)):
        x = namespace(x).moveaxis(x, tuple(axes), tuple(range(count)))
    return x if count == 1 else x.reshape(math.prod(x.shape[:count]), *x.shape[count:])


def from_rows(rows: Array, shape: Shape, axes: Sequence[int]) -> Array:
    if len(axes) == 1 and axes[0] == 0:
        return rows
    x = rows if len(shape) == 1 else rows.reshape((*shape, *rows.shape[1:]))
    if all(axis == k for k, axis in enumerate(axes)):
        return x
    return namespace(x).moveaxis(x, tuple(range(len(axes))), tuple(axes))


def matrix(rows: Array) -> Array:
    """Return ``rows`` with two axes, in this machine's byte order."""
    if rows.ndim != 2:
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return native(rows)


def per_row(x: Array, rows: Array) -> Array:
    """Reshape ``x``, which has the leading axes of ``rows``, to broadcast against them."""
    return x.reshape(*x.shape, *(1,) * (rows.ndim - x.ndim))


def rowwise(function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0) -> Array:
    return function(*[0 if arg is BlockInfo.FIRST else arg for arg in args])


def in_slabs(
    function: Callable[..., Array], step: int, cut: list[int], shifted: list[int], *args: Any
) -> Array:
    """Call ``function(*args)`` on ``step`` rows at a time.

    The arguments numbered in ``cut`` have those rows. Those in ``shifted`` count them.
    """
    rows, out = len(args[cut[0]]), None
    for start in range(0, rows if rows > step else 0, step):
        own = [x[start : start + step] if k in cut else x for k, x in enumerate(args)]
        part = function(*(x + start if k in shifted else x for k, x in enumerate(own)))
        out = namespace(part).empty((rows, *part.shape[1:]), part.dtype) if out is None else out
        out[start : start + step] = part
    return function(*args) if out is None else out


def with_rows(x: Array, count: int, fault: str, actual: int | None = None) -> Array:
    """Return ``x`` after checking that its array has ``count`` rows.

    ``actual`` is the length of the whole array that ``x`` is a block of.
    """
    actual = len(x) if actual is None else actual
    if actual != count:
        raise ValueError(fault.format(actual))
    return x


def rounded(x: Array, dtype: DType) -> Array:
    """Cast ``x`` to ``dtype``, by way of float32 for bfloat16."""
    if x.dtype == dtype:
        return x
    backend = backend_of(x)
    with np.errstate(all="ignore"):
        return backend.cast(backend.cast(x, FLOAT32) if dtype.name == "bfloat16" else x, dtype)


def is_aligned(x: Array) -> bool:
    """Return whether ``x`` is laid out and aligned in memory as a new array would be."""
    flags = concrete(x).flags
    return flags.c_contiguous and (pointer(x) % 16 == 0 if on_gpu(x) else flags.aligned)


def aligned(x: Array) -> Array:
    return x if is_aligned(x) else x.copy(order="C")


def copy_into(out: Array, x: Array) -> Array:
    if (
        on_gpu(x)
        and x.nbytes
        and concrete(x).flags.c_contiguous
        and concrete(out).flags.c_contiguous
    ):
        # A third of the time that CuPy's assignment takes to launch.
        cast(Any, out).data.copy_from_device_async(cast(Any, x).data, x.nbytes)
    else:
        out[...] = x
    return out


def written(result: Array, out: Array | None) -> Array:
    return result if out is None else copy_into(out, result)


def require_same_columns(*blocks: Array) -> None:
    """Raise if blocks differ in their columns, which Dask cannot check for unknown sizes."""
    shapes = {x.shape[1:] for x in blocks}
    if len(shapes) > 1:
        raise ValueError(
            f"the inputs have chunks with rows of shapes {sorted(shapes)}: "
            "if their shapes do agree, call compute_chunk_sizes() on them first"
        )


def broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else namespace(x).broadcast_to(x, shape)


def compress(rows: Array, mask: Array) -> Array:
    return rows[mask]


def greatest(x: Array) -> int:
    """Return the largest value of ``x``, or 0 if that is larger."""
    with working_on(x):
        return max(int(x.max()), 0) if x.size else 0


def repeated(row: Array, ids: Array) -> Array:
    """Return a view that repeats ``row`` for each of ``ids``."""
    return broadcast(row, (len(ids), *row.shape[1:]))
