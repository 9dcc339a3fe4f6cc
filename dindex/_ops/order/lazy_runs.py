"""Order within known runs that each fit in a task: no shuffle, and a slice reads its own chunks."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, Shape, join
from dindex._core.dtypes import DType
from dindex._core.segments import SegmentIndex
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import at_most, chunked, edges_of, narrow_rows, width_of
from dindex._dask.plans.sort import most_records, plan_runs_in_order
from dindex._dask.sizes import require_few, split
from dindex._dask.snapshot import snapshot
from dindex._dask.sorted_runs import (
    cohort_chunks,
    known_offsets,
    pieces_between,
    rows_of,
    runs_index,
)

#: Rows are not cut into fewer columns than this to make a long run fit.
FEWEST_COLUMNS = 1024


def by_runs(
    name: str,
    function: partial[Array],
    given: Array,
    index: SegmentIndex,
    chunks: Shape | None,
    leading: Shape,
    dtype: DType,
) -> da.Array | None:
    """Apply an eager op to the runs of each chunk of the result, or return ``None``.

    The result of ``function(rows, index)`` has the axes ``leading`` before that of the segments.
    """
    if (offsets := known_offsets(index, given)) is None or math.isnan(given.size):
        return None
    cluster = snapshot(given)
    most, longest = most_records(cluster.budget), max(int(np.diff(offsets).max()), *leading, 1)
    rows = chunked(narrow_rows(given, max(most // longest, FEWEST_COLUMNS)))
    fitting = max(most // max(width_of(rows), 1), 1)
    if longest > fitting:
        return None
    rows = chunked(rows, at_most(rows, fitting))
    answers = min(most, chunk_size() // dtype.itemsize)
    coarse = split(index.size, answers // max(width_of(rows) * math.prod(leading), 1))
    sizes = cohort_chunks(offsets, rows, coarse)
    edges, row_edges = edges_of(sizes), edges_of(rows.chunks[0])
    result = *((n,) for n in leading), sizes, *rows.chunks[1:]
    require_few(result, 2 * rows.npartitions)
    plan = plan_runs_in_order(cluster.rows(rows, given), len(sizes), cluster.budget)
    graph = Graph(name, rows, offsets, list(function.keywords.items()), sizes, plan=plan)

    def block(*at: int) -> Ref[Array]:
        k, *column = at[len(leading) :]
        own = offsets[edges[k] : edges[k + 1] + 1]
        pieces = pieces_between(row_edges, int(own[0]), int(own[-1]))
        parts = [rows_of(graph, rows, piece, tuple(column)) for piece in pieces]
        if len(parts) > 1:
            # A view would keep its whole chunk in memory, or send it to another worker.
            parts = [graph.part(call(_copied, part)) for part in parts]
        return call(_of_runs, function, many(parts), own - own[0])

    found = graph.array("", result, rows, dtype, block)
    wanted = chunks and (chunks if len(chunks) > 1 else split(index.size, chunks[0]))
    return chunked(found, *(None,) * len(leading), wanted or None)


def _copied(rows: Array) -> Array:
    return rows.copy()


def _of_runs(
    function: Callable[[Array, SegmentIndex], Array], parts: Sequence[Array], offsets: Array
) -> Array:
    rows = join(parts)
    return function(rows, runs_index(offsets, rows))
