"""Build scans by ids in any order: a chain of small tasks carries totals from piece to piece.

The pieces are the chunks themselves if few segments are open between two of them. Otherwise the
rows are sorted by segment and position first, which leaves only one open.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dates import is_date, not_a_time
from dindex._core.reducers import Reduction
from dindex._core.segments import SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.builder import Column, Graph, Ref, after, call, columns_of, many
from dindex._dask.checks import id_rules
from dindex._dask.chunks import narrow_rows, narrowed, width_of
from dindex._dask.index import by_ids
from dindex._dask.plans.sort import (
    RECORD_BYTES,
    CarryPlan,
    SortJob,
    SortPlan,
    plan_carries,
    plan_sort,
    scanned_bytes,
)
from dindex._dask.snapshot import snapshot
from dindex._dask.sort import RecordReader, SampleSorter
from dindex._eager import records
from dindex._eager.distinct import KeyedRows
from dindex._eager.records import Reading, Records
from dindex._ops.scan import carries
from dindex._ops.scan.carries import Scan


def scan(rows: Array, index: SegmentIndex, reduction: Reduction, reverse: bool) -> Array:
    index, cluster = by_ids(index, rows), snapshot(rows, index.source)
    budget, how = cluster.budget, Scan(reduction, rows.dtype.newbyteorder("="), reverse)
    value_bytes = scanned_bytes(rows.itemsize, how.works_in.itemsize)
    chunks = narrow_rows(rows, max(budget.limit // value_bytes, 1))
    row_bytes = RECORD_BYTES + width_of(chunks) * value_bytes
    chunks, ids = aligned(chunks, narrowed(index.ids), most_rows=max(budget.limit // row_bytes, 1))
    sources, columns = cluster.rows(chunks, rows), columns_of(chunks)
    plan: CarryPlan | SortPlan | None
    plan = plan_carries(sources, row_bytes, 1 if index.sorted else index.size, budget)
    if plan is None:
        sizes = [n * row_bytes for n in sources.sizes]
        plan = plan_sort(SortJob(sources, row_bytes, sum(sizes), sizes, len(columns)), budget)
    graph = Graph(f"segment-scan-{reduction.name}", chunks, ids, id_rules(index), how, plan=plan)
    reader = RecordReader(graph, chunks, ids, index, Reading(by_value=False), plan.batches)
    edge, borders = reader.firsts.at, reader.borders
    dropped = [(not_a_time if is_date(reduction.dtype) else dtypes.zero)(reduction.dtype)]

    def of_column(column: Column) -> Callable[[int], Ref[Array]]:
        if isinstance(plan, SortPlan):
            sorter = SampleSorter(graph, plan)
            answers = _scanned(graph, how, sorter.partitions(reader.batches(column)))
            return partial(sorter.returned(answers, edge, records.placed, dropped, borders), 0)
        answers = _scanned(graph, how._replace(ascends=index.sorted), reader.batches(column))

        def chunk(k: int) -> Ref[Array]:
            placed = call(records.placed, many([answers[k]]), edge(k), edge(k + 1), dropped)
            return after(borders, call(operator.getitem, placed, 0))

        return chunk

    blocks = {column: of_column(column) for column in columns}
    return graph.array("", chunks.chunks, chunks, reduction.dtype, lambda k, *at: blocks[at](k))


def _scanned(graph: Graph, scan: Scan, pieces: Sequence[Ref[Records]]) -> list[Ref[KeyedRows]]:
    """Return the answers of each piece."""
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
