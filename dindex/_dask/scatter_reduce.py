"""Build the tasks that reduce rows into their segments: folds into partial results, then merges."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from dindex._core.arrays import Array
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Reducing
from dindex._dask.builder import Column, Graph, Ref, after, call, many, tupled
from dindex._dask.checks import check_borders
from dindex._dask.chunks import ChunkOffsets
from dindex._dask.plans.base import Bundles
from dindex._dask.plans.scatter_reduce import DenseReduce, SparseReduce, merge_round
from dindex._dask.shuffle import Shuffle
from dindex._eager import folding, merging
from dindex._eager.distinct import Grouping, KeyedRows
from dindex._eager.finishing import segments_between
from dindex._eager.folding import Partial

Merge = Callable[[Reducing, Sequence[Partial]], Partial]


class ReduceInput(NamedTuple):
    """A chunk of rows and their ids."""

    ids: Ref[Array]
    first: Ref[int]
    #: Makes the ``RowSource`` of the rows, for one column of blocks.
    rows_of: Callable[[Column], Ref[RowSource]]


class ScatterReducer(NamedTuple):
    """Folds ``sources`` into a result with these ``edges``. The ids of ``rules`` are not used."""

    graph: Graph
    reduction: Reducing
    rules: SegmentIndex
    edges: ChunkOffsets
    sources: Sequence[ReduceInput]
    columns: Sequence[Column]

    def partials(self, plan: DenseReduce | SparseReduce) -> Callable[..., Ref[Partial]]:
        """Return the function that makes the merged partial result for a block of the result."""
        starts = [0, *accumulate(map(len, plan.owners))]

        def bound(owner: int) -> Ref[int]:
            return self.edges.at(starts[owner])

        def receive(owner: int, parts: list[Ref[KeyedRows]]) -> Ref[Partial]:
            span = bound(owner), bound(owner + 1)
            merged = call(merging.densify, self.reduction, *span, many(parts))
            return self.graph.add("receive", merged)

        if isinstance(plan, DenseReduce):
            merged = {column: self._dense(plan, bound, column) for column in self.columns}
        else:
            merged = {
                column: [receive(*pair) for pair in enumerate(parts)]
                for column, parts in self.sparse(plan, bound).items()
            }
        owner_of = {k: owner for owner, chunks in enumerate(plan.owners) for k in chunks}
        borders = self._check_borders(plan)

        def block(k: int, *column: int) -> Ref[Partial]:
            span = bound(owner_of[k]), self.edges.at(k), self.edges.at(k + 1)
            return after(borders, call(segments_between, merged[column][owner_of[k]], *span))

        return block

    def sparse(
        self, plan: SparseReduce, bound: Callable[[int], Ref[int]]
    ) -> dict[Column, list[list[Ref[KeyedRows]]]]:
        """Return, for each column and owner, sparse partial results that one task can merge."""
        graph, reduction, sources = self.graph, self.reduction, self.sources
        groupings = []
        for batch in plan.batches:
            pieces = many(tupled(self._index(sources[k]), sources[k].first) for k in batch)
            node = call(folding.group_segments, pieces)
            groupings.append(graph.add("group-ids", node) if len(self.columns) > 1 else node)

        def fold(batch: Sequence[int], grouping: Ref[Grouping], column: Column) -> Ref[KeyedRows]:
            rows = many(sources[k].rows_of(column) for k in batch)
            rules = self.rules.sorted, self.rules.drop
            return graph.add("fold", call(folding.fold_sparse, reduction, grouping, *rules, rows))

        shuffle, received = Shuffle(graph, bound, plan.sweeps), {}
        combine = partial(merging.merge_sparse, reduction)
        for column in self.columns:
            payloads = [fold(*pair, column) for pair in zip(plan.batches, groupings, strict=True)]
            payloads = _in_rounds(graph, merging.merge_sparse, reduction, payloads, plan.local)
            received[column] = [
                merge_tree(graph, merging.merge_sparse, reduction, parts, plan.fan_in)
                for parts in shuffle.deliver(plan.route, payloads, combine)
            ]
        return received

    def _dense(
        self, plan: DenseReduce, bound: Callable[[int], Ref[int]], column: Column
    ) -> list[Ref[Partial]]:
        """Return each owner's partial result."""
        graph, merge, tables = self.graph, merging.merge_dense, []
        for batch in plan.batches:
            members = (self.sources[k] for k in batch)
            pieces = many(tupled(self._index(s), s.rows_of(column)) for s in members)
            tables.append(graph.add("fold", call(folding.fold, self.reduction, pieces)))
        tables = _in_rounds(graph, merge, self.reduction, tables, plan.local)

        def partition(owner: int, table: Ref[Partial]) -> Ref[Partial]:
            if len(plan.owners) == 1:
                return table
            return graph.part(call(segments_between, table, 0, bound(owner), bound(owner + 1)))

        partitions = (
            [partition(owner, table) for table in tables] for owner in range(len(plan.owners))
        )
        few = (merge_tree(graph, merge, self.reduction, own, plan.fan_in) for own in partitions)
        return [_merged(graph, merge, self.reduction, own) for own in few]

    def _check_borders(self, plan: DenseReduce | SparseReduce) -> Ref[object] | None:
        blocks = [[self.sources[k][:2] for k in batch] for batch in plan.batches]
        return check_borders(self.graph, self.rules, blocks)

    def _index(self, source: ReduceInput) -> Ref[SegmentIndex]:
        return call(SegmentIndex, source.ids, self.edges.at(-1), self.rules.sorted, self.rules.drop)


def merge_tree(
    graph: Graph, merge: Merge, reduction: Reducing, parts: list[Ref[Partial]], fan_in: int
) -> list[Ref[Partial]]:
    """Merge partial results until no more than ``fan_in`` are left."""
    while len(parts) > fan_in:
        parts = _in_rounds(graph, merge, reduction, parts, [merge_round(len(parts), fan_in)])
    return parts


def _in_rounds(
    graph: Graph,
    merge: Merge,
    reduction: Reducing,
    parts: list[Ref[Partial]],
    rounds: Sequence[Bundles],
) -> list[Ref[Partial]]:
    for merges in rounds:
        parts = [_merged(graph, merge, reduction, [parts[k] for k in own]) for own in merges]
    return parts


def _merged(
    graph: Graph, merge: Merge, reduction: Reducing, parts: list[Ref[Partial]]
) -> Ref[Partial]:
    return parts[0] if len(parts) == 1 else graph.add("merge", call(merge, reduction, many(parts)))
