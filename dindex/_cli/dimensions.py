"""The names of axes: checked between a job's inputs, and passed on to its results."""

from __future__ import annotations

from collections.abc import Sequence

import dask.array as da

from dindex._core import opdef
from dindex._core.opdef import ArrayMeta
from dindex._interop.axes import Dims, chosen


class _Named(da.Array):
    dims: Dims
    #: An op takes an array that has these for a labelled one.
    attrs = None


def named(x: da.Array, dims: Dims) -> da.Array:
    """Give ``x`` dimension names, which an op checks as it does those of a ``DataArray``."""
    result = _Named(x.dask, x.name, x.chunks, x.dtype)
    result.dims = tuple(dims)
    return result


def meta_of(x: da.Array, dims: Dims) -> ArrayMeta:
    """Describe an input by lengths that carry their names through an op's result rule."""
    names = [name if isinstance(name, str) else None for name in chosen(dims)] or [None] * x.ndim
    return ArrayMeta(tuple(map(opdef.named, x.shape, names)), x.dtype)


def result_dims(metas: Sequence[ArrayMeta], results: Sequence[da.Array]) -> list[tuple[str, ...]]:
    """Return names that xarray accepts: none twice in an array, and each with one length."""
    lengths: dict[str, int] = {}
    found = []
    for meta, x in zip(metas, results, strict=True):
        names: list[str] = []
        for axis, length in enumerate(x.shape):
            name = getattr(meta.shape[axis], "name", None) or f"dim_{axis}"
            while name in names or lengths.setdefault(name, length) != length:
                name += "_"
            names.append(name)
        found.append(tuple(names))
    return found
