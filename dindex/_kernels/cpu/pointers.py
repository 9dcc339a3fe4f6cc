"""From NumPy arrays to pointers, and back for the programs that work through NumPy."""

from collections.abc import Callable
from typing import cast

import numpy as np

from dindex._core.arrays import Array, array_at
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.programs import Context, Pointer, RowsArg, RowsMeta, SegmentsArg, SegmentsMeta
from dindex._core.segments import Csr, IndexCache, RowSource, SegmentIndex
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import BYTE, as_integer


def _address_of(x: Memory) -> int:
    return as_integer(x)


#: A compiled call takes a fifth of the time of NumPy's own ways to an array's address. It keeps
#: the GIL, which another thread would else take at each call.
pointer = cast(Callable[[Array], Pointer], loop(_address_of, nogil=False))


def _allocate(nbytes: int) -> tuple[object, Pointer]:
    memory = np.empty(nbytes, BYTE)
    return memory, pointer(memory)


_CONTEXT = Context(_allocate)


def context() -> Context:
    return _CONTEXT


def order_dtype(rows: int) -> DType:
    return INT32 if rows < 2**31 else INT64


def index_at(meta: SegmentsMeta, segments: SegmentsArg) -> SegmentIndex:
    """Rebuild the index that a program was given, as views that last for the call."""
    rows, size, address, borders, places, period, longest = segments
    ids = None if meta.ids is None else array_at(address, (rows,), meta.ids)
    offsets, prepared = array_at(borders, (size + 1,), INT64) if borders else None, None
    if ids is not None and offsets is not None and not meta.has_runs:
        order = array_at(places, (int(offsets[-1]),), order_dtype(rows)) if places else None
        prepared, offsets = IndexCache(ids, groups=Csr(offsets, order)), None
    return SegmentIndex(
        ids, size, meta.sorted, meta.drop, meta.checked, (rows,), offsets, period, longest,
        meta.signed, None, prepared,
    )  # fmt: skip


def source_at(meta: RowsMeta, rows: RowsArg, entries: int) -> RowSource:
    """Rebuild the source of so many entries that a program was given."""
    assert meta.dtype is not None
    strides = meta.row_stride, rows.column_stride
    return RowSource(
        array_at(rows.values, (rows.length, meta.width), meta.dtype, strides),
        rows.first,
        None if meta.indices is None else array_at(rows.indices, (entries,), meta.indices),
        None
        if meta.weights is None
        else array_at(rows.weights, (entries, meta.heads), meta.weights),
        meta.drop,
    )
