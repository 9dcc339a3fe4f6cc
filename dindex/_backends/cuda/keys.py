"""The groups of an index, and the keys of values in their order."""

from dataclasses import replace

import cupy
from cupy.cuda import alloc

from dindex._backends.cuda import grouping, structs
from dindex._backends.cuda.launch import Kernels, at, zero
from dindex._backends.cuda.policy import IN_FLIGHT
from dindex._backends.cuda.status import watched
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT64, UINT64, DType
from dindex._spec.ordering import Cells, Coding, Positions, key_dtype
from dindex._spec.segments import Groups, SegmentIndex


def stable_groups(index: SegmentIndex) -> Groups:
    return _groups(index, stable=True)


def _groups(index: SegmentIndex, stable: bool) -> Groups:
    if index.offsets is not None:
        return Groups(index.offsets, None, index.longest)
    if index.given_ids is None:
        return Groups(cupy.arange(index.size + 1) * index.period, None, index.period)
    if stable and not index.sorted:
        return _by_sorting(index)
    if index.prepared is not None:
        return grouping.groups_of(index)
    grouper, offsets = grouping.plan_grouping(index), cupy.empty(index.size + 1, INT64)
    order = None if index.sorted else cupy.empty(index.rows, grouping.order_dtype(index.rows))
    scratch = alloc(grouper.scratch_bytes)
    watched(grouper.launch, index.needs_check)(at(index.ids), at(offsets), at(order), scratch.ptr)
    return Groups(offsets, order)


def _by_sorting(index: SegmentIndex) -> Groups:
    """The counting sort takes its places by atomics, in any order. A radix sort is stable."""
    if index.needs_check:
        grouping.check(index)
    ids = cupy.minimum(index.ids.astype(INT64, copy=False).view(UINT64), UINT64.type(index.size))
    ids = ids.astype(grouping.order_dtype(index.size), copy=False)
    order = cupy.argsort(ids)
    in_order = replace(index, given_ids=ids[order], sorted=True, drop=True, checked=True)
    return stable_groups(replace(in_order, prepared=None))._replace(order=order)


def position_dtype(groups: Groups, rows: int) -> DType:
    """That of the order, with no sign."""
    return grouping.order_dtype(rows) if groups.order is None else key_dtype(groups.order.dtype)


def cells_of(values: Array, index: SegmentIndex, coding: Coding, positions: Positions) -> Cells:
    groups = _groups(index, stable=positions is Positions.ASCENDING)
    (rows, width), size = values.shape, index.size
    out, nans = cupy.empty((width, rows), key_dtype(values.dtype)), cupy.empty((width, size), INT64)
    if nans.size:
        zero(at(nans), nans.nbytes)
    if out.size:
        settings = {
            "Bits": cupy.dtype(f"u{values.itemsize}"), "Key": out.dtype,
            "Order": position_dtype(groups, rows), "IN_FLIGHT": IN_FLIGHT,
        }  # fmt: skip
        fixed = structs.numbers(*coding, rows, size, *concrete(values).strides)
        threads = -(-rows // (32 * IN_FLIGHT)) * width * 32
        launch = Kernels("keys", settings).launcher(threads, fixed + structs.divisor(width), 5)
        launch(*map(at, (values, groups.offsets, groups.order, out, nans)))
    return Cells(out, groups, nans)
