"""The direct path of NumPy and CuPy calls, which looks its program up before anything else.

A small call takes less time on the GPU than its arguments take to check. So the most common calls,
those on contiguous arrays along the first axis and gathers of points, are checked once for each
key. These functions return ``None`` for any other call and for a bad index, and the op then runs
the call or names its fault. ``dindex.torch`` has the same path for tensors, with these planners.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dindex._core.address import Address
from dindex._core.arrays import Array, Shape, device_of, namespace, packed_strides
from dindex._core.devices import is_current
from dindex._core.dtypes import FLOAT32, FLOAT64, Constant, DType, is_number
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.indexing import Lookup
from dindex._core.opdef import ArrayMeta
from dindex._core.operands import contiguous_rows, describe_ids, describe_segments, with_csr
from dindex._core.programs import (
    NULL,
    IndexProgram,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._core.reducers import REDUCERS
from dindex._core.segments import SegmentIndex
from dindex._eager.programs import any_address, row_address
from dindex._kernels import Backend, backend_on
from dindex._ops.layout import Way
from dindex._ops.options import fill_for
from dindex._ops.reduce.reductions import reduction_of

_FILLS = frozenset([int, float])


def reduce_rows(
    values: Any, ids: Any, size: Any, reduce: Any, sorted: Any, mode: Any, fill_value: Any,
    indices: Any = None, weights: Any = None,
) -> Array | None:  # fmt: skip
    """Reduce ``values``, or the bags of its rows, by flat ids or by a prepared ``SegmentIndex``."""
    is_prepared = type(ids) is SegmentIndex
    if not (place := _place_of(values, ids.source if is_prepared else ids, indices, weights)):
        return None
    if not (type(reduce) is type(mode) is str and type(sorted) is bool and (shape := values.shape)):
        return None
    (device, backend), dtype, fill = place, values.dtype, None
    if fill_value is not None:
        if type(fill_value) not in _FILLS or dtype.kind != "f" or reduce not in _KEEPING_DTYPE:
            return None
        try:
            fill = fill_for(fill_value, dtype)
        except ValueError:  # Wider weights give a result that may hold it.
            return None
    pointer, count = backend.pointer, shape[0] if indices is None else indices.size
    if is_prepared:
        if not ids.checked or ids.labelled != (count,):
            return None
        meta, segments = describe_segments(ids, pointer)
    elif ids.size == count and type(size) is int and size <= UNBOUNDED:
        meta, segments = describe_ids(ids.dtype, pointer(ids), count, size, sorted, mode == "drop")
    else:
        return None
    if segments.size < 1 or not (count and values.size):
        return None
    if weights is not None and weights.size != count:
        return None
    rows = RowsArg(
        pointer(values), shape[0], dtype.itemsize, NULL if indices is None else pointer(indices),
        NULL if weights is None else pointer(weights),
    )  # fmt: skip
    planned = program_for(
        device, _plan_reduce, device, dtype, size_class(shape[0]), values.size // shape[0],
        rows.values & 15, None if indices is None else indices.dtype,
        None if weights is None else weights.dtype, meta, reduce, mode, fill,
    )  # fmt: skip
    if not planned:
        return None
    program, result_dtype = planned
    if program.uses_csr:
        segments = with_csr(segments, _csr := backend.groups_of(ids), pointer)
    result = namespace(values).ndarray((segments.size, *shape[1:]), result_dtype)
    try:
        program(backend.context(), rows, segments, pointer(result))
    except Rejected:
        return None
    return result


def gather_rows(x: Any, indices: Any, wrap_negative: Any) -> Array | None:
    """Gather rows of ``x`` by flat indices, all of which must be in range."""
    if not (place := _place_of(x, indices)) or type(wrap_negative) is not bool:
        return None
    if x.dtype.hasobject or not ((shape := x.shape) and x.nbytes and (count := indices.size)):
        return None
    (device, backend), length = place, shape[0]
    pointer = backend.pointer
    source = pointer(x)
    program = program_for(
        device, plan_gather, device, x.dtype, size_class(length), x.size // length, source & 15,
        indices.dtype, size_class(count), wrap_negative,
    )  # fmt: skip
    if not program:
        return None
    result = namespace(x).ndarray((count, *shape[1:]), x.dtype)
    try:
        program(backend.context(), source, pointer(indices), pointer(result), count, length)
    except Rejected:
        return None
    return result


def gather_points(
    x: Any, indices: Any, way: Way, axis: Any, batch_dims: Any, wrap_negative: Any
) -> Array | None:
    """Run ``take_along_axis`` or ``gather_nd`` on a batch of samples, in arrays of any strides."""
    kind, device = type(x), device_of(x)
    if type(indices) is not kind or device_of(indices) != device:
        return None
    if kind is not np.ndarray if device is None else not is_current(device):
        return None
    if not (type(axis) is type(batch_dims) is int and type(wrap_negative) is bool):
        return None
    shape, own = x.shape, indices.shape
    if len(own) < 2 or not shape or (count := own[0]) < 2 or shape[0] < 2:
        return None
    backend = backend_on(device)
    pointer = backend.pointer
    source = pointer(x)
    batch = _batch_of_points(
        way, axis, batch_dims, wrap_negative, x.dtype, shape[1:], x.strides, indices.dtype, own[1:],
        indices.strides, count == shape[0], source & 15,
    )  # fmt: skip
    if not batch:
        return None
    sample, steps, indexed, address = batch
    outer, length = steps * count, shape[indexed]
    where = address(size_class(outer), size_class(length))
    program = program_for(device, backend.plan_gather, where)
    result = namespace(x).ndarray((count, *sample), x.dtype)
    try:
        program(backend.context(), source, pointer(indices), pointer(result), outer, length)
    except Rejected:
        return None
    return result


#: The reducers whose result, and so whose fill value, has the dtype of float data.
_KEEPING_DTYPE = frozenset(
    name for name, reducer in REDUCERS.items() if reducer.gives(reducer.reads(FLOAT32)) == FLOAT32
)


def _place_of(x: Any, ids: Any, *others: Any) -> tuple[int | None, Backend] | None:
    """Return the device and the back end of arrays that a program can take as pointers.

    They must be contiguous, of one plain type, and on the host or the current GPU. All but ``x``
    must have one axis, and the ``others`` may be ``None``.
    """
    kind, device = type(x), device_of(x)
    if ids is None or (kind is not np.ndarray if device is None else not is_current(device)):
        return None
    for y in ids, *others:
        if y is not None and (type(y) is not kind or y.strides != (y.itemsize,)):
            return None
        if y is not None and device is not None and y.data.device_id != device:
            return None
    if not x.flags.c_contiguous or (device is None and not x.flags.aligned):
        return None
    return device, backend_on(device)


def _is_index(dtype: DType | None) -> bool:
    return dtype is None or (dtype.kind in "iu" and dtype.isnative)


class _Batch(NamedTuple):
    """The part of a ``gather_points`` call that does not depend on the batch size."""

    #: The shape of one sample of the result, and its steps along the address's outermost axis.
    sample: Shape
    steps: int
    #: The first axis of ``x`` that the indices name.
    indexed: int
    #: Gives the key of the program, from the size classes of its two lengths.
    address: Callable[[int, int], Address]


@lru_cache(256)
def _batch_of_points(
    way: Way, axis: int, batch_dims: int, signed: bool, dtype: DType, row: Shape, strides: Shape,
    indices: DType, index_row: Shape, index_strides: Shape, is_paired: bool, misalignment: int,
) -> _Batch | None:  # fmt: skip
    """Check a gather as if both arrays had two rows. If ``is_paired``, they have equally many."""
    if dtype.hasobject or not (dtype.itemsize and _is_index(indices)) or 0 in row + index_row:
        return None
    try:
        layout = way((2, *row), ArrayMeta((2, *index_row), indices), axis, batch_dims)
    except ValueError:
        return None
    if (0 in layout.batch and not is_paired) or (layout.keyed == (0,) and not layout.points):
        return None
    outer, address = any_address(
        layout, Lookup("raise", None, signed), dtype, strides, indices, (2, *index_row),
        index_strides, packed_strides(layout.shape, dtype.itemsize), misalignment,
    )  # fmt: skip
    # With only one point, the first axis is its columns.
    return _Batch(layout.shape[1:], outer // 2, layout.indexed[0], address) if outer > 1 else None


def _plan_reduce(
    device: int | None, dtype: DType, length: int, width: int, misalignment: int,
    indices: DType | None, weights: DType | None, segments: SegmentsMeta, reduce: str, mode: str,
    fill: Constant | None,
) -> tuple[SegmentProgram, DType] | None:  # fmt: skip
    reducer, is_bag = REDUCERS.get(reduce), indices is not None
    if not (reducer and reducer.fold is not None and mode in ("raise", "drop")):
        return None
    if not (is_number(dtype) and dtype.kind != "c" and dtype.isnative and _is_index(segments.ids)):
        return None
    if is_bag and not (reducer.in_bags and _is_index(indices)):
        return None
    if weights is not None and not (weights == dtype and dtype in (FLOAT32, FLOAT64)):
        return None
    if reduction_of(reduce, dtype).reads != dtype:
        return None
    rows = contiguous_rows(dtype, length, width, misalignment)._replace(
        indices=indices, weights=weights, drop=is_bag and mode == "drop"
    )
    return plan_fold(device, reduce, fill, rows, segments)


def plan_fold(
    device: int | None, reduce: str, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta
) -> tuple[SegmentProgram, DType]:
    """Return the program of a reducer with its default options, and the dtype of its result."""
    assert rows.dtype is not None
    reduction = reduction_of(reduce, rows.dtype, counted=fill is not None)
    return backend_on(device).plan_reduce(reduction, fill, rows, segments), reduction.dtype


def plan_gather(
    device: int | None, dtype: DType, length: int, width: int, misalignment: int, indices: DType,
    count: int, signed: bool,
) -> IndexProgram | None:  # fmt: skip
    """Plan a gather of contiguous rows, unless the indices are not native integers."""
    if not _is_index(indices):
        return None
    where = row_address(
        Lookup("raise", None, signed), dtype, (width,), None, length, indices, indices.itemsize,
        count, None, misalignment,
    )  # fmt: skip
    return backend_on(device).plan_gather(where)
