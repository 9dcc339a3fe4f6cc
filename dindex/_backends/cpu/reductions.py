"""Whole reductions: the way from rows to answers that suits each call."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from dindex._backends.cpu import bags, cells, summaries, variances
from dindex._backends.cpu.blocks import WIDE, Counts, Entries, Fill, block_of, is_packed
from dindex._backends.cpu.finishing import finish
from dindex._backends.cpu.folds import fold_into, is_sum, width_of
from dindex._backends.cpu.segments import Ids, as_ids
from dindex._backends.cpu.sums import add_up, spills
from dindex._backends.cpu.sweep import Spills, form_of, sweeper
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, Constant
from dindex._spec.errors import Rejected
from dindex._spec.reducers import Finish, Fold, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.terms import Op, Term

Reduce: TypeAlias = Callable[[SegmentIndex, RowSource, Array], None]


def plan_reduce(
    reduction: Reduction, index: SegmentIndex, source: RowSource, fill: Constant | None
) -> Reduce:
    size, width = index.size, width_of(reduction, source)
    held = [reduction.table(state, width) for state in reduction.states]
    lead = held[reduction.counts]
    in_place = lead.dtype == reduction.dtype and not reduction.reproducible
    is_answer = in_place and reduction.reducer.finish is Finish.VALUE and fill is None
    # Whether records do pay depends on the ids' values, which no plan may look at.
    by_records = reduction.counts and summaries.may_pay(size, width, index.rows)
    one_call = _plan_one_call(reduction, index, source) if in_place and not by_records else None
    if one_call and is_answer:
        return lambda index, source, out: one_call(index, source, out, None)
    if one_call and reduction.counts:

        def reduce_counted(index: SegmentIndex, source: RowSource, out: Array) -> None:
            table, counts = out.reshape(size, -1), np.zeros((size, 1), INT64)
            one_call(index, source, table, counts)
            finish(reduction, (counts, table), fill, out)

        return reduce_counted
    if variances.suits(reduction, index, source):
        return partial(variances.reduce, reduction, fill)

    def reduce(index: SegmentIndex, source: RowSource, out: Array) -> None:
        tables = [
            out.reshape(size, -1)
            if table is lead and in_place
            else np.empty((size, table.columns), table.dtype)
            for table in held
        ]
        fold_into(reduction, [(index, source)], tables)
        if not is_answer:
            finish(reduction, tables, fill, out)

    return reduce


def _plan_one_call(reduction: Reduction, index: SegmentIndex, source: RowSource) -> Fill | None:
    """A step with little Python but the call of one loop, if that makes the lead state."""
    values, dtype, lead = source.values, reduction.dtype, reduction.lead
    if reduction.fold is not Fold.PLAIN or lead.term is not Term.VALUE or reduction.skipna:
        return None
    if is_sum(reduction) and bags.suits(index, source, dtype):
        return bags.plan(index, source)
    if values is None or source.indices is not None or source.weights is not None:
        return None
    if index.given_ids is None or index.sorted or dtype.kind == "c" or not is_packed(values, dtype):
        return None
    assert lead.op is not None
    (rows, width), stride = values.shape, concrete(values).strides[0]
    ids = as_ids(index.ids, index.size, index.drop, index.signed)
    rules, drifts = ids[1:], lead.op is Op.ADD and dtype == FLOAT32

    @np.errstate(all="ignore")
    def with_spills(index: SegmentIndex, source: RowSource, out: Array, counts: Counts) -> None:
        concrete(out).fill(0)
        block = block_of(Ids(index.ids, *rules), source.rows)
        add_up([block], out.reshape(-1, width), rows, False, counts)

    if drifts and spills(width, rows):
        return with_spills
    held = FLOAT64 if drifts and width < WIDE else dtype
    run = sweeper(cells.BY_OP[lead.op], dtype, held, held, form=form_of(ids, width))
    start, layout, unused = lead.op.identity(dtype), (stride, width, 0, Entries()), Spills()

    def in_place(index: SegmentIndex, source: RowSource, out: Array, counts: Counts) -> None:
        concrete(out).fill(start)
        # The loop takes any tuples for a Block and Targets, and plain ones are made much sooner.
        block = (index.given_ids, *rules), source.values, *layout
        if not run(block, (out, None, None, counts, None, unused)):
            raise Rejected

    @np.errstate(over="ignore")
    def in_float64(index: SegmentIndex, source: RowSource, out: Array, counts: Counts) -> None:
        in_place(index, source, precise := np.empty(out.shape), counts)
        out[...] = precise

    return in_place if held == dtype else in_float64
