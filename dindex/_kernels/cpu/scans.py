"""Running folds: within runs of equal ids, or in a table of segments for ids in any order."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import DType
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.blocks import blocks, packed, spans
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import TypedPointer, entry, view
from dindex._kernels.cpu.sweep import sweep


@np.errstate(all="ignore")
def scan(values: Array, ids: Array, out: Array, op: FoldOp = FoldOp.ADD) -> None:
    work, rows = dtypes.widened(out.dtype), out.reshape(values.shape)
    reads, width = cells.computed_as(cells.BY_OP[op], work), values.shape[1]
    running = np.zeros(width, op.precise(reads))
    run = _scanner(cells.BY_OP[op], reads, running.dtype)
    for span in spans(*values.shape):
        block = packed(values[span], work)
        sums = rows[span] if work == out.dtype else np.empty(block.shape, work)
        # Read with a sign, ids of any dtype can still be told apart.
        stride = concrete(block).strides[0]
        run(ids, ids.itemsize, span.start, span.stop, block, stride, width, running, sums)
        if work != out.dtype:
            rows[span] = sums


@np.errstate(all="ignore")
def scan_unsorted(values: Array, index: SegmentIndex, out: Array, op: FoldOp) -> None:
    # Only -0 leaves every first value as it is, as the scan of sorted ids does.
    start = -0.0 if op is FoldOp.ADD and out.dtype.kind == "f" else op.identity(out.dtype)
    table = np.full((index.size, values.shape[1]), start, op.precise(out.dtype))
    for block in blocks(index, RowSource(values), out.dtype):
        sweep(_running(op), block, table, out=out[block.first : block.first + block.ids.rows])


@cache
def _running(op: FoldOp) -> cells.Cell:
    """Return a cell function that folds by ``op`` and gives its running result."""
    fold = cells.BY_OP[op]

    def running(
        value: Any, position: int, k: int, table: TypedPointer, b: TypedPointer, c: TypedPointer
    ) -> Any:
        fold(value, position, k, table, b, c)
        return table[k]

    running.__name__ = running.__qualname__ = f"running_{fold.__name__}"
    return inlined(running)


@cache
def _scanner(fold: cells.Cell, dtype: DType, precise: DType) -> Callable[..., None]:
    def scan(
        ids: Memory, kind: int, start: int, stop: int, values: Memory, stride: int, width: int,
        carry: Memory, out: Memory,
    ) -> None:  # fmt: skip
        running, sums = view(carry, precise), view(out, dtype)
        for i in range(stop - start):
            at, row = start + i, view(values + i * stride, dtype)
            carried = at > 0 and entry(ids, kind, at) == entry(ids, kind, at - 1)
            for j in range(width):
                if carried:
                    fold(row[j], at, j, running, running, running)
                else:
                    running[j] = row[j]
                sums[i * width + j] = running[j]

    return loop(scan)
