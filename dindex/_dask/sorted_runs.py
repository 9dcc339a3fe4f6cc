"""Reduce chunked rows whose segments are runs that are known before any task runs.

Concrete offsets, lengths and ascending ids all give such runs. The result is cut wherever its
segments start to come from other chunks, so Dask culls the other chunks from a slice of it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from dindex._core.dtypes import Constant
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Reducing
from dindex._dask.builder import Column, Graph, Ref, call, many
from dindex._dask.chunks import edges_of, is_held, unknown
from dindex._dask.plans.base import SMALL, bundle
from dindex._dask.plans.streams import RunsPlan
from dindex._dask.scatter_reduce import merge_tree
from dindex._eager import merging, reducing
from dindex._eager.checks import any_true, as_int64
from dindex._eager.distinct import KeyedRows
from dindex._eager.finishing import finish
from dindex._eager.folding import Partial, fold
from dindex._eager.lengths import index_of_runs

#: Ids become offsets if there are at most so many segments, or else at most one for each id.
FEW_SEGMENTS = 1 << 20
#: So many ids are enough to show that most ids do not ascend.
SAMPLE = 256
#: Searching for where a segment starts takes as long as counting so many ids.
SEARCH_COST = 16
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


@dataclass(frozen=True)
class _RunsInPieces:
    """Adjacent pieces, and the offsets in the whole array of the segments that they are in."""

    pieces: Sequence[Piece]
    offsets: Offsets

    def of(
        self, values: Sequence[Array], weights: Sequence[Array] | None
    ) -> tuple[SegmentIndex, RowSource]:
        """Return the index and the rows of the pieces, given their chunks."""
        rows, first = self._joined(values), self.pieces[0].first
        own = self.offsets - first
        # The first and the last segment may go on in other pieces.
        own[0], own[-1] = 0, len(rows)
        factors = None if weights is None else self._joined(weights)
        return runs_index(own, rows), RowSource(rows, first, None, factors)

    def _joined(self, blocks: Sequence[Array]) -> Array:
        # Copying the rows together costs less than merging a partial result for each piece.
        return join([x[p.start : p.stop] for x, p in zip(blocks, self.pieces, strict=True)])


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
    offsets = _offsets_of(concrete(as_int64(ids)), index.size)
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
    # A segment that spans an edge is alone, unless it costs little to take it with the next ones.
    is_cheap = step > 1 or (chunk_bytes <= SMALL and is_held(rows))
    slack = step * rows.chunksize[0] if is_cheap else 0
    spanning = cut[offsets[cut] < edges - slack]
    return tuple(np.diff(np.unique([*edges_of(coarse), *cut, *spanning + 1])).tolist())


def pieces_between(edges: Sequence[int], start: int, stop: int) -> Iterator[Piece]:
    """Yield the rows ``start`` up to ``stop`` chunk by chunk, or else one empty piece."""
    low = bisect_right(edges, start, 1, len(edges) - 1) - 1
    for k in range(low, max(bisect_left(edges, stop), low + 1)):
        edge = edges[k]
        first, last = max(edge, start), min(edges[k + 1], stop)
        if first < last or start == stop:
            yield Piece(k, first - edge, last - edge, first)


def rows_of(graph: Graph, x: da.Array, piece: Piece, column: Column) -> Ref[Array]:
    return call(_between, graph.block(x, piece.chunk, *column), piece.start, piece.stop)


def runs_index(offsets: Array, rows: Array) -> SegmentIndex:
    """Return the index of a task's own runs, on the device of its rows."""
    return index_of_runs(to_device_of(offsets, rows), True, None)


