"""Number a table's rows group by group, so that each group owns one range of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, join
from dindex._dask.builder import Column, Graph, Ref, call, many
from dindex._dask.chunks import ChunkOffsets
from dindex._dask.plans.base import Bundles
from dindex._eager import reading
from dindex._eager.reading import Numbering

#: Up to this many chunks, every task carries the numbering, which saves a trip to the scheduler.
FEW_CHUNKS = 256


class ChunkGroups:
    """A table's chunks in groups that one task reads. Rows that are in no group come last."""

    def __init__(self, graph: Graph, table: da.Array, groups: Bundles) -> None:
        self._graph, self._table, self._groups = graph, table, groups
        self._order = [k for group in groups for k in group]
        self._order += sorted(set(range(table.numblocks[0])) - set(self._order))
        self._edges = ChunkOffsets(graph, table, self._order)
        self._starts = [0, *accumulate(map(len, groups))]

    def start(self, group: int, chunk: int = 0) -> Ref[int]:
        """Return the number of the first row of a group, or of one of its chunks."""
        return self._edges.at(self._starts[group] + chunk)

    def blocks(self, group: int, column: Column) -> Ref[list[Array]]:
        return many(self._graph.block(self._table, k, *column) for k in self._groups[group])

    @cached_property
    def numbering(self) -> Ref[Numbering]:
        """Return the numbering that ``reading.renumbered`` takes."""
        edges, order = ChunkOffsets(self._graph, self._table), np.array(self._order)
        if edges.known is not None and len(order) <= FEW_CHUNKS:
            return reading.numbering(edges.known, order)
        return self._graph.add("number-rows", call(reading.numbering, edges.all, order))


def joined_table(
    graph: Graph, table: da.Array, chunks: Sequence[int], column: Column
) -> Ref[Array]:
    blocks = [graph.block(table, k, *column) for k in chunks]
    if len(blocks) == 1:
        return blocks[0]
    return graph.add("join-table", call(join, many(blocks)), (table.name, tuple(chunks), column))
