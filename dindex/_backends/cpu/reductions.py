"""Whole reductions: the way from rows to answers that suits each call."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from dindex._backends.cpu import bags, cells, variances
from dindex._backends.cpu.blocks import WIDE, Entries, is_packed
from dindex._backends.cpu.finishing import finish
from dindex._backends.cpu.folds import fold_into, is_sum, width_of
from dindex._backends.cpu.segments import as_ids
from dindex._backends.cpu.sums import CHAIN
from dindex._backends.cpu.sweep import Targets, form_of, sweeper
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, FLOAT64, Constant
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
    if is_answer and len(held) == 1 and (step := _plan_one_call(reduction, index, source)):
        return step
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


def _plan_one_call(reduction: Reduction, index: SegmentIndex, source: RowSource) -> Reduce | None:
    """A step with no Python but the call of one loop, if that is all that the work takes."""
    values, dtype, lead = source.values, reduction.dtype, reduction.lead
    if reduction.fold is not Fold.PLAIN or lead.term is not Term.VALUE or reduction.skipna:
        return None
    if is_sum(reduction) and bags.suits(index, source, dtype):
        return lambda index, source, out: bags.add_bags(index, source, out, None)
    if values is None or source.indices is not None or source.weights is not None:
        return None
    if index.given_ids is None or index.sorted or dtype.kind == "c" or not is_packed(values, dtype):
        return None
    assert lead.op is not None
    stride, width = concrete(values).strides[0], values.shape[1]
    drifts = lead.op is Op.ADD and dtype == FLOAT32
    if drifts and width >= WIDE and index.rows >= CHAIN:
        return None
    held = FLOAT64 if drifts and width < WIDE else dtype
    ids = as_ids(index.ids, index.size, index.drop, index.signed)
    run = sweeper(cells.BY_OP[lead.op], dtype, held, held, form=form_of(ids, width))
    start, rules, rest = lead.op.identity(dtype), ids[1:], Targets(None)[1:]
    layout = stride, width, 0, Entries()

    def reduce(index: SegmentIndex, source: RowSource, out: Array) -> None:
        concrete(out).fill(start)
        # The loop takes any tuples of the right length, and plain ones are made much sooner.
        if not run(((index.given_ids, *rules), source.values, *layout), (out, *rest)):
            raise Rejected

    @np.errstate(over="ignore")
    def reduce_in_float64(index: SegmentIndex, source: RowSource, out: Array) -> None:
        reduce(index, source, precise := np.empty(out.shape))
        out[...] = precise

    return reduce if held == dtype else reduce_in_float64
