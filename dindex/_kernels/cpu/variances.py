"""Variances of wide rows, a segment at a time.

The states of a variance take 24 bytes a cell. Where there are many cells, it is quicker to sort
the rows' numbers than to walk such tables, and a segment is read again from the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import FLOAT64, Constant, DType
from dindex._core.reducers import Finish, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.finishing import variance
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import prefetch_row, view
from dindex._kernels.cpu.policy import AHEAD
from dindex._kernels.cpu.segments import CsrView, groups_of, row_at, run_of, view_of_csr


class _CsrRows(NamedTuple):
    groups: CsrView
    values: Memory
    stride: int
    width: int


def reduce(
    reduction: Reduction, fill: Constant | None, index: SegmentIndex, source: RowSource, out: Array
) -> None:
    groups, values = view_of_csr(groups_of(index), index.rows), concrete(source.rows)
    rows = _CsrRows(groups, values, values.strides[0], values.shape[1])
    root = reduction.reducer.finish is Finish.STD
    _compiled(values.dtype)(rows, reduction.ddof, root, np.empty((3, rows.width)), out)
    if fill is not None:
        out[groups.offsets[1:] == groups.offsets[:-1]] = fill.array()


@cache
def _compiled(dtype: DType) -> Callable[..., None]:
    itemsize = dtype.itemsize

    def variances(rows: _CsrRows, ddof: float, root: bool, scratch: Memory, out: Memory) -> None:
        groups, width, centres = rows.groups, rows.width, view(scratch, FLOAT64)
        drifts, m2s = view(scratch + width * 8, FLOAT64), view(scratch + width * 16, FLOAT64)
        for segment in range(groups.size):
            low, high = run_of(groups, segment)
            for j in range(3 * width):
                centres[j] = 0
            for k in range(low, high):
                prefetch_row(_row(rows, min(k + AHEAD, groups.entries - 1)), width * itemsize)
                values = view(_row(rows, k), dtype)
                for j in range(width):
                    centres[j] += values[j]
            count = float(high - low)
            for j in range(width):
                centres[j] /= count
            for k in range(low, high):
                values = view(_row(rows, k), dtype)
                for j in range(width):
                    cells.deviate(values[j], 0, j, centres, drifts, m2s)
            degrees = count - ddof if count > ddof else np.nan
            answers = view(out + segment * width * itemsize, dtype)
            for j in range(width):
                answer = variance(count, drifts[j] * drifts[j], m2s[j], degrees)
                answers[j] = np.sqrt(answer) if root else answer

    return loop(variances)


@inlined
def _row(rows: _CsrRows, k: int) -> Memory:
    return rows.values + row_at(rows.groups, k) * rows.stride
