"""Pushing rows to their segments: a map to partial results, then a merge of those.

docs/scaling.md gives the cost of each plan.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from dask.utils import format_bytes

from dindex._blocks import folding, merging
from dindex._blocks.finishing import segments_between
from dindex._graph.bounds import renumbered, union
from dindex._graph.budget import SMALL, Budget, bundle
from dindex._graph.builder import Column, Graph, Node, after, call, many
from dindex._graph.checks import check_borders
from dindex._graph.chunks import Edges
from dindex._graph.exchange import Exchange, ShuffleInput
from dindex._graph.pull import ID_BYTES
from dindex._spec.reducers import Reduction
from dindex._spec.segments import SegmentIndex

#: An owner holds this fraction of a task's bytes, so that what it receives shrinks as it merges.
OWNER_SHARE = 4

Merge = Callable[[Reduction, Sequence[Any]], Any]


def sparse_row_bytes(reduction: Reduction, width: int) -> int:
    """What folding one row takes if it has a segment to itself."""
    return max(2 * reduction.row_bytes(width), ID_BYTES)


class Source(NamedTuple):
    """Some rows and their ids."""

    ids: Node
    first: Node
    #: Makes the ``RowSource`` of the rows, for one column of blocks.
    rows_of: Callable[[Column], Node]
    rows: int
    nbytes: int
    home: str


class Push:
    """Folds ``sources`` into a result with these ``edges``. Of ``index`` only the rules count."""

    def __init__(
        self,
        graph: Graph,
        budget: Budget,
        reduction: Reduction,
        index: SegmentIndex,
        edges: Edges,
        width: int,
    ) -> None:
        self.graph, self.budget, self.reduction = graph, budget, reduction
        self.index, self.edges, self.row_bytes = index, edges, reduction.row_bytes(width)
        self.sparse_bytes = sparse_row_bytes(reduction, width)
        self.result_bytes = sum(edges.sizes) * self.row_bytes

    def partials(
        self,
        sources: list[Source],
        columns: list[Column],
        reached: Callable[[], list[Sequence[int]]],
    ) -> Callable[..., Node]:
        """The function that makes the merged partial result for a block of the result.

        ``reached`` gives, for each source, the chunks of the result that it may have rows for.
        """
        budget, places = self.budget, [source.home for source in sources]
        batches = bundle([s.nbytes for s in sources], budget.limit, budget.threads, places)
        # Routing moves each row at most once, and only the runs' sums if the ids are sorted.
        routed = sum(s.rows for s in sources) * self.row_bytes // (16 if self.index.sorted else 1)
        cheap = len(batches) == 1 or len(batches) * self.result_bytes <= max(routed, SMALL)
        if cheap and self.result_bytes <= budget.limit // 2:
            owners = [list(range(len(self.edges.sizes)))]
            merged = self._dense(sources, batches, columns)
        else:
            sizes = [max(s.nbytes, s.rows * self.sparse_bytes) for s in sources]
            batches = bundle(sizes, budget.limit, budget.threads, places)
            sizes = [n * self.row_bytes for n in self.edges.sizes]
            owners = bundle(sizes, budget.limit // OWNER_SHARE or 1, budget.threads)
            merged = self._routed(sources, batches, columns, owners, reached())
        blocks = [[(sources[k].ids, sources[k].first) for k in batch] for batch in batches]
        borders = check_borders(self.graph, self.index, blocks)
        owner_of = {k: owner for owner, chunks in enumerate(owners) for k in chunks}

        def block(k: int, *column: int) -> Node:
            low, start, stop = map(self.edges.at, (owners[owner_of[k]][0], k, k + 1))
            part = call(segments_between, merged[column][owner_of[k]], low, start, stop)
            return after(borders, part)

        return block

    def _dense(
        self, sources: list[Source], batches: list[list[int]], columns: list[Column]
    ) -> dict[Column, list[Node]]:
        """Each batch folds into a table of all segments, and a tree merges the tables."""
        self.graph.decide(batches)
        self.graph.log(
            f"merging {len(batches)} dense partial results",
            f"each takes only {format_bytes(self.result_bytes)}",
        )

        def fold(batch: list[int], column: Column) -> Node:
            members = (sources[k] for k in batch)
            pieces = many(many([self._index(s), s.rows_of(column)]) for s in members)
            return self.graph.add("fold", call(folding.fold, self.reduction, pieces))

        places = [sources[batch[0]].home for batch in batches]
        merged = {}
        for column in columns:
            folds = [fold(batch, column) for batch in batches]
            last = self._tree(folds, merging.merge_dense, self.result_bytes, places)
            merged[column] = [self._merge(merging.merge_dense, last)]
        return merged

    def _routed(
        self,
        sources: list[Source],
        batches: list[list[int]],
        columns: list[Column],
        owners: list[list[int]],
        reached: list[Sequence[int]],
    ) -> dict[Column, list[Node]]:
        """Each batch folds into the segments that it has, and sends them to their owners."""
        graph, reduction, budget = self.graph, self.reduction, self.budget
        reached = renumbered([union([reached[k] for k in batch]) for batch in batches], owners)
        graph.decide(batches, owners, reached, budget.limit, budget.fan_out)
        starts = [0, *accumulate(map(len, owners))]

        def bound(owner: int) -> Node:
            return self.edges.at(starts[owner])

        exchange = Exchange(graph, budget, len(owners), bound)
        groupings = []
        for batch, targets in zip(batches, reached, strict=True):
            pieces = many(many([self._index(sources[k]), sources[k].first]) for k in batch)
            node: Node = call(folding.group_segments, pieces)
            node = graph.add("group-ids", node) if len(columns) > 1 else node
            nbytes = min(sum(sources[k].rows for k in batch) * self.row_bytes, self.result_bytes)
            groupings.append(ShuffleInput(node, nbytes, targets))
        graph.log(
            f"routing {len(batches)} sparse partial results to {len(owners)} owners"
            + " in stages" * exchange.is_staged(groupings),
            f"a dense one for each would take {format_bytes(self.result_bytes)}",
        )

        def fold(batch: list[int], grouping: ShuffleInput, column: Column) -> ShuffleInput:
            rows = many(sources[k].rows_of(column) for k in batch)
            rules = self.index.sorted, self.index.drop
            node = graph.add(
                "fold", call(folding.fold_sparse, reduction, grouping.node, *rules, rows)
            )
            return grouping._replace(node=node)

        def receive(owner: int, parts: list[ShuffleInput]) -> Node:
            # With skewed ids, every part may have a row for each of the owner's segments.
            most = sum(self.edges.sizes[k] for k in owners[owner]) * (self.row_bytes + 8)
            nodes = self._tree([p.node for p in parts], merging.merge_sparse, most // 2)
            span = bound(owner), bound(owner + 1)
            return graph.add("receive", call(merging.densify, reduction, *span, many(nodes)))

        merged = {}
        for column in columns:
            parcels = [fold(*pair, column) for pair in zip(batches, groupings, strict=True)]
            delivered = exchange.deliver(parcels, partial(call, merging.merge_sparse, reduction))
            merged[column] = [receive(*pair) for pair in enumerate(delivered)]
        return merged

    def _index(self, source: Source) -> Node:
        return call(SegmentIndex, source.ids, self.edges.at(-1), self.index.sorted, self.index.drop)

    def _tree(
        self, nodes: list[Node], merge: Merge, nbytes: int, places: list[str] | None = None
    ) -> list[Node]:
        """Merge partial results of ``nbytes`` until one task can take them all.

        Those in one place merge first, so that only one leaves it.
        """
        fan_in = min(max(self.budget.limit // max(nbytes, 1), 2), self.budget.fan_out)
        while True:
            places = places if places and len(set(places)) < len(places) else None
            teams = bundle([1] * len(nodes), fan_in, places=places)
            self.graph.decide(len(nodes), teams if len(teams) > 1 else None)
            if len(teams) == 1:
                return nodes
            places = places and [places[team[0]] for team in teams]
            nodes = [self._merge(merge, [nodes[k] for k in team]) for team in teams]

    def _merge(self, merge: Merge, nodes: list[Node]) -> Node:
        if len(nodes) == 1:
            return nodes[0]
        return self.graph.add("merge", call(merge, self.reduction, many(nodes)))
