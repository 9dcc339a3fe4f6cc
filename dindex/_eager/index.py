"""Moving a ``SegmentIndex`` to the data's device, and converting it to ids."""

from dataclasses import replace

from dindex._core.arrays import Array, device_of, namespace, native, on_gpu, to_device_of
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.operands import describe_segments
from dindex._core.programs import program_for
from dindex._core.segments import IndexCache, SegmentIndex
from dindex._eager.checks import flat, validate
from dindex._kernels import backend_of


def placed(index: SegmentIndex, data: Array) -> SegmentIndex:
    """Move ``index`` to the device of ``data``, as its back end takes it.

    A reused index is also checked.
    """
    source, device = index.source, device_of(data)
    if source is None:
        return index
    if index.prepared is None:
        moved = source if device_of(source) == device else to_device_of(source, data)
        return index if (moved := flat(moved)) is source else _with_source(index, moved)
    if index.checked and device_of(source) == device:
        return index
    variants, key = index.prepared.variants, (device, index.sorted)
    if (variant := variants.get(key)) is None:
        variant = variants.setdefault(key, _kept(index, to_device_of(source, data)))
    assert variant.prepared is not None
    variant.prepared.record_stream()
    return variant


def reusable(index: SegmentIndex) -> SegmentIndex:
    """Return ``index``, checked, with ids of its own."""
    return _kept(index, native(index.ids).copy())


def by_ids(index: SegmentIndex, rows: Array) -> SegmentIndex:
    index = placed(index, rows)
    if index.given_ids is not None:
        return index
    prepared = index.prepared
    if prepared is not None and prepared.ids is not None:
        return replace(index, given_ids=prepared.ids)
    device, backend = device_of(rows), backend_of(rows)
    ids = namespace(rows).ndarray((index.rows,), row_id_dtype(device, index.size))
    if ids.size:
        program = program_for(device, backend.plan_row_ids, ids.dtype)
        program(
            backend.context(), describe_segments(index, backend.pointer)[1], backend.pointer(ids)
        )
    if prepared is not None and wait_to_keep(ids) and prepared.ids is None:
        prepared.ids = ids
    return replace(index, given_ids=ids)


def row_id_dtype(device: int | None, size: int) -> DType:
    """Return the dtype of the ids that a back end makes from offsets."""
    return INT32 if device is not None and size < 2**31 else INT64


def wait_to_keep(x: Array) -> bool:
    """Wait until every stream can read ``x``. Return false during a graph's capture."""
    if on_gpu(x):
        stream = namespace(x).cuda.get_current_stream()
        if stream.is_capturing():
            return False
        stream.synchronize()
    return True


def _kept(index: SegmentIndex, source: Array) -> SegmentIndex:
    own = _with_source(index, source)
    # The next use may be on another stream, so a GPU is waited for, as a check does anyway.
    if own.needs_check:
        validate(own)
    else:
        wait_to_keep(source)
    return replace(own, checked=True, prepared=IndexCache(source))


def _with_source(index: SegmentIndex, source: Array) -> SegmentIndex:
    if source is index.source:
        return index
    if index.given_ids is None:
        return replace(index, offsets=source)
    return replace(index, given_ids=source, offsets=None)
