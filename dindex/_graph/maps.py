"""Steps in which each block of the result needs only the inputs' blocks at the same place."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np

from dindex._blocks import rows as block_rows
from dindex._graph.align import aligned
from dindex._graph.budget import chunk_size
from dindex._graph.builder import Graph, Node, after, call, many
from dindex._graph.chunks import Edges, at_most, chunked, unknown, whole_rows
from dindex._graph.sizes import Chunks, require_few, split
from dindex._spec.arrays import Array, on_gpu
from dindex._spec.dtypes import INT64, DType
from dindex._spec.indexing import BlockInfo


def rowwise(function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0) -> da.Array:
    if ndim:
        args = tuple(whole_rows(x) for x in args)
    args = _align(args)
    widest = max(filter(_has_rows, args), key=lambda x: x.ndim)
    return _map(function, dtype, args, widest.chunks[: ndim or None])


def widen(function: Callable[..., Array], dtype: DType, width: int, *args: Any) -> da.Array:
    values = chunk_size() // dtype.itemsize
    columns = split(width, values)
    most_rows, like = max(values // max(columns[0], 1), 1), next(filter(_has_rows, args))
    require_few((at_most(like, most_rows), columns), getattr(like, "npartitions", 0))
    args = _align(args, most_rows=most_rows)
    return _map(function, dtype, args, (next(filter(_has_rows, args)).chunks[0], columns))


def compress(rows: Array, mask: Array, count: Callable[[int], int] | None = None) -> da.Array:
    """``count`` gives the number of rows kept before a position, if that is known."""
    rows, mask = aligned(rows, mask)
    sizes: tuple[Any, ...] = (math.nan,) * rows.numblocks[0]
    if count and not unknown(rows):
        sizes = tuple(b - a for a, b in pairwise(map(count, accumulate(rows.chunks[0], initial=0))))
    return _map(block_rows.compress, rows.dtype, (rows, mask), (sizes, *rows.chunks[1:]))


def greatest(given: Array) -> da.Array:
    """The largest of flat integers, and at least 0."""
    x = chunked(given)
    graph = Graph("greatest", x)
    blocks = (graph.block(x, k) for k in range(x.numblocks[0]))
    parts = many(graph.add("chunk", call(block_rows.greatest, block)) for block in blocks)
    return graph.array("", (), None, INT64, lambda: call(np.array, call(max, parts)))


def _has_rows(x: Any) -> bool:
    return (isinstance(x, da.Array | np.ndarray) or on_gpu(x)) and x.ndim > 0


def _has_hidden_columns(x: Any) -> bool:
    return isinstance(x, da.Array) and math.isnan(sum(x.shape[1:]))


def _align(args: tuple[Any, ...], most_rows: int | None = None) -> tuple[Any, ...]:
    arrays = iter(aligned(*filter(_has_rows, args), most_rows=most_rows))
    return tuple(next(arrays) if _has_rows(arg) else arg for arg in args)


def _map(
    function: Callable[..., Array], dtype: DType, args: tuple[Any, ...], chunks: Chunks
) -> da.Array:
    name = function.__name__.strip("_").replace("_", "-")
    graph, like = Graph(name, function, args, dtype, chunks), next(filter(_has_rows, args))
    require_few(chunks, max(x.npartitions for x in filter(_has_rows, args)))
    starts = [0, *accumulate(chunks[1])] if len(chunks) > 1 else []
    firsts = Edges(graph, like) if any(arg is BlockInfo.FIRST for arg in args) else None

    def argument(arg: Any, k: int, column: tuple[int, ...]) -> Node:
        if isinstance(arg, da.Array):
            return graph.block(arg, *(k, *column, *(0,) * arg.ndim)[: arg.ndim])
        if arg is BlockInfo.COLUMNS:
            return range(starts[column[0]], starts[column[0] + 1])
        return firsts.at(k) if firsts and arg is BlockInfo.FIRST else arg

    def block(k: int, *column: int) -> Node:
        nodes = [argument(arg, k, column) for arg in args]
        paired = [node for node, arg in zip(nodes, args, strict=True) if _has_hidden_columns(arg)]
        check = call(block_rows.require_same_columns, *paired) if len(paired) > 1 else None
        return call(function, after(check, nodes[0]), *nodes[1:])

    return graph.array("", chunks, like, dtype, block)
