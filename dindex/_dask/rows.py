"""Merge the axes of a Dask array into rows, and split them again."""

import math
from collections.abc import Sequence
from itertools import product

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, require_known
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call
from dindex._dask.chunks import chunked, estimated_chunks, unknown
from dindex._dask.sizes import grid, require_few
from dindex._eager import rows as block_rows


def to_rows(x: Array, axes: Sequence[int]) -> Array:
    if not isinstance(x, da.Array):
        return block_rows.to_rows(x, axes)
    count = len(axes)
    x = _moved(x, axes, range(count))
    if count == 1:
        return x
    shape = x.shape[:count]
    require_known(*shape[1:])
    if count and unknown(x) and not math.prod(shape[1:]):
        require_known(shape[0])
    # Each block must be an unbroken run of the merged axis.
    if count and (unknown(x) or max(x.numblocks[1:count]) == 1):
        x = chunked(x, None, *((n,) for n in shape[1:]))
    else:
        x = chunked(x, *grid(shape, math.prod(map(max, estimated_chunks(x)[:count]))))
    graph, blocks = Graph("merge-axes", x, count), list(np.ndindex(x.numblocks[:count]))
    chunks = tuple(map(math.prod, product(*x.chunks[:count]))), *x.chunks[count:]

    def block(k: int, *column: int) -> Ref[Array]:
        return call(block_rows.to_rows, graph.block(x, *blocks[k], *column), range(count))

    return graph.array("", chunks, x, x.dtype, block)


def from_rows(rows: Array, shape: tuple[int, ...], axes: Sequence[int]) -> da.Array:
    rows = chunked(rows)
    if len(shape) == 1:
        return _moved(rows, [0], axes)
    inner, sizes = math.prod(shape[1:]), rows.chunks[0]
    if shape and inner and (unknown(rows) or not any(n % inner for n in sizes)):
        leading = tuple(n // inner for n in sizes), *((n,) for n in shape[1:])
    else:
        leading = grid(shape, max(sizes))
        rows = chunked(rows, tuple(map(math.prod, product(*leading))))
    graph, count = Graph("split-axis", rows, leading), len(shape)

    def block(*index: int) -> Ref[Array]:
        k = int(np.ravel_multi_index(index[:count], tuple(map(len, leading)))) if shape else 0
        lengths = tuple(c[i] for c, i in zip(leading, index, strict=False))
        return call(_split_rows, graph.block(rows, k, *index[count:]), lengths)

    x = graph.array("", (*leading, *rows.chunks[1:]), rows, rows.dtype, block)
    return _moved(x, range(count), axes)


def broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast ``x`` to a shape of equal rank. An axis of unknown length stays as it is."""
    known = zip(x.shape, shape, strict=True)
    shape = tuple(n if math.isnan(n) or math.isnan(to) else to for n, to in known)
    stretched = [k for k, n in enumerate(x.shape) if n == 1 != shape[k]]
    if not stretched:
        return x
    x = chunked(x, *((1,) if k in stretched else None for k in range(x.ndim)))
    # The blocks are views, but some steps copy them, so they should be of an ordinary size.
    block_bytes = math.prod(max(*c, 1) for c in estimated_chunks(x)) * max(x.itemsize, 1)
    cuts = iter(grid([shape[k] for k in stretched], chunk_size() // block_bytes))
    chunks = tuple(next(cuts) if k in stretched else c for k, c in enumerate(x.chunks))
    require_few(chunks, x.npartitions)
    graph = Graph("broadcast", x, chunks)

    def block(*index: int) -> Ref[Array]:
        source = graph.block(x, *(0 if k in stretched else i for k, i in enumerate(index)))
        return call(_stretch, source, [(k, chunks[k][index[k]]) for k in stretched])

    return graph.array("", chunks, x, x.dtype, block)


def to_device_of(x: Array, data: Array) -> Array:
    """Return ``x`` as it is, as each step brings its own inputs to one device."""
    return x


def _moved(x: da.Array, source: Sequence[int], destination: Sequence[int]) -> da.Array:
    same = list(source) == list(destination)
    return x if same else da.moveaxis(x, tuple(source), tuple(destination))


def _split_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    if shape and math.isnan(shape[0]):
        shape = len(rows) // math.prod(shape[1:]), *shape[1:]
    return rows.reshape(shape + rows.shape[1:])


def _stretch(x: Array, lengths: list[tuple[int, int]]) -> Array:
    return block_rows.broadcast(x, tuple((dict(enumerate(x.shape)) | dict(lengths)).values()))
