"""Build order within segments. Each op sorts records, and says what an owner makes of its own."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import INT64, Constant
from dindex._core.segments import SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Column, Graph, Ref, call, call_or_value, columns_of, many
from dindex._dask.checks import id_rules
from dindex._dask.chunks import chunked, edges_of, narrow_rows, narrowed, width_of
from dindex._dask.index import by_ids
from dindex._dask.plans.base import Budget
from dindex._dask.plans.sort import (
    RECORD_BYTES,
    SortJob,
    most_records,
    plan_digits,
    plan_sort,
    value_bytes,
)
from dindex._dask.sizes import Chunks, asked_for, grid, require_few
from dindex._dask.snapshot import snapshot
from dindex._dask.sort import Place, RecordReader, SampleSorter
from dindex._eager import records
from dindex._eager.distinct import KeyedRows
from dindex._eager.records import Reading, Records
from dindex._ops.order import eager, partitions, radix_select
from dindex._ops.order.eager import NO_POSITION
from dindex._ops.order.lazy_radix_select import selected
from dindex._ops.order.lazy_runs import by_runs, picked_by_runs


class Ranking(NamedTuple):
    """An op whose results have ``depth`` places for each segment and column."""

    name: str
    how: Reading
    depth: int
    #: Called with an owner's records, its neighbours, the width of a row, and ``options``.
    answer: Callable[..., Any]
    options: tuple[Any, ...]
    #: For each result, the value of a place that no owner answers.
    fills: tuple[Constant, ...]
    #: What makes the results from the answers.
    place: Place = records.placed
    #: Whether only the first ``depth`` records of a cell matter, each for one place.
    thins: bool = False


class RankingInputs(NamedTuple):
    #: The rows, or the ids if no values are read, in chunks that fit in a task.
    lead: da.Array
    ids: da.Array
    segments: SegmentIndex
    #: Those of the results' first two axes.
    chunks: Chunks
    job: SortJob
    budget: Budget


def quantiles(
    rows: Array,
    index: SegmentIndex,
    q: tuple[float, ...],
    skipna: bool,
    fill: Constant | None,
    chunks: Shape | None = None,
    midpoint: bool = False,
) -> Array:
    dtype = rows.dtype.newbyteorder("=")
    fill = fill or dtypes.scalar(math.nan, dtypes.averaged(dtype), "fill_value")
    of_runs = partial(eager.quantiles, q=q, skipna=skipna, fill=fill, midpoint=midpoint)
    whole = by_runs("segment-quantile", of_runs, rows, index, chunks, (len(q),), fill.dtype)
    if whole is not None:
        return whole
    how, options = Reading(skipna=skipna), (q, dtype, midpoint, fill)
    ranking = Ranking("segment-quantile", how, len(q), partitions.at_levels, options, (fill,))
    given = _prepared(ranking, rows, by_ids(index, rows), chunks)
    wanted = index.size * width_of(given.lead) * radix_select.wanted(q) if q else 0
    if plan := plan_digits(given.job, wanted, given.budget):
        found = selected(plan, given.lead, given.ids, given.segments, q, skipna, fill, midpoint)
        return chunked(found, None, given.chunks[0])
    return _ranked(ranking, given)[0].swapaxes(0, 1)


def count_distinct(
    rows: Array,
    index: SegmentIndex,
    skipna: bool,
    fill: Constant | None,
    chunks: Shape | None = None,
) -> Array:
    of_runs = partial(eager.count_distinct, skipna=skipna, fill=fill)
    whole = by_runs("segment-nunique", of_runs, rows, index, chunks, (), INT64)
    if whole is not None:
        return whole
    how, fills = Reading(skipna=skipna), (fill or dtypes.zero(INT64),)
    ranking = Ranking(
        "segment-nunique", how, 1, partitions.distinct_counts, (), fills, partitions.added
    )
    return _ranked(ranking, _prepared(ranking, rows, by_ids(index, rows), chunks))[0][:, 0]


def topk(
    rows: Array,
    index: SegmentIndex,
    k: int,
    largest: bool,
    skipna: bool,
    fill: Constant,
    chunks: Shape | None = None,
) -> tuple[Array, Array]:
    of_runs = partial(eager.topk, k=k, largest=largest, skipna=skipna, fill=fill)
    if whole := picked_by_runs("segment-topk", of_runs, rows, index, chunks, k, fill.dtype):
        return whole
    how = Reading(descending=largest, skipna=skipna, with_values=True)
    fills = NO_POSITION, fill
    ranking = Ranking("segment-topk", how, k, partitions.leading, (k, False), fills, thins=True)
    positions, values = _ranked(ranking, _prepared(ranking, rows, by_ids(index, rows), chunks))
    return values, positions


def leading_rows(index: SegmentIndex, places: int, last: bool) -> Array:
    """Return the positions of each segment's first or last rows, ascending, and then -1."""
    how = Reading(by_value=False, descending=last)
    options, fills = (places, last), (NO_POSITION,)
    ranking = Ranking("pad", how, places, partitions.leading, options, fills, thins=True)
    return _ranked(ranking, _prepared(ranking, None, index, None))[0]


