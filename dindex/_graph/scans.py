"""Scans by ids in any order: a chain of small tasks carries totals from piece to piece.

The pieces are the chunks themselves if few segments are open between two of them. Otherwise the
rows are sorted by segment and position first, which leaves only one open.
"""

import operator
from collections.abc import Sequence

import dask.array as da

from dindex._blocks import carries, records
from dindex._blocks.carries import Scan
from dindex._blocks.records import Reading
from dindex._graph.align import aligned
from dindex._graph.builder import Graph, Node, after, call, columns_of, many
from dindex._graph.checks import rules
from dindex._graph.chunks import as_table, narrowed, width_of
from dindex._graph.index import by_ids
from dindex._graph.plans.sort import Sort, plan_carries, plan_sort, scan_row_bytes
from dindex._graph.snapshot import snapshot
from dindex._graph.sort import Reader, Sorter
from dindex._spec import dtypes
from dindex._spec.arrays import Array
from dindex._spec.dates import is_date, not_a_time
from dindex._spec.reducers import Reduction
from dindex._spec.segments import SegmentIndex

_ROWS = Reading(by_value=False)


def running(given: Array, index: SegmentIndex, reduction: Reduction, reverse: bool) -> da.Array:
    index, cluster = by_ids(index, given), snapshot(given, index.source)
    budget, scan = cluster.budget, Scan(reduction, given.dtype.newbyteorder("="), reverse, True)
    rows = as_table(given, budget.limit) if isinstance(given, da.Array) else given
    row_bytes = scan_row_bytes(width_of(rows), rows.itemsize, scan.works_in.itemsize)
    rows, ids = aligned(rows, narrowed(index.ids), most_rows=max(budget.limit // row_bytes, 1))
    sources, columns, blocks = cluster.rows(rows, given), columns_of(rows), {}
    identity = f"segment-scan-{reduction.name}", rows, ids, rules(index), scan
    dropped = (not_a_time if is_date(reduction.dtype) else dtypes.zero)(reduction.dtype)

    if chain := plan_carries(sources, row_bytes, 1 if index.sorted else index.size, budget):
        graph, chunks = Graph(*identity, plan=chain), range(ids.npartitions)
        reader = Reader(graph, rows, ids, index, _ROWS, tuple((k,) for k in chunks))
        edge, scan = reader.firsts.at, scan._replace(ascends=index.sorted)
        for column in columns:
            for k, answer in enumerate(_scanned(graph, scan, reader.batches(column))):
                placed = call(records.placed, many([answer]), edge(k), edge(k + 1), [dropped])
                blocks[k, *column] = after(reader.borders, call(operator.getitem, placed, 0))
    else:
        results = [n * row_bytes for n in sources.sizes]
        plan = plan_sort(Sort(sources, row_bytes, sum(results), results, len(columns)), budget)
        graph = Graph(*identity, plan=plan)
        reader, sorter = Reader(graph, rows, ids, index, _ROWS, plan.batches), Sorter(graph, plan)
        for column in columns:
            answers = _scanned(graph, scan, sorter.shares(reader.batches(column)))
            chunk = sorter.returned(
                answers, reader.firsts.at, records.placed, [dropped], reader.borders
            )
            blocks |= {(k, *column): chunk(0, k) for k in range(ids.npartitions)}
    return graph.array("", rows.chunks, rows, reduction.dtype, lambda *at: blocks[at])


def _scanned(graph: Graph, scan: Scan, pieces: Sequence[Node]) -> list[Node]:
    step, carry, answers = -1 if scan.reverse else 1, None, []
    for piece in pieces[::step]:
        answers.append(call(carries.scanned, scan, piece, carry))
        if len(answers) < len(pieces):
            own = graph.add("totals", call(carries.totals, scan, piece))
            carry = (
                own
                if carry is None
                else graph.add("carry", call(carries.carried, scan, carry, own))
            )
    return answers[::step]
