"""The CPU back end's tuning constants, and its choices between loops that give the same answer.

Constants that only shape the inside of one algorithm stand beside that algorithm.
"""

import os
import platform

from llvmlite.binding import get_host_cpu_features

from dindex._core import dtypes
from dindex._core.dtypes import FLOAT32, FLOAT64, DType
from dindex._core.programs import RowsMeta, SegmentsMeta
from dindex._core.reducers import Fold, Reduction
from dindex._core.terms import LONG_CHAIN

#: With any of these variables, Numba may compile for another processor than this one.
_FOR_HOST = not {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX"} & os.environ.keys()
_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_FEATURES = get_host_cpu_features().flatten() if _FOR_HOST and _IS_X86 else ""
#: Without an instruction for it, LLVM widens float16 by a library call that the JIT may not find.
_WIDENS_FLOAT16 = "+f16c" in _FEATURES or platform.machine() in ("arm64", "aarch64")

LINE_BYTES = 64
#: A table of up to this many bytes stays in the L2 cache, and is not worth prefetching.
L2_BYTES = 1 << 18
#: A table of more bytes than this leaves a core's share of the L3 cache.
L3_BYTES = 1 << 23
#: How many rows ahead a loop prefetches the row that an id names: about one memory latency.
AHEAD = 16
#: How much of that row it prefetches. By then the hardware prefetcher follows the rest.
PREFETCHED_BYTES = 512

#: A narrower row is less than a vector of float32, and its cells share a cache line.
WIDE = 8
#: A few arrays of this many values fit the L2 cache, and take far longer than a call does.
BLOCK_VALUES = 1 << 16
#: The float32 additions between two spills to float64. A byte counts that far.
CHAIN = 256
#: The most bytes of sums that a CSR sum keeps in registers. AVX2 and NEON have 512 in all.
REGISTER_BYTES = 512 if "+avx512f" in _FEATURES else 384
#: A CSR sum adds wider rows one segment at a time, as memory serves a row's lines fastest together.
TILED_ROW_BYTES = 512

#: With fewer ids, a general loop loses less time than the call itself takes.
_MANY_IDS = 512
#: Up to this many rows, a sort or a gather ahead of a loop costs more than it saves.
_FEW_ROWS = 4096
#: A branch misprediction at the end of a segment costs about as much as this many narrow rows.
_SHORT_RUN = 16
#: The tables of a variance with this many cells fill the L2 cache.
_MANY_CELLS = 1 << 15
#: Up to this many rows for each point, a table with a slot for every row is cheaper than hashing.
_ROWS_PER_POINT = 4


def block_rows(width: int) -> int:
    """Return how many rows of a width make a block that stays in the cache."""
    return max(BLOCK_VALUES // max(width, 1), 1)


def fixed_kind(kind: int, count: int) -> int:
    """Return ``kind`` if so many ids of that kind deserve a loop of their own, and else 0.

    A loop over narrow rows is several times as fast if it knows their width and the ids' dtype.
    """
    return kind if kind in (4, 8) and count >= _MANY_IDS else 0


def specialization(kind: int, rows: int, width: int) -> tuple[int, int]:
    """Return the kind of ids and the width to compile a sweep for, or zeros for a general one."""
    kind = fixed_kind(kind, rows) if 0 < width < WIDE else 0
    return kind, width if kind else 0


def prefetches_line(size: int, points: int) -> bool:
    """Return whether to prefetch all ``size`` bytes from which so many single values are picked.

    They touch most of its cache lines, but in no order that the hardware prefetcher could follow.
    """
    return size <= min(points * LINE_BYTES, L2_BYTES // 2)


def sum_dtype(dtype: DType, width: int) -> DType:
    """Return the dtype in which rows are added. Narrow float32 rows cost no more in float64."""
    return FLOAT64 if dtype == FLOAT32 and width < WIDE else dtype


def use_spills(dtype: DType, width: int, rows: int) -> bool:
    """Return whether a sweep must move long float32 sums to float64 as it goes."""
    return sum_dtype(dtype, width) == FLOAT32 and rows > LONG_CHAIN


def reads_in_place(rows: RowsMeta, dtype: DType) -> bool:
    """Return whether a loop can read these rows as they are, as ``dtype``."""
    return rows.dtype is not None and rows.dtype == dtype and rows.column_stride == dtype.itemsize


def use_indices_in_sweep(rows: RowsMeta, segments: SegmentsMeta, dtype: DType) -> bool:
    """Return whether a sweep follows a bag's indices itself, with no gather ahead of it."""
    if dtype not in (FLOAT32, FLOAT64) or (rows.weights is not None and rows.weights != dtype):
        return False
    return rows.indices is not None and (rows.width >= WIDE or segments.rows <= _FEW_ROWS)


def rows_are_grouped(segments: SegmentsMeta) -> bool:
    """Return whether the rows already stand in the order of their segments."""
    return segments.ids is None or (segments.sorted and not segments.signed)


def use_csr_sum(rows: RowsMeta, segments: SegmentsMeta, dtype: DType) -> bool:
    """Return whether a CSR sum can make a table of ``dtype``, and is the fastest way to."""
    stored = rows.dtype
    if stored is None or dtype not in (FLOAT32, FLOAT64) or dtypes.widened(stored) != dtype:
        return False
    if not (rows.width and reads_in_place(rows, stored)):
        return False
    if rows.weights is not None and rows.weights != dtype:
        return False
    if stored.name == "float16" and not _WIDENS_FLOAT16:
        return False
    if segments.ids is None:
        return True
    if rows_are_grouped(segments):
        is_narrow = rows.indices is None and rows.width < WIDE
        return segments.size * (_SHORT_RUN if is_narrow else 1) < segments.rows
    # A sort pays if it serves the next call too, or keeps many wide sums in registers.
    is_large = rows.width >= WIDE and segments.rows > _FEW_ROWS
    return rows.indices is not None and (segments.reused or is_large)


def use_csr_variance(reduction: Reduction, rows: RowsMeta, segments: SegmentsMeta) -> bool:
    """Return whether a variance is fastest when taken one segment at a time."""
    dtype, width = reduction.reads, rows.width
    if reduction.fold is not Fold.MOMENTS or reduction.skipna or dtype not in (FLOAT32, FLOAT64):
        return False
    if rows.indices is not None or rows.weights is not None:
        return False
    return reads_in_place(rows, dtype) and width >= WIDE and segments.size * width > _MANY_CELLS


def may_use_records(size: int, width: int, rows: int, record_bytes: int) -> bool:
    """Return whether interleaved states beat a table for each, given ids that jump about.

    A wider row's cells share their cache lines in a table too. Records must also be copied out to
    the tables, so they are to take no more memory than ``rows`` float32 values do.
    """
    return width == 1 and L3_BYTES < size * record_bytes <= 4 * rows


def use_hashed_slots(rows: int, points: int) -> bool:
    """Return whether the rows that some points name are numbered by hashing."""
    return rows > _ROWS_PER_POINT * points
