"""Launching the kernel of running folds."""

import cupy

from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.keys import stable_groups
from dindex._backends.cuda.launch import Kernels, at, card
from dindex._spec.arrays import Array
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.terms import Op


def scan(values: Array, ids: Array, out: Array, op: Op = Op.ADD) -> None:
    source, total = structs.Source.of(RowSource(values)), op.precise(out.dtype)
    rows, width = values.shape
    tiles = policy.scan_tiles(policy.Work(rows, width, values.itemsize, 1, source.vector), card())
    fixed = structs.numbers(rows, width, *source.strides, tiles.span_rows, tiles.tiles)
    settings = {
        "Id": ids.dtype, "Value": values.dtype, "Cell": out.dtype, "Sum": total, "OP": op,
        "VECTOR": tiles.vector, "LANES": tiles.lanes, "ROWS": tiles.rows, "THREADS": policy.THREADS,
    }  # fmt: skip

    def launch(carry_ids: Array | None, carries: Array | None) -> None:
        kernels = Kernels("scan", settings | {"CARRIES_ONLY": carry_ids is not None})
        pointers = map(at, (values, ids, out, carry_ids, carries))
        kernels.launcher(tiles.spans * tiles.tiles * 32, fixed, 5)(*pointers)

    resume = None
    if tiles.spans > 1:
        carry_ids, carries = (
            cupy.empty(tiles.spans, ids.dtype),
            cupy.empty((tiles.spans, width), total),
        )
        launch(carry_ids, carries)
        scan(carries, carry_ids, resume := cupy.empty_like(carries), op)
    launch(None, resume)


def scan_unsorted(values: Array, index: SegmentIndex, out: Array, op: Op) -> None:
    order, grouped = stable_groups(index).order, cupy.empty_like(out)
    scan(values[order], index.ids[order], grouped, op)
    out[order] = grouped
