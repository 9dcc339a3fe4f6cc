"""Launching the kernel that finds rows among a table's shards."""

from dindex._core.arrays import Array
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import context, load, pointer
from dindex._kernels.cuda.status import error_flag


def locate_rows(
    rows: Array, size: int, starts: Array, step: int, out: Array, checked: bool
) -> None:
    stream, flag, count = context().stream, error_flag(checked), len(rows)
    load(signatures.locate_rows, {})(
        stream, count, count, size, len(starts), step, pointer(rows), pointer(starts), pointer(out),
        flag.status,
    )  # fmt: skip
    flag.wait(stream)