def argsort(given: Array, index: SegmentIndex, descending: bool) -> Array:
    index = by_ids(index, given)
    cluster = snapshot(given, index.ids)
    values, ids = aligned(given, narrowed(index.ids), most_rows=most_records(cluster.budget))
    sources = cluster.rows(values, given)
    sizes = [n * RECORD_BYTES for n in sources.sizes]
    plan = plan_sort(SortJob(sources, RECORD_BYTES, sum(sizes), sizes), cluster.budget)
    graph = Graph("segment-argsort", values, ids, id_rules(index), descending, plan=plan)
    how = Reading(descending=descending, keeps_dropped=True)
    reader, sorter = (
        RecordReader(graph, values, ids, index, how, plan.batches),
        SampleSorter(graph, plan),
    )
    answers = _answers(graph, sorter.partitions(reader.batches(())), partitions.positions)
    edge = reader.firsts.at
    chunk = sorter.returned(answers, edge, records.placed, [NO_POSITION], reader.borders)
    return graph.array("", ids.chunks, values, INT64, lambda k: chunk(0, k))


def _ranked(ranking: Ranking, given: RankingInputs) -> list[da.Array]:
    """Return the results, with the axes ``(segments, depth, ...)``."""
    name, how, depth = ranking[:3]
    lead, ids, index, (sizes, depths), job, budget = given
    rows, plan = lead if how.by_value else None, plan_sort(job, budget)
    graph = Graph(name, rows, ids, id_rules(index), ranking, sizes, depths, plan=plan)
    reader, sorter = (
        RecordReader(graph, rows, ids, index, how, plan.batches),
        SampleSorter(graph, plan),
    )
    shapes = list(product(sizes, depths))
    edges = edges_of([math.prod(shape) for shape in shapes]).tolist()

    def of_column(column: Column) -> Callable[[int, int], Ref[Array]]:
        row = reader.row_shape(column)
        width, batches = call_or_value(math.prod, row), reader.batches(column)
        if ranking.thins:
            batches = [call(partitions.thinned, batch, depth) for batch in batches]
        answers = _answers(
            graph, sorter.partitions(batches), ranking.answer, width, *ranking.options
        )

        def edge(k: int) -> Ref[int]:
            return call_or_value(operator.mul, edges[k], width)

        chunk = sorter.returned(answers, edge, ranking.place, ranking.fills, reader.borders)
        return lambda which, k: call(records.shaped, chunk(which, k), shapes[k], row)

    columns = {column: of_column(column) for column in columns_of(lead)}

    def result(which: int) -> da.Array:
        def block(i: int, j: int, *column: int) -> Ref[Array]:
            return columns[column](which, i * len(depths) + j)

        role, dtype = "values" if which else "", ranking.fills[which].dtype
        return graph.array(role, (sizes, depths, *lead.chunks[1:]), lead, dtype, block)

    return [result(which) for which in range(len(ranking.fills))]


def _prepared(
    ranking: Ranking, given: Array | None, index: SegmentIndex, chunks: Shape | None
) -> RankingInputs:
    source = index.ids if given is None else given
    cluster = snapshot(source, index.ids)
    budget, depth = cluster.budget, max(ranking.depth, 1)
    most = most_records(budget)
    arrays = [narrowed(index.ids)]
    if given is not None:
        arrays.insert(0, narrow_rows(given, max(most // depth, 1)))
    width = max(width_of(arrays[0]), 1)
    places = index.size * width * depth
    row_bytes = width * value_bytes(0 if ranking.thins else depth, places, budget)
    cut = aligned(*arrays, most_rows=max(budget.limit // row_bytes, 1))
    lead, ids = cut[0], cut[-1]
    fitting = max(min(most, chunk_size() // INT64.itemsize) // width, 1)
    result = grid((index.size, ranking.depth), fitting)
    if wanted := asked_for(index.size, chunks):
        result = wanted, (ranking.depth,)
    require_few((*result, *lead.chunks[1:]), lead.npartitions)
    job = SortJob(
        sources=cluster.rows(lead, source),
        row_bytes=row_bytes,
        kept_bytes=places * RECORD_BYTES if ranking.thins else math.inf,
        results=[n * m * width * RECORD_BYTES for n, m in product(*result)],
        columns=len(columns_of(lead)),
    )
    return RankingInputs(lead, ids, index, result, job, budget)


def _answers(
    graph: Graph, owned: Sequence[Ref[Records]], answer: Callable[..., Any], *args: Ref[Any]
) -> list[Ref[KeyedRows]]:
    if len(owned) == 1:
        return [call(answer, owned[0], partitions.ALONE, *args)]
    ends = many(graph.part(call(partitions.ends, own)) for own in owned)
    table = graph.add("join-ends", call(np.concatenate, ends))
    return [
        call(answer, own, call(partitions.Neighbours, table, k), *args)
        for k, own in enumerate(owned)
    ]
