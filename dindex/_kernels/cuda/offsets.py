"""The programs that make checked offsets from lengths or offsets, and ids from offsets."""

from dataclasses import dataclass

from dindex._core.dtypes import DType
from dindex._core.programs import NULL, Context, Pointer, SegmentsArg
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import Kernel, load
from dindex._kernels.cuda.policy import IN_FLIGHT
from dindex._kernels.cuda.signatures import Divisor, Lengths
from dindex._kernels.cuda.status import runs_flag
from dindex._kernels.cuda.structs import divisor

#: The largest block. It scans a tile in two steps, and the sums of as many blocks in one.
BLOCK = 1024
#: The runs that one block scans in about the time that another launch would take.
BLOCK_RUNS = 16 * BLOCK

_pack_lengths = signatures.lengths.packer()


@dataclass(frozen=True, slots=True)
class Offsets:
    are_offsets: bool
    copy: Kernel[Lengths, Pointer, Pointer]
    sum_blocks: Kernel[Lengths, Pointer]
    scan: Kernel[Lengths, Pointer, Pointer, Pointer]

    def launch(
        self, stream: int, given: Pointer, stride: int, count: int, most: int, out: Pointer,
        sums: Pointer, status: Pointer,
    ) -> None:  # fmt: skip
        """``sums`` is room for ``BLOCK`` int64, if there are more than ``BLOCK_RUNS`` lengths."""
        per_block = max(-(-count // BLOCK), BLOCK * IN_FLIGHT) if count > BLOCK_RUNS else BLOCK_RUNS
        threads = max(-(-count // per_block), 1) * BLOCK
        lengths = _pack_lengths(count, per_block, most, stride, given)
        if self.are_offsets:
            self.copy(stream, threads, lengths, out, status)
            return
        if threads > BLOCK:
            self.sum_blocks(stream, threads, lengths, sums)
        self.scan(stream, threads, lengths, sums, out, status)

    def __call__(
        self, context: Context, given: Pointer, stride: int, count: int, most: int, out: Pointer
    ) -> tuple[int, int, int]:
        is_large = count > BLOCK_RUNS and not self.are_offsets
        _memory, sums = context.allocate(8 * BLOCK) if is_large else (None, NULL)
        flag = runs_flag()
        self.launch(context.stream, given, stride, count, most, out, sums, flag.status)
        return flag.wait_for_runs(context.stream)


@dataclass(frozen=True, slots=True)
class RowIds:
    kernel: Kernel[int, int, Divisor, Pointer, Pointer]

    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        rows, size, _, offsets, _, period, _ = segments
        self.kernel(context.stream, rows, rows, size, divisor(period), offsets, out)


def plan_offsets(dtype: DType, are_offsets: bool) -> Offsets:
    settings = {"Length": dtype, "IN_FLIGHT": IN_FLIGHT}
    return Offsets(
        are_offsets,
        load(signatures.copy_offsets, settings, BLOCK),
        load(signatures.sum_blocks, settings, BLOCK),
        load(signatures.offsets, settings, BLOCK),
    )


def plan_row_ids(dtype: DType) -> RowIds:
    return RowIds(load(signatures.ids, {"Id": dtype}))
