"""Bringing a ``SegmentIndex`` to the data, in the form that is asked for."""

import math
from dataclasses import replace

from dindex._backends import backend_of
from dindex._blocks.checks import flat, located, validate
from dindex._spec.arrays import Array, device_of, namespace, native, on_gpu, to_device_of
from dindex._spec.indexing import Layout, Lookup
from dindex._spec.segments import Prepared, SegmentIndex


def placed(index: SegmentIndex, data: Array) -> SegmentIndex:
    """``index`` as the back end of ``data`` takes it. One that is used again is also checked."""
    source, device = index.source, device_of(data)
    if source is None:
        return index
    if index.prepared is None:
        return _with_source(index, flat(to_device_of(source, data)))
    if index.checked and device_of(source) == device:
        return index
    variants, key = index.prepared.variants, (device, index.sorted)
    if key not in variants:
        validate(index)
        variants[key] = _kept(index, to_device_of(source, data))
    return variants[key]


def reusable(index: SegmentIndex) -> SegmentIndex:
    """``index``, checked, with ids of its own."""
    validate(index)
    return _kept(index, native(index.ids).copy())


def by_ids(index: SegmentIndex, rows: Array) -> SegmentIndex:
    index = placed(index, rows)
    if index.given_ids is not None:
        return index
    ids = backend_of(rows).ids_of(index) if index.rows else namespace(rows).empty(0, "int32")
    return replace(index, given_ids=ids)


def rows_named(indices: Array, layout: Layout, lookup: Lookup, data: Array) -> SegmentIndex:
    size = math.prod(layout.keyed_shape)
    if layout.is_plain and lookup.mode in ("raise", "fill"):
        return SegmentIndex(flat(indices), size, drop=lookup.mode == "fill", signed=lookup.signed)
    return SegmentIndex(located(to_device_of(indices, data), layout, lookup), size, drop=True)


def _kept(index: SegmentIndex, source: Array) -> SegmentIndex:
    if on_gpu(source):
        # Its next use may be on another stream.
        namespace(source).cuda.get_current_stream().synchronize()
    return replace(_with_source(index, source), checked=True, prepared=Prepared())


def _with_source(index: SegmentIndex, source: Array) -> SegmentIndex:
    if source is index.source:
        return index
    if index.given_ids is None:
        return replace(index, offsets=source)
    return replace(index, given_ids=source, offsets=None)
