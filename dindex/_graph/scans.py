"""Scans by ids in any order: a chain of small tasks carries totals from piece to piece.

The pieces are the chunks themselves if few segments are open between two of them. Otherwise the
rows are sorted by segment and position first, which leaves only one open.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da

from dindex._blocks import carries, records
from dindex._blocks.carries import Scan
from dindex._blocks.records import Reading
from dindex._graph.align import aligned
from dindex._graph.builder import Column, Graph, Node, after, call, columns_of, many
from dindex._graph.checks import rules
from dindex._graph.chunks import narrow_rows, narrowed, width_of
from dindex._graph.index import by_ids
from dindex._graph.plans.sort import (
    RECORD_BYTES,
    CarryPlan,
    Sort,
    SortPlan,
    plan_carries,
    plan_sort,
    scanned_bytes,
)
from dindex._graph.snapshot import snapshot
from dindex._graph.sort import Reader, Sorter
from dindex._spec import dtypes
from dindex._spec.arrays import Array
from dindex._spec.dates import is_date, not_a_time
from dindex._spec.reducers import Reduction
from dindex._spec.segments import SegmentIndex


def running(given: Array, index: SegmentIndex, reduction: Reduction, reverse: bool) -> da.Array:
    index, cluster = by_ids(index, given), snapshot(given, index.source)
    budget, scan = cluster.budget, Scan(reduction, given.dtype.newbyteorder("="), reverse)
    value_bytes = scanned_bytes(given.itemsize, scan.works_in.itemsize)
    rows = narrow_rows(given, max(budget.limit // value_bytes, 1))
    row_bytes = RECORD_BYTES + width_of(rows) * value_bytes
    rows, ids = aligned(rows, narrowed(index.ids), most_rows=max(budget.limit // row_bytes, 1))
    sources, columns = cluster.rows(rows, given), columns_of(rows)
    plan: CarryPlan | SortPlan | None
    plan = plan_carries(sources, row_bytes, 1 if index.sorted else index.size, budget)
    if plan is None:
        sizes = [n * row_bytes for n in sources.sizes]
        plan = plan_sort(Sort(sources, row_bytes, sum(sizes), sizes, len(columns)), budget)
    graph = Graph(f"segment-scan-{reduction.name}", rows, ids, rules(index), scan, plan=plan)
    reader = Reader(graph, rows, ids, index, Reading(by_value=False), plan.batches)
    edge, borders = reader.firsts.at, reader.borders
    dropped = [(not_a_time if is_date(reduction.dtype) else dtypes.zero)(reduction.dtype)]

    def of_column(column: Column) -> Callable[[int], Node]:
        if isinstance(plan, SortPlan):
            sorter = Sorter(graph, plan)
            answers = _scanned(graph, scan, sorter.shares(reader.batches(column)))
            return partial(sorter.returned(answers, edge, records.placed, dropped, borders), 0)
        answers = _scanned(graph, scan._replace(ascends=index.sorted), reader.batches(column))

        def chunk(k: int) -> Node:
            placed = call(records.placed, many([answers[k]]), edge(k), edge(k + 1), dropped)
            return after(borders, call(operator.getitem, placed, 0))

        return chunk

    blocks = {column: of_column(column) for column in columns}
    return graph.array("", rows.chunks, rows, reduction.dtype, lambda k, *at: blocks[at](k))


def _scanned(graph: Graph, scan: Scan, pieces: Sequence[Node]) -> list[Node]:
    """The answers of each piece."""
    step, carry, answers = -1 if scan.reverse else 1, None, []
    for piece in pieces[::step]:
        answers.append(call(carries.scanned, scan, piece, carry))
        if len(answers) < len(pieces):
            own = graph.add("totals", call(carries.totals, scan, piece))
            both = call(carries.carried, scan, carry, own)
            carry = own if carry is None else graph.add("carry", both)
    return answers[::step]
