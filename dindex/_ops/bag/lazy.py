"""Build a round over a pattern that is in CSR blocks. Only rows and weights move."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import dask.array as da
import numpy as np

from dindex import _dask
from dindex._core.arrays import Array, Shape, join, meta_of, on_gpu, to_device_of
from dindex._core.dtypes import Constant
from dindex._core.indexing import Lookup
from dindex._core.reducers import REDUCERS, Finish, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._dask.builder import Column, Graph, Ref, call, many
from dindex._dask.chunks import as_table, at_most, chunked, edges_of, narrow_rows, on_one_device
from dindex._dask.gather import gather_rows
from dindex._dask.plans.bags import plan_round, reads_chunks, round_width
from dindex._dask.plans.base import Budget
from dindex._dask.scatter_reduce import merge_tree
from dindex._dask.sizes import asked_for, require_few
from dindex._dask.snapshot import budget_for, snapshot
from dindex._eager import merging, reading, reducing
from dindex._eager.finishing import finish
from dindex._eager.folding import fold
from dindex._eager.formulas import divide
from dindex._ops.bag.lazy_blocks import CsrBlocks, Picks
from dindex._ops.bag.prepared import Bags
from dindex._ops.reduce.broadcast import as_dtype


class _Reader(NamedTuple):
    """How the blocks get their rows of some array."""

    #: The array whose chunks their tasks take.
    source: da.Array
    #: Makes the rows in a graph, given a block and a column of chunks.
    read: Callable[[Graph, int, Column], Ref[Array]]


def reduce_blocks(
    csr: CsrBlocks,
    values: Array,
    weights: Array | None,
    reduction: Reduction,
    fill: Constant | None = None,
    chunks: Shape | None = None,
) -> da.Array | None:
    """Reduce the rows that a pattern names, given flat weights in the order of its entries.

    Return ``None`` if a size is unknown, or the blocks are too large for the limit of a task.
    """
    if math.isnan(values.size) or not values.size:
        return None
    if weights is not None and (weights.shape[0] != csr.given or math.isnan(weights.size)):
        return None
    budget = budget_for(values)
    whole = as_table(values, budget.limit)
    width = _width(csr, whole, weights, reduction, budget)
    if not width:
        return None
    table, factors = chunked(narrow_rows(whole, width)), None
    if weights is not None:
        by_block = csr.rows.places.chunks[0] if csr.weights is None else None
        factors = chunked(
            as_table(weights, budget.limit // 2), by_block, *table.chunks[1 : weights.ndim]
        )
        factors = on_one_device(table, factors)[1]
    result = _round(csr, table, factors, reduction, fill, budget)
    if chunks:
        sizes = asked_for(len(result), chunks)
    elif table.chunks[1:] != whole.chunks[1:]:
        sizes = at_most(result, budget.limit * len(result) // int(4 * result.nbytes))
    else:
        return result
    return chunked(result, sizes, *whole.chunks[1:])


def transposed_grad(
    bags: Bags, g: Array, table: Array, weights: Array | None, name: str, work: Reduction
) -> da.Array | None:
    """Return the gradient of the table of linear ``Bags``, or ``None`` if blocks cannot serve."""
    reducer, csr = REDUCERS[name], bags._in_blocks(True)
    if csr is None or math.isnan(g.size):
        return None
    if on_gpu(meta_of(table)):
        g = on_one_device(as_table(g), chunked(meta_of(table)[:0]))[0]
    if not reducer.divides:
        return reduce_blocks(csr, as_dtype(_dask, g, work.reads), weights, work)
    forward = bags._in_blocks(False)
    if forward is None:
        return None
    root = reducer.finish is Finish.SQRT_N
    sums = _dask.rowwise(divide, work.reads, g, forward.lengths, root, work.reads)
    return reduce_blocks(csr, sums, weights, work)


def _width(
    csr: CsrBlocks, table: da.Array, weights: Array | None, reduction: Reduction, budget: Budget
) -> int:
    """Return the most columns that one task can take of each row, or 0."""
    value_bytes = max(table.itemsize, reduction.reads.itemsize)
    head_bytes = 0 if weights is None or weights.ndim == 1 else 2 * max(weights.itemsize, 4)
    sizes = zip(csr.rows.distinct.chunks[0], csr.rows.places.chunks[0], csr.bags, strict=True)
    held = max(
        rows * value_bytes + entries * head_bytes + len(bags) * reduction.row_bytes(1)
        for rows, entries, bags in sizes
    )
    return round_width(max(csr.rows.places.chunks[0]), held, budget)


def _round(
    csr: CsrBlocks,
    table: da.Array,
    weights: da.Array | None,
    reduction: Reduction,
    fill: Constant | None,
    budget: Budget,
) -> da.Array:
    owners = [list(own) for _, own in groupby(range(len(csr.bags)), csr.bags.__getitem__)]
    chunks = tuple(len(csr.bags[own[0]]) for own in owners), *table.chunks[1:]
    require_few(chunks, table.npartitions)
    rows = _reader(table, csr.rows, budget)
    # The weights have half the room, as they are held twice: as read, and in the entries' order.
    halved = budget._replace(limit=budget.limit // 2)
    factors = None if weights is None else _weight_reader(weights, csr.weights, halved)
    plan = plan_round(len(csr.bags), rows.source is table, budget)
    identity = csr.offsets, rows.source, factors and factors.source, reduction, fill
    graph = Graph("embedding-bag", *identity, plan=plan)

    def operands(k: int, column: Column) -> Ref[tuple[SegmentIndex, RowSource]]:
        pattern = graph.block(csr.offsets, k), graph.block(csr.rows.places, k)
        own = factors.read(graph, k, column[: factors.source.ndim - 1]) if factors else None
        return call(_operands, *pattern, csr.longest[k], rows.read(graph, k, column), own)

    def block(j: int, *column: int) -> Ref[Array]:
        if len(owners[j]) == 1:
            return call(_reduce, operands(owners[j][0], column), reduction, fill)
        folds = (call(fold, reduction, many([operands(k, column)])) for k in owners[j])
        parts = [graph.add("fold", own) for own in folds]
        parts = merge_tree(graph, merging.merge_dense, reduction, parts, 2)
        return call(finish, reduction, fill, call(merging.merge_dense, reduction, many(parts)))

    return graph.array("", chunks, table, reduction.dtype, block)


def _weight_reader(weights: da.Array, picks: Picks | None, budget: Budget) -> _Reader:
    """Return the reader of each block's weights, in the order of its entries."""
    if picks is None:
        return _own_chunks(weights)
    source, read = _reader(weights, picks, budget)

    def in_order(graph: Graph, k: int, column: Column) -> Ref[Array]:
        return call(reading.take_rows, read(graph, k, column), graph.block(picks.places, k))

    return _Reader(source, in_order)


