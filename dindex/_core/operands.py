"""Splitting concrete operands into the metadata and the arguments of a program."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from dindex._core.arrays import Array
from dindex._core.dtypes import DType
from dindex._core.programs import (
    NULL,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
    TableMeta,
    size_class,
)
from dindex._core.segments import Csr, RowSource, SegmentIndex

#: A back end's way to find where an array starts.
PointerOf: TypeAlias = Callable[[Array], Pointer]
#: All that a program needs of some segments.
Operands: TypeAlias = tuple[SegmentsMeta, SegmentsArg]

#: The operands of a program that reads no values.
NO_ROWS = RowsMeta(None, 1, 1, 0, 0), RowsArg(NULL, 0, 0)


def describe_rows(source: RowSource, pointer: PointerOf) -> tuple[RowsMeta, RowsArg]:
    """Describe a source with values of one or two axes, and contiguous indices and weights."""
    values: Any
    values, first, indices, weights, drop = source
    if values is None:
        return NO_ROWS[0], RowsArg(NULL, 0, 0, NULL, NULL, first)
    dtype, address = values.dtype, pointer(values)
    if values.ndim == 1:
        (length,), width, (row_stride,), column_stride = values.shape, 1, values.strides, 0
    else:
        (length, width), (row_stride, column_stride) = values.shape, values.strides
    # Columns that lie apart, as in Fortran order, have a stride that follows the length.
    bound = dtype.itemsize
    if column_stride != bound and width > 1:
        bound = size_class(abs(column_stride)) + 1 if column_stride else 0
    meta = dtype, size_class(length), width, row_stride, bound, address & 15
    if indices is None and weights is None:
        return RowsMeta(*meta), RowsArg(address, length, column_stride, NULL, NULL, first)
    return (
        RowsMeta(
            *meta,
            None if indices is None else indices.dtype,
            None if weights is None else weights.dtype,
            1 if weights is None else math.prod(weights.shape[1:]),
            drop,
        ),
        RowsArg(
            address,
            length,
            column_stride,
            NULL if indices is None else pointer(indices),
            NULL if weights is None else pointer(weights),
            first,
        ),
    )


def contiguous_rows(
    dtype: DType, length: int, width: int, misalignment: int = 0, heads: int = 0
) -> RowsMeta:
    """Describe back-to-back rows, with a weight of their dtype for each of any ``heads``.

    ``length`` is a size class.
    """
    strides, weights = (width * dtype.itemsize, dtype.itemsize), dtype if heads else None
    return RowsMeta(dtype, length, width, *strides, misalignment, None, weights, heads or 1)


def table_with_heads(rows: RowsMeta) -> TableMeta:
    """Describe indexed rows of adjacent columns as one side of a dot product."""
    assert rows.dtype is not None and rows.indices is not None
    width, itemsize = rows.width // rows.heads, rows.dtype.itemsize
    strides = rows.row_stride, width * itemsize, itemsize
    return TableMeta(rows.dtype, rows.heads, width, strides, rows.misalignment, rows.indices)


def describe_ids(
    dtype: DType, address: Pointer, count: int, size: int, sorted: bool, drop: bool
) -> Operands:
    """Describe contiguous ids that serve one call and have not been checked."""
    meta = SegmentsMeta(
        dtype, size_class(count), size_class(size), sorted, drop, False, False, address & 15
    )
    return meta, SegmentsArg(count, size, address)


def describe_segments(index: SegmentIndex, pointer: PointerOf) -> Operands:
    """Describe an index whose ids are flat and contiguous."""
    ids, offsets, size, period = index.given_ids, index.offsets, index.size, index.period
    rows, dtype, address = (
        (index.rows, None, NULL) if ids is None else (ids.size, ids.dtype, pointer(ids))
    )
    meta = SegmentsMeta(
        dtype, size_class(rows), size_class(size), index.sorted, index.drop, index.checked,
        index.signed, address & 15, ids is None or offsets is not None or period > 0,
        index.longest == 1, index.prepared is not None,
    )  # fmt: skip
    runs = NULL if offsets is None else pointer(offsets)
    return meta, SegmentsArg(rows, size, address, runs, NULL, period, index.longest)


def with_csr(segments: SegmentsArg, groups: Csr, pointer: PointerOf) -> SegmentsArg:
    """Add the CSR form of reused ids, for a program that ``uses_csr``."""
    offsets, order, longest = groups
    return SegmentsArg(
        *segments[:3], pointer(offsets), NULL if order is None else pointer(order), 0, longest
    )
