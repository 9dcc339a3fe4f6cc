"""Build the tasks of a sample sort, and those that take its answers to the chunks of a result."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import dask.array as da

from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import INT32, INT64, Constant
from dindex._core.segments import SegmentIndex
from dindex._dask.builder import Column, Graph, Ref, after, call, many, tupled
from dindex._dask.checks import check_borders, id_rules
from dindex._dask.chunks import ChunkOffsets, width_of
from dindex._dask.plans.base import Bundles
from dindex._dask.plans.route import Route
from dindex._dask.plans.sort import SortPlan
from dindex._dask.shuffle import Partitioner, Shuffle
from dindex._eager import records
from dindex._eager.distinct import KeyedRows
from dindex._eager.records import Chunk, Reading, Records, Splitter

#: Makes the results for a range of flat places from the owners' answers, like ``records.placed``.
Place: TypeAlias = Callable[[Sequence[KeyedRows], int, int, Sequence[Constant]], Records]

BY_RECORD = Partitioner(records.cut, records.part_bytes)


class RecordReader:
    """Makes the records to be sorted from ``rows`` and ``ids``, which have the same chunks."""

    def __init__(
        self,
        graph: Graph,
        rows: da.Array | None,
        ids: da.Array,
        index: SegmentIndex,
        how: Reading,
        batches: Bundles,
    ) -> None:
        self._graph, self._rows, self._ids, self._index, self._how = graph, rows, ids, index, how
        self._batches, self.firsts = batches, ChunkOffsets(graph, ids)
        cells = (index.size + 1) * (width_of(rows) if how.by_value and rows is not None else 1)
        hidden = math.isnan(ids.size if rows is None else rows.size)
        self._integers = INT64 if hidden or max(cells, ids.size) >= 2**31 else INT32
        chunks = [[(graph.block(ids, k), self.firsts.at(k)) for k in batch] for batch in batches]
        #: The task that checks the order of sorted ids between chunks, if one is needed.
        self.borders = check_borders(graph, index, chunks)

    def batches(self, column: Column) -> list[Ref[Records]]:
        chunks = (many(self._chunk(k, column) for k in batch) for batch in self._batches)
        return [call(records.read, own, self._how, self._integers) for own in chunks]

    def row_shape(self, column: Column) -> Ref[Shape]:
        """Return the shape of a row in a column of blocks. A task finds it if Dask cannot."""
        rows = self._ids if self._rows is None else self._rows
        shape = tuple(sizes[k] for sizes, k in zip(rows.chunks[1:], column, strict=True))
        if math.isnan(sum(shape)):
            return self._graph.part(call(records.row_shape, self._graph.block(rows, 0, *column)))
        return shape

    def _chunk(self, k: int, column: Column) -> Ref[Chunk]:
        index = call(SegmentIndex, self._graph.block(self._ids, k), *id_rules(self._index))
        rows = None if self._rows is None else self._graph.block(self._rows, k, *column)
        return tupled(index, self.firsts.at(k), rows)


class SampleSorter(NamedTuple):
    graph: Graph
    plan: SortPlan

    def partitions(self, batches: Sequence[Ref[Records]]) -> list[Ref[Records]]:
        """Return each owner's records, in no order. All come before the next owner's."""
        loads = [self.graph.add("read", batch) for batch in batches]
        return [
            parts[0]
            if len(parts) == 1
            else self.graph.add("partition", call(records.joined, many(parts)))
            for parts in self._partition(self.plan.route, loads)
        ]

    def returned(
        self,
        answers: Sequence[Ref[KeyedRows]],
        edge: Callable[[int], Ref[int]],
        place: Place,
        fills: Sequence[Constant],
        check: Ref[object] | None,
    ) -> Callable[[int, int], Ref[Array]]:
        """Return the function that makes a chunk of one of the results, given both numbers.

        The owners' ``answers`` are keyed by flat places, of which chunk ``k`` has those from
        ``edge(k)`` on. ``place`` is ``records.placed``, or takes the same arguments.
        """
        graph, receivers = self.graph, self.plan.receivers
        starts = [0, *accumulate(map(len, receivers))]
        shuffle = Shuffle(graph, lambda k: edge(starts[k]), self.plan.sweeps)
        payloads = [graph.add("answer", answer) for answer in answers]
        arrived = shuffle.deliver(self.plan.back, payloads, records.pooled)
        received: dict[int, tuple[Ref[Records], Ref[int]]] = {}
        for chunks, parts in zip(receivers, arrived, strict=True):
            low, high = edge(chunks[0]), edge(chunks[-1] + 1)
            results = graph.add("receive", after(check, call(place, many(parts), low, high, fills)))
            received |= dict.fromkeys(chunks, (results, low))

        def chunk(which: int, k: int) -> Ref[Array]:
            results, low = received[k]
            return call(records.piece, results, which, low, edge(k), edge(k + 1))

        return chunk

    def _partition(self, route: Route, loads: list[Ref[Records]]) -> Iterator[list[Ref[Records]]]:
        """Partition the loads. Each stage samples its own, so no task needs all splitters."""
        shuffle = Shuffle(self.graph, self._bounds(route, loads), self.plan.sweeps, BY_RECORD)
        for branch, arrived in shuffle.stage(route, loads, records.joined):
            yield from self._partition(branch.onward, arrived) if branch.pools else [arrived]

    def _bounds(
        self, route: Route, loads: list[Ref[Records]]
    ) -> Callable[[int], Ref[Splitter | None]]:
        first, stop = route[0].span.start, route[-1].span.stop
        inner = [branch.span.start for branch in route[1:]]
        if not inner:
            return lambda _: None
        graph, count = self.graph, self.plan.samples(len(loads), len(route))
        samples = (graph.part(call(records.sample, x, count, k)) for k, x in enumerate(loads))
        fractions = tuple((owner - first) / (stop - first) for owner in inner)
        found = graph.add("choose-ranges", call(records.splitters, many(samples), fractions))
        return {owner: call(operator.getitem, found, k) for k, owner in enumerate(inner)}.get
