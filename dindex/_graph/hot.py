"""Finding each row's hot column when the columns are chunked too."""

import dask.array as da

from dindex._blocks import hot
from dindex._graph.builder import Graph, Node, call, many
from dindex._graph.chunks import Edges
from dindex._graph.maps import rowwise
from dindex._spec.dtypes import INT64
from dindex._spec.indexing import Here


def find_hot(x: da.Array, mode: str, fill: int) -> da.Array:
    if x.numblocks[1] == 1:
        return rowwise(hot.find_hot, INT64, x, mode, fill, Here.FIRST, ndim=1)
    graph = Graph("find-hot", x, mode, fill)
    firsts = Edges(graph, x)

    def block(k: int) -> Node:
        blocks = (graph.block(x, k, j) for j in range(x.numblocks[1]))
        summaries = many(graph.add("chunk", call(hot.summarise, b, mode)) for b in blocks)
        return call(hot.settle, summaries, mode, fill, firsts.at(k))

    return graph.array("", x.chunks[:1], x, INT64, block)