def _own_chunks(x: da.Array) -> _Reader:
    return _Reader(x, lambda graph, k, column: graph.block(x, k, *column))


def _reader(x: da.Array, picks: Picks, budget: Budget) -> _Reader:
    """Return the reader of each block's distinct rows: from a few chunks, or else by a gather."""
    edges, counts = edges_of(x.chunks[0]), picks.distinct.chunks[0]
    ends = np.searchsorted(edges[1:-1], picks.bounds, "right").tolist()
    windows = [range(low, high + 1) for low, high in ends]
    row_bytes = math.prod(map(max, x.chunks[1:])) * x.itemsize
    if reads_chunks(x.chunks[0], windows, sum(counts), row_bytes, budget):

        def from_chunks(graph: Graph, k: int, column: Column) -> Ref[Array]:
            blocks = many(graph.block(x, j, *column) for j in windows[k])
            first = int(edges[windows[k].start])
            return call(_distinct_rows, blocks, first, graph.block(picks.distinct, k))

        return _Reader(x, from_chunks)
    firsts = edges_of(counts).tolist()
    bounds = dict(zip(pairwise(firsts), picks.bounds, strict=True))
    gathered = gather_rows(
        x, picks.distinct, counts, Lookup(), lambda *span: bounds[span], snapshot(x, picks.distinct)
    )
    return _own_chunks(gathered)


# The bodies of tasks


def _distinct_rows(chunks: Sequence[Array], first: int, distinct: Array) -> Array:
    if len(distinct) == sum(map(len, chunks)):
        return join(chunks)
    return reading.serve(chunks, first, to_device_of(distinct, chunks[0]))


def _operands(
    offsets: Array, places: Array, longest: int, rows: Array, weights: Array | None
) -> tuple[SegmentIndex, RowSource]:
    shape = (len(places),)
    index = SegmentIndex(None, len(offsets) - 1, True, False, True, shape, offsets, 0, longest)
    # Nothing is left to drop, but rows that may be dropped are not checked or waited for.
    return index, RowSource(rows, 0, places, weights, True)


def _reduce(
    operands: tuple[SegmentIndex, RowSource], reduction: Reduction, fill: Constant | None
) -> Array:
    index, source = operands
    return reducing.reduce(source, index, reduction, fill)
