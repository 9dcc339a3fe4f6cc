"""The rounds of a radix select: batches count digits, and one task adds them up and looks on."""

import math
import operator

import dask.array as da

from dindex._blocks import digits
from dindex._blocks.digits import Digits
from dindex._blocks.records import Reading, shaped
from dindex._graph.builder import Column, Graph, Node, after, call, many, settled
from dindex._graph.checks import rules
from dindex._graph.plans.base import bundle
from dindex._graph.plans.sort import DigitPlan
from dindex._graph.sort import Reader
from dindex._spec.dtypes import Constant
from dindex._spec.segments import SegmentIndex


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
    """Quantiles, in one chunk for each column of blocks."""
    graph = Graph("segment-quantile", rows, ids, rules(index), q, skipna, fill, midpoint, plan=plan)
    reader = Reader(graph, rows, ids, index, Reading(skipna=skipna), plan.batches)
    by = Digits(plan.bits, q, rows.dtype.newbyteorder("="))

    def block(column: Column) -> Node:
        row, batches, search = reader.row_shape(column), reader.batches(column), None
        cells = settled(operator.mul, index.size, settled(math.prod, row))
        for _ in by.shifts:
            tables = [
                graph.add("count", call(digits.histogram, by, x, cells, search)) for x in batches
            ]
            while len(tables) > 1:
                teams = bundle([1] * len(tables), plan.fan_in)
                tables = [graph.add("add", call(sum, many(tables[k] for k in t))) for t in teams]
            search = graph.add("narrow", call(digits.narrowed, by, tables[0], search))
        answers = call(digits.answers, by, search, fill, midpoint)
        return after(reader.borders, call(shaped, answers, (len(q), index.size), row))

    chunks = (len(q),), (index.size,), *rows.chunks[1:]
    return graph.array("", chunks, rows, fill.dtype, lambda *at: block(at[2:]))
