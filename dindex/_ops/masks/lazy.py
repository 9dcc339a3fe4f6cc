"""Build masks and one-hot rows, and find a row's hot column when the columns are chunked too."""

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, Constant
from dindex._core.indexing import BlockInfo
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import ChunkOffsets, chunked
from dindex._dask.maps import rowwise, widen
from dindex._dask.rows import from_rows, to_rows
from dindex._ops.masks import eager


def one_hot(ids: Array, depth: int, on: Constant, off: Constant, mode: str) -> Array:
    axes, args = range(ids.ndim), (depth, on, off, mode, BlockInfo.COLUMNS, BlockInfo.FIRST)
    rows = widen(eager.one_hot_block, on.dtype, depth, to_rows(ids, axes), *args)
    return from_rows(rows, ids.shape, axes)


def find_hot(given: Array, mode: str, fill: int) -> Array:
    x = chunked(given)
    if x.numblocks[1] == 1:
        return rowwise(eager.find_hot, INT64, x, mode, fill, BlockInfo.FIRST, ndim=1)
    graph = Graph("find-hot", x, mode, fill)
    firsts = ChunkOffsets(graph, x)

    def block(k: int) -> Ref[Array]:
        blocks = (graph.block(x, k, j) for j in range(x.numblocks[1]))
        summaries = many(graph.add("chunk", call(eager.summarise, b, mode)) for b in blocks)
        return call(eager.merge_partials, summaries, mode, fill, firsts.at(k))

    return graph.array("", x.chunks[:1], x, INT64, block)
