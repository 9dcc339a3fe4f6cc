"""Running sums within runs of equal ids."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._backends.cpu import cells
from dindex._backends.cpu.blocks import packed, spans
from dindex._backends.cpu.jit import Memory, loop
from dindex._backends.cpu.memory import entry, view
from dindex._spec import dtypes
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import DType
from dindex._spec.terms import Op


@np.errstate(all="ignore")
def scan(values: Array, ids: Array, out: Array) -> None:
    work, rows = dtypes.widened(out.dtype), out.reshape(values.shape)
    real = cells.computed_as(cells.add, dtypes.real(work))
    width = values.shape[1] * work.itemsize // real.itemsize
    running = np.zeros(width, Op.ADD.precise(real))
    run = _scanner(real, running.dtype)
    for span in spans(*values.shape):
        block = packed(values[span], work)
        sums = rows[span] if work == out.dtype else np.empty(block.shape, work)
        # Read with a sign, ids of any dtype can still be told apart.
        stride = concrete(block).strides[0]
        run(ids, ids.itemsize, span.start, span.stop, block, stride, width, running, sums)
        if work != out.dtype:
            rows[span] = sums


@cache
def _scanner(dtype: DType, precise: DType) -> Callable[..., None]:
    def scan(
        ids: Memory, kind: int, start: int, stop: int, values: Memory, stride: int, width: int,
        carry: Memory, out: Memory,
    ) -> None:  # fmt: skip
        running, sums = view(carry, precise), view(out, dtype)
        for i in range(stop - start):
            at, row = start + i, view(values + i * stride, dtype)
            carried = at > 0 and entry(ids, kind, at) == entry(ids, kind, at - 1)
            for j in range(width):
                running[j] = running[j] + row[j] if carried else row[j]
                sums[i * width + j] = running[j]

    return loop(scan)
