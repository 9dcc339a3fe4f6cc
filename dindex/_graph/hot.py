"""Masks and one-hot rows, and finding a row's hot column when the columns are chunked too."""

import dask.array as da

from dindex._blocks import hot
from dindex._graph.builder import Graph, Node, call, many
from dindex._graph.chunks import Edges, chunked
from dindex._graph.maps import rowwise, widen
from dindex._graph.rows import from_rows, to_rows
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.indexing import BlockInfo
from dindex._spec.steps import Step


def plan_expand(_: object, depth: int, on: Constant, off: Constant, mode: str) -> Step:
    return lambda ids: expanded(ids, depth, on, off, mode)


def expanded(ids: Array, depth: int, on: Constant, off: Constant, mode: str) -> Array:
    axes, args = range(ids.ndim), (depth, on, off, mode, BlockInfo.COLUMNS, BlockInfo.FIRST)
    rows = widen(hot.expand_block, on.dtype, depth, to_rows(ids, axes), *args)
    return from_rows(rows, ids.shape, axes)


def find_hot(given: Array, mode: str, fill: int) -> da.Array:
    x = chunked(given)
    if x.numblocks[1] == 1:
        return rowwise(hot.find_hot, INT64, x, mode, fill, BlockInfo.FIRST, ndim=1)
    graph = Graph("find-hot", x, mode, fill)
    firsts = Edges(graph, x)

    def block(k: int) -> Node:
        blocks = (graph.block(x, k, j) for j in range(x.numblocks[1]))
        summaries = many(graph.add("chunk", call(hot.summarise, b, mode)) for b in blocks)
        return call(hot.settle, summaries, mode, fill, firsts.at(k))

    return graph.array("", x.chunks[:1], x, INT64, block)
