"""The groups of an index, and the keys of values in their order."""

from dataclasses import replace

import cupy

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import INT64, UINT64, DType
from dindex._core.operands import describe_segments
from dindex._core.ordering import Cells, Coding, Positions, key_dtype
from dindex._core.segments import Csr, SegmentIndex
from dindex._kernels.cuda import grouping, signatures, structs
from dindex._kernels.cuda.launch import context, load, pointer, zero
from dindex._kernels.cuda.policy import IN_FLIGHT

_pack_coding = signatures.coding.packer()


def stable_groups(index: SegmentIndex) -> Csr:
    return _groups(index, stable=True)


def _groups(index: SegmentIndex, stable: bool) -> Csr:
    if index.offsets is not None:
        return Csr(index.offsets, None, index.longest)
    if index.given_ids is None:
        return Csr(cupy.arange(index.size + 1) * index.period, None, index.period)
    if stable and not index.sorted:
        return _by_sorting(index)
    return grouping.new_groups(index) if index.prepared is None else grouping.groups_of(index)


def _by_sorting(index: SegmentIndex) -> Csr:
    """The counting sort takes its places by atomics, in any order. A radix sort is stable."""
    if index.needs_check:
        meta, segments = describe_segments(index, pointer)
        grouping.plan_id_check(meta)(context(), segments)
    ids = cupy.minimum(index.ids.astype(INT64, copy=False).view(UINT64), UINT64.type(index.size))
    ids = ids.astype(grouping.order_dtype(index.size), copy=False)
    order = cupy.argsort(ids)
    in_order = replace(index, given_ids=ids[order], sorted=True, drop=True, checked=True)
    return stable_groups(replace(in_order, prepared=None))._replace(order=order)


def position_dtype(groups: Csr, rows: int) -> DType:
    """That of the order, with no sign."""
    return grouping.order_dtype(rows) if groups.order is None else key_dtype(groups.order.dtype)


def cells_of(values: Array, index: SegmentIndex, coding: Coding, positions: Positions) -> Cells:
    groups = _groups(index, stable=positions is Positions.ASCENDING)
    (rows, width), size = values.shape, index.size
    out, nans = cupy.empty((width, rows), key_dtype(values.dtype)), cupy.empty((width, size), INT64)
    if nans.size:
        zero(context().stream, pointer(nans), nans.nbytes)
    if out.size:
        settings = {
            "Bits": cupy.dtype(f"u{values.itemsize}"), "Key": out.dtype,
            "Order": position_dtype(groups, rows), "IN_FLIGHT": IN_FLIGHT,
        }  # fmt: skip
        row_stride, column_stride = concrete(values).strides
        load(signatures.keys, settings)(
            context().stream, -(-rows // (32 * IN_FLIGHT)) * width * 32, _pack_coding(*coding),
            rows, size, row_stride, column_stride, structs.divisor(width), pointer(values),
            pointer(groups.offsets), pointer(groups.order), pointer(out), pointer(nans),
        )  # fmt: skip
    return Cells(out, groups, nans)
