"""Build dot products of picked rows: beside small tables, or of rows that are gathered first."""

import math

import dask.array as da

from dindex._core.arrays import Array, require_known
from dindex._core.dtypes import DType
from dindex._core.indexing import Lookup, own_row
from dindex._dask.align import aligned
from dindex._dask.builder import Graph, Ref, call
from dindex._dask.chunks import ChunkOffsets, chunked, narrowed, on_one_device
from dindex._dask.gather import take
from dindex._dask.groups import joined_table
from dindex._dask.maps import rowwise
from dindex._dask.plans.base import ID_BYTES
from dindex._dask.rows import from_rows, to_rows
from dindex._dask.snapshot import budget_for
from dindex._ops.dot import eager


def dot(a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType) -> Array:
    require_known(*a.shape, *b.shape)
    shape, axes, limit = i.shape, range(i.ndim), budget_for(a).limit
    i, j = to_rows(i, axes), to_rows(j, axes)
    if a.nbytes + b.nbytes <= limit:
        rows = limit // (ID_BYTES + math.prod(a.shape[1:-1]) * dtype.itemsize)
        lazy_i, lazy_j = aligned(narrowed(i), narrowed(j), most_rows=rows or 1)
        result = _beside_tables(a, b, lazy_i, lazy_j, drop, dtype)
    else:
        gathered = [
            (take(x, at, 0, own_row(x.dtype) if drop else Lookup(signed=False)), at, len(x))
            for x, at in ((a, i), (b, j))
        ]
        result = rowwise(
            eager.dot_gathered, dtype, *gathered[0], *gathered[1], dtype, ndim=a.ndim - 1
        )
    return from_rows(result, shape, axes)


def _beside_tables(
    a: Array, b: Array, i: da.Array, j: da.Array, drop: bool, dtype: DType
) -> da.Array:
    whole = [(n,) for n in a.shape[1:]]
    a, b, i, j = on_one_device(chunked(a, None, *whole), chunked(b, None, *whole), i, j)
    graph = Graph("gather-dot", a, i, b, j, drop)
    firsts, column = ChunkOffsets(graph, i), (0,) * len(whole)
    first, second = (joined_table(graph, x, range(x.numblocks[0]), column) for x in (a, b))

    def block(k: int, *_: int) -> Ref[Array]:
        operands = first, graph.block(i, k), second, graph.block(j, k)
        return call(eager.dot, *operands, drop, dtype, firsts.at(k))

    return graph.array("", (i.chunks[0], *whole[:-1]), a, dtype, block)
