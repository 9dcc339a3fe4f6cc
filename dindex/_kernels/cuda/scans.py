"""Launching the kernel of running folds."""

import cupy

from dindex._core.arrays import Array, concrete
from dindex._core.operands import describe_rows
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._kernels.cuda import policy, signatures, structs
from dindex._kernels.cuda.keys import stable_groups
from dindex._kernels.cuda.launch import card, context, load, pointer

_pack_work = signatures.scan_work.packer()


def scan(values: Array, ids: Array, out: Array, op: FoldOp = FoldOp.ADD) -> None:
    vector = structs.vector_of(describe_rows(RowSource(values), pointer)[0])
    total = op.precise(out.dtype)
    (rows, width), (row_stride, column_stride) = values.shape, concrete(values).strides
    tiles = policy.scan_tiles(policy.Work(rows, width, values.itemsize, 1, vector), card())
    work = _pack_work(
        rows,
        width,
        row_stride,
        column_stride,
        tiles.span_rows,
        tiles.tiles,
        pointer(values),
        pointer(ids),
    )
    settings = {
        "Id": ids.dtype, "Value": values.dtype, "Cell": out.dtype, "Sum": total, "OP": op,
        "VECTOR": tiles.vector, "LANES": tiles.lanes, "ROWS": tiles.rows, "THREADS": policy.THREADS,
    }  # fmt: skip

    def launch(carry_ids: Array | None, carries: Array | None) -> None:
        kernel = load(signatures.scan, settings | {"CARRIES_ONLY": carry_ids is not None})
        threads = tiles.spans * tiles.tiles * 32
        kernel(context().stream, threads, work, pointer(out), pointer(carry_ids), pointer(carries))

    resume = None
    if tiles.spans > 1:
        carry_ids = cupy.empty(tiles.spans, ids.dtype)
        carries = cupy.empty((tiles.spans, width), total)
        launch(carry_ids, carries)
        scan(carries, carry_ids, resume := cupy.empty_like(carries), op)
    launch(None, resume)


def scan_unsorted(values: Array, index: SegmentIndex, out: Array, op: FoldOp) -> None:
    order, grouped = stable_groups(index).order, cupy.empty_like(out)
    scan(values[order], index.ids[order], grouped, op)
    out[order] = grouped
