"""Work with chunk sizes, known or not, and give arrays the chunks that a plan needs."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from dindex._core import dask_compat
from dindex._core.arrays import Array, meta_of, namespace, on_gpu, require_known, to_gpu, to_host
from dindex._core.dtypes import INT32
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.sizes import Chunks, grid, require_few, split


def unknown(x: Array, axis: int = 0) -> bool:
    return math.isnan(x.shape[axis])


def is_held(x: Array) -> bool:
    """Return whether the chunks of ``x`` exist already, so that none has to be read or computed."""
    return not isinstance(x, da.Array) or dask_compat.stored_block(x, *(0,) * x.ndim) is not None


def estimated_chunks(x: da.Array) -> Chunks:
    """Return the chunks of ``x``, taking one of unknown size to hold ``array.chunk-size``."""
    hidden = [axis for axis in range(x.ndim) if unknown(x, axis)]
    others = math.prod(max(*c, 1) for axis, c in enumerate(x.chunks) if axis not in hidden)
    guess = math.ceil((chunk_size() / (others * (x.itemsize or 1))) ** (1 / (len(hidden) or 1)))
    return tuple((guess,) * len(c) if axis in hidden else c for axis, c in enumerate(x.chunks))


def width_of(x: Array) -> int:
    """Return the number of values in a row of the widest block."""
    return math.prod(map(max, estimated_chunks(x)[1:]) if isinstance(x, da.Array) else x.shape[1:])


def at_most(x: Array, rows: int) -> tuple[int, ...]:
    """Return the chunks of the first axis, cut where they are longer than ``rows``."""
    sizes = x.chunks[0] if isinstance(x, da.Array) else x.shape[:1]
    if unknown(x) or max(sizes) <= rows:
        return sizes
    split(sum(sizes), rows)  # Refuses too many before they are listed.
    return tuple(part for n in sizes for part in split(n, rows))


def chunked(x: Array, *chunks: tuple[int, ...] | None) -> da.Array:
    """Return ``x`` as a Dask array with these chunks on its first axes. ``None`` keeps an axis."""
    old = x.chunks if isinstance(x, da.Array) else tuple((n,) for n in x.shape)
    changes = {k: c for k, c in enumerate(chunks) if c is not None and not _alike(c, old[k])}
    for axis, sizes in changes.items():
        require_known(x.shape[axis], sum(sizes))
    new = tuple(changes.get(axis, c) for axis, c in enumerate(old))
    require_few(new, math.prod(map(len, old)))
    if not isinstance(x, da.Array):
        return _from_concrete(x, new)
    if changes and x.size == 0:
        return _rechunk_empty(x, new)
    merges = any(_merges(old[k], c) for k, c in changes.items())
    # Dask would force the values of merged chunks into the dtype of the first.
    x = _as_declared(x) if merges else x
    # Peer-to-peer rechunking would take CuPy chunks through the host.
    x = x.rechunk(changes, method="tasks") if changes else x
    return _as_declared(x) if merges and not x.dtype.isnative else x


def whole_rows(x: Any) -> Any:
    """Return ``x``, cut along its first axis alone if it is a Dask array."""
    return chunked(x, None, *((n,) for n in x.shape[1:])) if isinstance(x, da.Array) else x


def as_table(x: Array, limit: int = 2**63) -> da.Array:
    """Return ``x`` as a Dask array in which one row of a block is within ``array.chunk-size``.

    So does a whole block of a concrete array, and within ``limit`` too unless it is one row.
    """
    values = max(chunk_size() // (x.itemsize or 1), 1)
    if not isinstance(x, da.Array):
        fitting = max(limit // (x.itemsize or 1), width_of(x), 1)
        return chunked(x, *grid(x.shape, min(values, fitting)))
    too_wide = width_of(x) > values and not math.isnan(sum(x.shape[1:]))
    return chunked(x, None, *grid(x.shape[1:], values)) if too_wide else x


def narrow_rows(x: Array, most: int) -> Array:
    """Return ``x`` with no more than ``most`` values in a row of a block."""
    if width_of(x) <= most or math.isnan(sum(x.shape[1:])):
        return x
    return chunked(x, None, *grid(x.shape[1:], most))


def narrowed(ids: Array) -> Array:
    """Return concrete ids in 32 bits if they fit, which halves the size of the graph."""
    if isinstance(ids, da.Array) or ids.itemsize <= 4 or not ids.size:
        return ids
    return ids.astype(INT32) if int(ids.min()) >= -(2**31) and int(ids.max()) < 2**31 else ids


def on_one_device(*arrays: da.Array) -> list[da.Array]:
    """Move all the arrays to the GPU if any of them is there."""
    gpu = next((x for x in arrays if on_gpu(meta_of(x))), None)
    return [x if gpu is None or on_gpu(meta_of(x)) else _upload(x, gpu) for x in arrays]


class ChunkOffsets:
    """The row at which each chunk begins. Tasks find that out if the sizes are unknown."""

    def __init__(self, graph: Graph, x: da.Array | tuple[int, ...], order: Any = None) -> None:
        sizes = x.chunks[0] if isinstance(x, da.Array) else x
        order = range(len(sizes)) if order is None else order
        self.known: NDArray[np.int64] | None = None
        self.all: Ref[NDArray[np.int64]]
        if isinstance(x, da.Array) and unknown(x):
            blocks = {k: graph.block(x, k, *(0,) * (x.ndim - 1)) for k in order}
            lengths = [graph.add("count-rows", call(len, blocks[k]), (x.name, k)) for k in order]
            self.all = graph.add("find-edges", call(edges_of, many(lengths)), (x.name, order))
        else:
            self.all = self.known = edges_of([sizes[k] for k in order])

    def at(self, k: int) -> Ref[int]:
        return call(_item, self.all, k) if self.known is None else _item(self.known, k)


def edges_of(sizes: Sequence[int]) -> NDArray[np.int64]:
    return np.array([0, *accumulate(sizes)], np.int64)


def _item(edges: Array, k: int) -> int:
    return int(edges[k])


def _alike(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return a == b or (len(a) == len(b) and math.isnan(sum(a)) and math.isnan(sum(b)))


def _merges(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
    return not set(accumulate(old)) <= set(accumulate(new))


def _as_declared(x: da.Array) -> da.Array:
    graph = Graph("check-dtype", x, x.chunks)
    return graph.array("", x.chunks, x, x.dtype, lambda *at: graph.block(x, *at))


def _from_concrete(x: Array, chunks: Chunks) -> da.Array:
    # A copy, so that later writes change no answer.
    x = x.copy(order="C")
    graph = Graph("array", to_host(x), on_gpu(x), chunks)
    edges = [edges_of(c) for c in chunks]

    def block(*index: int) -> Array:
        return x[(*(slice(e[k], e[k + 1]) for e, k in zip(edges, index, strict=True)), ...)]

    return graph.array("", chunks, x, x.dtype, block)


def _upload(x: da.Array, like: da.Array) -> da.Array:
    graph = Graph("to-gpu", x)
    dtype = x.dtype.newbyteorder("=")
    return graph.array("", x.chunks, like, dtype, lambda *at: call(to_gpu, graph.block(x, *at)))


def _rechunk_empty(x: da.Array, chunks: Chunks) -> da.Array:
    """Rechunk an empty array, which Dask does not. The old blocks still run, for their checks."""
    graph = Graph("rechunk", x, chunks)
    old = many(graph.block(x, *at) for at in np.ndindex(x.numblocks))
    like = graph.add("wait", call(_empty_like_first, old, (0,)))

    def block(*index: int) -> Ref[Array]:
        return call(
            _empty_like_first, many([like]), [c[k] for c, k in zip(chunks, index, strict=True)]
        )

    return graph.array("", chunks, x, x.dtype, block)


def _empty_like_first(blocks: Sequence[Array], shape: Sequence[int]) -> Array:
    return namespace(blocks[0]).empty(shape, blocks[0].dtype)
