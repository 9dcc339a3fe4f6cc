"""Reduce chunked rows whose segments are runs that are known before any task runs.

Concrete offsets, lengths and ascending ids all give such runs. The result is cut wherever its
segments start to come from other chunks, so Dask culls the other chunks from a slice of it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from dindex._core.arrays import (
    Array,
    Shape,
    concrete,
    is_lazy,
    join,
    namespace,
    to_device_of,
    to_host,
)
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Reducing
from dindex._dask.builder import Column, Graph, Ref, call, many
from dindex._dask.chunks import edges_of, unknown
from dindex._dask.plans.base import SMALL, bundle
from dindex._dask.plans.streams import RunsPlan
from dindex._dask.scatter_reduce import merge_tree
from dindex._eager import merging
from dindex._eager.checks import any_true, as_int64
from dindex._eager.distinct import KeyedRows
from dindex._eager.folding import Partial, fold
from dindex._eager.lengths import index_of_runs

#: Ids become offsets if there are at most so many segments, or else at most one for each id.
FEW_SEGMENTS = 1 << 20
#: So many ids are enough to show that most ids do not ascend.
SAMPLE = 256
#: Small chunks are taken together only as long as the result is still cut so many times.
FEWEST_CUTS = 64

Offsets: TypeAlias = NDArray[np.int64]


class Piece(NamedTuple):
    """The rows ``start`` up to ``stop`` of one chunk."""

    chunk: int
    start: int
    stop: int
    #: The position of the first of those rows in the whole array.
    first: int


def known_offsets(index: SegmentIndex, rows: Array, weights: Array | None = None) -> Offsets | None:
    """Return the offsets of concrete, valid and ascending segments of rows in several chunks."""
    if not isinstance(rows, da.Array) or rows.numblocks[0] == 1 or not index.size:
        return None
    if any(x is not None and unknown(x) for x in (rows, weights)):
        return None
    if index.source is None or is_lazy(index.source) or not index.rows:
        return None
    if index.offsets is not None:
        return concrete(to_host(index.offsets))
    ids = index.ids
    if index.signed or index.size > max(ids.size, FEW_SEGMENTS):
        return None
    if not (_ascends(to_host(ids[:: ids.size // SAMPLE + 1])) and _ascends(ids := to_host(ids))):
        return None
    offsets = np.searchsorted(concrete(as_int64(ids)), np.arange(index.size + 1))
    # A bad id is left to the general plans, whose tasks name it.
    return offsets if index.drop or offsets[-1] - offsets[0] == ids.size else None


def cohort_chunks(offsets: Offsets, rows: da.Array, coarse: Shape) -> Shape:
    """Cut the chunks ``coarse`` so that all segments of each have rows in the same chunks.

    Many small chunks are taken a few at a time, as tasks for each cost more than reading them.
    """
    chunk_bytes = max(math.prod(rows.chunksize) * rows.itemsize, 1)
    step = max(min(rows.numblocks[0] // FEWEST_CUTS, SMALL // chunk_bytes), 1)
    edges = edges_of(rows.chunks[0])[::step]
    edges = edges[(edges > offsets[0]) & (edges < offsets[-1])]
    cut = np.searchsorted(offsets, edges, "right") - 1
    spanning = cut[(offsets[cut] < edges) & (step == 1)]
    return tuple(np.diff(np.unique([*edges_of(coarse), *cut, *spanning + 1])).tolist())


def pieces_between(edges: Offsets, start: int, stop: int) -> Iterator[Piece]:
    """Yield the rows ``start`` up to ``stop`` chunk by chunk, or else one empty piece."""
    low = int(np.searchsorted(edges[1:-1], start, "right"))
    for k in range(low, max(int(np.searchsorted(edges, stop)), low + 1)):
        edge = int(edges[k])
        first, last = max(edge, start), min(int(edges[k + 1]), stop)
        if first < last or start == stop:
            yield Piece(k, first - edge, last - edge, first)


def rows_of(graph: Graph, x: da.Array, piece: Piece, column: Column) -> Ref[Array]:
    return call(_between, graph.block(x, piece.chunk, *column), piece.start, piece.stop)


def runs_index(offsets: Array, rows: Array) -> SegmentIndex:
    """Return the index of a task's own runs, on the device of its rows."""
    return index_of_runs(to_device_of(offsets, rows), True, None)


def partials(
    graph: Graph,
    plan: RunsPlan,
    reduction: Reducing,
    rows: da.Array,
    weights: da.Array | None,
    offsets: Offsets,
    sizes: Shape,
) -> Callable[..., Ref[Partial]]:
    """Return the function that makes the partial result for a block of the result."""
    row_edges, edges = edges_of(rows.chunks[0]), edges_of(sizes).tolist()

    def folded(pieces: Sequence[Piece], low: int, high: int, column: Column) -> Ref[Partial]:
        first, cuts = pieces[0].first, [slice(piece.start, piece.stop) for piece in pieces]
        own = (offsets[low : high + 1] - first).clip(0, sum(c.stop - c.start for c in cuts))
        values = many(graph.block(rows, piece.chunk, *column) for piece in pieces)
        factors = None if weights is None else many(graph.block(weights, p.chunk) for p in pieces)
        return call(_fold_runs, reduction, values, factors, cuts, first, own)

    def keyed(piece: Piece, column: Column) -> Ref[KeyedRows]:
        ends = piece.first, piece.first + piece.stop - piece.start - 1
        low, last = (np.searchsorted(offsets, ends, "right") - 1).tolist()
        return call(_keyed, low, folded([piece], low, last + 1, column))

    @cache
    def block(k: int, *column: int) -> Ref[Partial]:
        low, high = edges[k : k + 2]
        pieces = list(pieces_between(row_edges, int(offsets[low]), int(offsets[high])))
        # A piece that is cut from a chunk keeps all of it in memory.
        held = [rows.chunks[0][piece.chunk] for piece in pieces]
        # Copying the rows of a batch together costs less than merging a partial result for each.
        if len(pieces) == 1 or sum(held) <= plan.batch_rows:
            return graph.add("fold", folded(pieces, low, high, column))
        batches = bundle(held, plan.batch_rows)
        parts = []
        for batch in batches:
            own = many(keyed(pieces[j], column) for j in batch)
            parts.append(graph.add("fold", call(merging.merge_sparse, reduction, own)))
        parts = merge_tree(graph, merging.merge_sparse, reduction, parts, plan.fan_in)
        return graph.add("merge", call(merging.densify, reduction, low, high, many(parts)))

    return block


def _ascends(ids: Array) -> bool:
    return not any_true(ids[1:] < ids[:-1])


def _between(block: Array, start: int, stop: int) -> Array:
    return block[start:stop]


def _fold_runs(
    reduction: Reducing, values: Sequence[Array], weights: Sequence[Array] | None,
    cuts: Sequence[slice], first: int, offsets: Array,
) -> Partial:  # fmt: skip
    def joined(blocks: Sequence[Array]) -> Array:
        return join([block[cut] for block, cut in zip(blocks, cuts, strict=True)])

    source = RowSource(joined(values), first, None, None if weights is None else joined(weights))
    return fold(reduction, [(runs_index(offsets, source.rows), source)])


def _keyed(low: int, partial: Partial) -> KeyedRows:
    return namespace(partial[0]).arange(low, low + len(partial[1])), *partial
