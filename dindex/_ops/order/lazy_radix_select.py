"""Build the rounds of a radix select: batches count digits, and one task adds up the counts."""

import math
import operator
from collections.abc import Sequence

import dask.array as da

from dindex._core.arrays import Array
from dindex._core.dtypes import Constant
from dindex._core.segments import SegmentIndex
from dindex._dask.builder import Column, Graph, Ref, after, call, call_or_value, many
from dindex._dask.checks import id_rules
from dindex._dask.plans.base import bundle
from dindex._dask.plans.sort import DigitPlan
from dindex._dask.sort import RecordReader
from dindex._eager.records import Reading, shaped
from dindex._ops.order import radix_select
from dindex._ops.order.radix_select import Digits


def selected(
    plan: DigitPlan,
    rows: da.Array,
    ids: da.Array,
    index: SegmentIndex,
    q: tuple[float, ...],
    skipna: bool,
    fill: Constant,
    midpoint: bool,
) -> da.Array:
    """Return quantiles, in one chunk for each column of blocks."""
    graph = Graph(
        "segment-quantile", rows, ids, id_rules(index), q, skipna, fill, midpoint, plan=plan
    )
    reader = RecordReader(graph, rows, ids, index, Reading(skipna=skipna), plan.batches)
    by = Digits(plan.bits, q, rows.dtype.newbyteorder("="))

    def block(column: Column) -> Ref[Array]:
        row, batches, search = reader.row_shape(column), reader.batches(column), None
        cells = call_or_value(operator.mul, index.size, call_or_value(math.prod, row))
        for _ in by.shifts:
            tables = [
                graph.add("count", call(radix_select.histogram, by, x, cells, search))
                for x in batches
            ]
            while len(tables) > 1:
                merges = bundle([1] * len(tables), plan.fan_in)
                tables = [
                    graph.add("add", call(_added, many(tables[k] for k in t))) for t in merges
                ]
            search = graph.add("narrow", call(radix_select.narrowed, by, tables[0], search))
        assert search is not None
        answers = call(radix_select.answers, by, search, fill, midpoint)
        return after(reader.borders, call(shaped, answers, (len(q), index.size), row))

    chunks = (len(q),), (index.size,), *rows.chunks[1:]
    return graph.array("", chunks, rows, fill.dtype, lambda *at: block(at[2:]))


def _added(tables: Sequence[Array]) -> Array:
    return sum(tables[1:], tables[0])
