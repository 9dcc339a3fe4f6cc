"""Order within known runs that each fit in a task: no shuffle, and a slice reads its own chunks."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, Shape, join, namespace
from dindex._core.dtypes import INT64, DType
from dindex._core.segments import SegmentIndex
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import at_most, chunked, edges_of, narrow_rows, width_of
from dindex._dask.plans.sort import most_records, plan_runs_in_order
from dindex._dask.sizes import asked_for, require_few, split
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


class _PlannedRuns(NamedTuple):
    """The graph of an op that works on whole runs, with one task for each chunk of its result."""

    graph: Graph
    rows: da.Array
    #: The segments in each chunk, and the position of its first row.
    sizes: Shape
    firsts: list[int]
    #: Calls the eager op on the runs of a block.
    answer: Callable[..., Ref[Any]]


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
    if (runs := _plan_runs(name, function, given, index, math.prod(leading), dtype)) is None:
        return None
    result = *((n,) for n in leading), runs.sizes, *runs.rows.chunks[1:]
    found = runs.graph.array(
        "", result, runs.rows, dtype, lambda *at: runs.answer(*at[len(leading) :])
    )
    return chunked(found, *(None,) * len(leading), asked_for(index.size, chunks))


def picked_by_runs(
    name: str, function: partial[tuple[Array, Array]], given: Array, index: SegmentIndex,
    chunks: Shape | None, k: int, dtype: DType,
) -> tuple[da.Array, da.Array] | None:  # fmt: skip
    """Work as ``by_runs`` does, for an op that gives ``k`` values a segment and their positions."""
    if (runs := _plan_runs(name, function, given, index, k, INT64)) is None:
        return None
    graph, rows, sizes, firsts, answer = runs
    both = cache(lambda *at: graph.add("select", answer(*at)))

    def values(j: int, _: int, *column: int) -> Ref[Array]:
        return call(operator.getitem, both(j, *column), 0)

    def positions(j: int, _: int, *column: int) -> Ref[Array]:
        return call(_positions, both(j, *column), firsts[j])

    result, wanted = (sizes, (k,), *rows.chunks[1:]), asked_for(index.size, chunks)
    return (
        chunked(graph.array("values", result, rows, dtype, values), wanted),
        chunked(graph.array("", result, rows, INT64, positions), wanted),
    )


def _plan_runs(
    name: str, function: partial[Any], given: Array, index: SegmentIndex, depth: int, dtype: DType
) -> _PlannedRuns | None:
    """Plan for ``depth`` answers for each segment and column, if all runs are known and fit."""
    if (offsets := known_offsets(index, given)) is None or math.isnan(given.size):
        return None
    cluster = snapshot(given)
    most, longest = most_records(cluster.budget), max(int(np.diff(offsets).max()), depth, 1)
    rows = chunked(narrow_rows(given, max(most // longest, FEWEST_COLUMNS)))
    fitting = max(most // max(width_of(rows), 1), 1)
    if longest > fitting:
        return None
    rows = chunked(rows, at_most(rows, fitting))
    answers = min(most, chunk_size() // dtype.itemsize)
    sizes = cohort_chunks(
        offsets, rows, split(index.size, answers // max(width_of(rows) * depth, 1))
    )
    edges, row_edges = edges_of(sizes), edges_of(rows.chunks[0]).tolist()
    require_few((sizes, *rows.chunks[1:]), 2 * rows.npartitions)
    plan = plan_runs_in_order(cluster.rows(rows, given), len(sizes), cluster.budget)
    graph = Graph(name, rows, offsets, list(function.keywords.items()), sizes, plan=plan)

    def answer(k: int, *column: int) -> Ref[Any]:
        own = offsets[edges[k] : edges[k + 1] + 1]
        pieces = pieces_between(row_edges, int(own[0]), int(own[-1]))
        parts = [rows_of(graph, rows, piece, column) for piece in pieces]
        if len(parts) > 1:
            # A view would keep its whole chunk in memory, or send it to another worker.
            parts = [graph.part(call(_copied, part)) for part in parts]
        return call(_of_runs, function, many(parts), own - own[0])

    return _PlannedRuns(graph, rows, sizes, offsets[edges].tolist(), answer)


def _positions(both: tuple[Array, Array], first: int) -> Array:
    """Return the positions in the whole array. A spare place keeps its -1."""
    return namespace(both[1]).where(both[1] < 0, both[1], both[1] + first)


def _copied(rows: Array) -> Array:
    return rows.copy()


def _of_runs(
    function: Callable[[Array, SegmentIndex], Any], parts: Sequence[Array], offsets: Array
) -> Any:
    rows = join(parts)
    return function(rows, runs_index(offsets, rows))
