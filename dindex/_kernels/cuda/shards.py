"""Launching the kernel that finds rows among a table's shards."""

from dindex._core.arrays import Array
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import context, load, pointer


def locate_rows(rows: Array, size: int, starts: Array, step: int, out: Array) -> None:
    load(signatures.locate_rows, {})(
        context().stream, len(rows), len(rows), size, len(starts), step, pointer(rows),
        pointer(starts), pointer(out),
    )  # fmt: skip
