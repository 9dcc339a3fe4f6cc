"""Build steps in which each block of the result needs only the inputs' blocks at its place."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, on_gpu
from dindex._core.dtypes import INT64, DType
from dindex._core.indexing import BlockInfo
from dindex._dask.align import aligned
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, after, call, many
from dindex._dask.chunks import (
    ChunkOffsets,
    at_most,
    chunked,
    estimated_chunks,
    unknown,
    whole_rows,
    width_of,
)
from dindex._dask.plans.base import Budget
from dindex._dask.sizes import Chunks, require_few, split
from dindex._dask.snapshot import budget_for
from dindex._eager import rows as block_rows

#: Twice what the hungriest formula, a product's gradient, holds for each value.
TEMPORARY_BYTES = 256


def rowwise(function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0) -> da.Array:
    if ndim:
        args = tuple(whole_rows(x) for x in args)
    arrays = list(filter(_has_rows, args))
    budget, widest = budget_for(arrays[0]), max(arrays, key=lambda x: x.ndim)
    width = 1 if ndim == 1 else width_of(widest)
    made = width * dtype.itemsize
    held = made + sum(width_of(x) * x.itemsize for x in arrays)
    # A block of the result must itself be fit for the next step's input.
    args = _align(args, budget.rows_within(max(held * 5 // 4, made * 5 // 2)))
    widest = max(filter(_has_rows, args), key=lambda x: x.ndim)
    return _map(function, dtype, args, widest.chunks[: ndim or None], _slab(budget))


def widen(function: Callable[..., Array], dtype: DType, width: int, *args: Any) -> da.Array:
    values = chunk_size() // dtype.itemsize
    columns = split(width, values)
    budget = budget_for(like := next(filter(_has_rows, args)))
    most_rows = max(min(values, budget.limit // dtype.itemsize) // max(columns[0], 1), 1)
    require_few((at_most(like, most_rows), columns), getattr(like, "npartitions", 0))
    args = _align(args, most_rows=most_rows)
    chunks = next(filter(_has_rows, args)).chunks[0], columns
    return _map(function, dtype, args, chunks, _slab(budget))


def compress(rows: Array, mask: Array, count: Callable[[int], int] | None = None) -> da.Array:
    """Keep the masked rows. ``count`` gives how many are kept before a position, if known."""
    rows, mask = aligned(rows, mask)
    sizes: tuple[Any, ...] = (math.nan,) * rows.numblocks[0]
    if count and not unknown(rows):
        sizes = tuple(b - a for a, b in pairwise(map(count, accumulate(rows.chunks[0], initial=0))))
    return _map(block_rows.compress, rows.dtype, (rows, mask), (sizes, *rows.chunks[1:]))


def greatest(given: Array) -> da.Array:
    """Return the largest of some flat integers, and at least 0."""
    x = chunked(given)
    graph = Graph("greatest", x)
    blocks = (graph.block(x, k) for k in range(x.numblocks[0]))
    parts = many(graph.add("chunk", call(block_rows.greatest, block)) for block in blocks)
    return graph.array("", (), None, INT64, lambda: call(np.array, call(max, parts)))


def _slab(budget: Budget) -> int:
    """Return how many values a formula is given at a time, so that its temporaries stay small."""
    return max(budget.limit // TEMPORARY_BYTES, 1024)


def _has_rows(x: Any) -> bool:
    return (isinstance(x, da.Array | np.ndarray) or on_gpu(x)) and x.ndim > 0


def _has_hidden_columns(x: Any) -> bool:
    return isinstance(x, da.Array) and math.isnan(sum(x.shape[1:]))


def _align(args: tuple[Any, ...], most_rows: int | None = None) -> tuple[Any, ...]:
    arrays = iter(aligned(*filter(_has_rows, args), most_rows=most_rows))
    return tuple(next(arrays) if _has_rows(arg) else arg for arg in args)


def _map(
    function: Callable[..., Array],
    dtype: DType,
    args: tuple[Any, ...],
    chunks: Chunks,
    slab: int = 0,
) -> da.Array:
    name = function.__name__.strip("_").replace("_", "-")
    like = next(filter(_has_rows, args))
    width = max(width_of(x) for x in filter(_has_rows, args))
    width = max(width, *(c[0] for c in chunks[1:2] if like.ndim == 1), 1)
    step = max(slab // width, 1) if slab and slab < max(estimated_chunks(like)[0]) * width else 0
    graph = Graph(name, function, args, dtype, chunks, step)
    cut = [k for k, arg in enumerate(args) if _has_rows(arg)]
    shifted = [k for k, arg in enumerate(args) if arg is BlockInfo.FIRST]
    require_few(chunks, max(x.npartitions for x in filter(_has_rows, args)))
    starts = [0, *accumulate(chunks[1])] if len(chunks) > 1 else []
    firsts = ChunkOffsets(graph, like) if shifted else None

    def argument(arg: Any, k: int, column: tuple[int, ...]) -> Ref[Any]:
        if isinstance(arg, da.Array):
            return graph.block(arg, *(k, *column, *(0,) * arg.ndim)[: arg.ndim])
        if arg is BlockInfo.COLUMNS:
            return range(starts[column[0]], starts[column[0] + 1])
        return firsts.at(k) if firsts and arg is BlockInfo.FIRST else arg

    def block(k: int, *column: int) -> Ref[Array]:
        nodes = [argument(arg, k, column) for arg in args]
        paired = [node for node, arg in zip(nodes, args, strict=True) if _has_hidden_columns(arg)]
        check = call(block_rows.require_same_columns, *paired) if len(paired) > 1 else None
        nodes[0] = after(check, nodes[0])
        if step:
            return call(block_rows.in_slabs, function, step, cut, shifted, *nodes)
        return call(function, *nodes)

    return graph.array("", chunks, like, dtype, block)