class RunsReducer:
    """Builds the blocks of a result, in one task each where their rows fit a batch."""

    def __init__(
        self, graph: Graph, plan: RunsPlan, reduction: Reducing, rows: da.Array,
        weights: da.Array | None, offsets: Offsets, sizes: Shape,
    ) -> None:  # fmt: skip
        self.graph, self.rows, self.sizes = graph, rows, sizes
        self._plan, self._reduction = plan, reduction
        self._weights, self._offsets = weights, offsets
        self._row_edges, self._edges = edges_of(rows.chunks[0]).tolist(), edges_of(sizes).tolist()
        self._starts = offsets[self._edges].tolist()

    def partial(self, k: int, *column: int) -> Ref[Partial]:
        """Add the task that makes the partial result for a block of the result."""
        if len(batches := self._batches(k)) > 1:
            return self.graph.add("merge", self._merged(k, batches, column))
        runs = self._runs(batches[0], self._edges[k], self._edges[k + 1], column)
        return self.graph.add("fold", call(_fold_runs, self._reduction, *runs))

    def answers(
        self, reduction: Reduction, fill: Constant | None, k: int, *column: int
    ) -> Ref[Array]:
        """Return a block of the result, where no other result needs its partial result."""
        if len(batches := self._batches(k)) > 1:
            return call(finish, reduction, fill, self._merged(k, batches, column))
        runs = self._runs(batches[0], self._edges[k], self._edges[k + 1], column)
        return call(_reduce_runs, reduction, fill, *runs)

    def _batches(self, k: int) -> list[list[Piece]]:
        start, stop = self._starts[k : k + 2]
        plan, pieces = self._plan, list(pieces_between(self._row_edges, start, stop))
        # A piece that is cut from a chunk keeps all of it in memory.
        held = [self.rows.chunks[0][piece.chunk] for piece in pieces]
        if len(pieces) == 1 or (stop - start <= plan.batch_rows and sum(held) <= plan.held_rows):
            return [pieces]
        return [[pieces[j] for j in batch] for batch in bundle(held, plan.batch_rows)]

    def _runs(
        self, pieces: Sequence[Piece], low: int, high: int, column: Column
    ) -> tuple[_RunsInPieces, Ref[list[Array]], Ref[list[Array]] | None]:
        """Return what a task needs for the rows of ``pieces``, in segments ``low`` to ``high``."""
        block, weights = self.graph.block, self._weights
        return (
            _RunsInPieces(pieces, self._offsets[low : high + 1]),
            many(block(self.rows, piece.chunk, *column) for piece in pieces),
            None if weights is None else many(block(weights, piece.chunk) for piece in pieces),
        )

    def _merged(self, k: int, batches: Sequence[Sequence[Piece]], column: Column) -> Ref[Partial]:
        reduction, parts = self._reduction, []
        for pieces in batches:
            ends = pieces[0].first, pieces[-1].first + pieces[-1].stop - pieces[-1].start - 1
            low, last = (np.searchsorted(self._offsets, ends, "right") - 1).tolist()
            runs = self._runs(pieces, low, last + 1, column)
            parts.append(self.graph.add("fold", call(_fold_keyed, reduction, low, *runs)))
        parts = merge_tree(self.graph, merging.merge_sparse, reduction, parts, self._plan.fan_in)
        low, high = self._edges[k : k + 2]
        return call(merging.densify, reduction, low, high, many(parts))


def _ascends(ids: Array) -> bool:
    return not any_true(ids[1:] < ids[:-1])


def _offsets_of(ids: NDArray[np.int64], size: int) -> Offsets:
    """Return where each of ``size`` segments starts among ascending ids, and where they end."""
    if size * SEARCH_COST < ids.size:
        return np.searchsorted(ids, np.arange(size + 1))
    start, stop = np.searchsorted(ids, (0, size))
    lengths = np.bincount(ids[start:stop], minlength=size)
    return np.concatenate(([start], lengths)).cumsum()


def _between(block: Array, start: int, stop: int) -> Array:
    return block[start:stop]


def _reduce_runs(
    reduction: Reduction, fill: Constant | None, runs: _RunsInPieces, values: Sequence[Array],
    weights: Sequence[Array] | None,
) -> Array:  # fmt: skip
    index, source = runs.of(values, weights)
    return reducing.reduce(source, index, reduction, fill)


def _fold_runs(
    reduction: Reducing,
    runs: _RunsInPieces,
    values: Sequence[Array],
    weights: Sequence[Array] | None,
) -> Partial:
    return fold(reduction, [runs.of(values, weights)])


def _fold_keyed(
    reduction: Reducing, low: int, runs: _RunsInPieces, values: Sequence[Array],
    weights: Sequence[Array] | None,
) -> KeyedRows:  # fmt: skip
    partial = _fold_runs(reduction, runs, values, weights)
    return namespace(partial[0]).arange(low, low + len(partial[1])), *partial
