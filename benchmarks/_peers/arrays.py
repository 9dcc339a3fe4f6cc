"""CuPy and NumPy, which spell these jobs alike."""

import math
from collections.abc import Iterator
from typing import Any

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._peers import Form


def forms(job: _jobs.Work, device: Device) -> Iterator[Form]:
    """Yield the ways to do ``job``."""
    xp = device.xp
    match job:
        case _jobs.Gather(x, ids, axis, view):
            x = view(x)
            yield Form("take", lambda: x.take(ids, axis))
            if device is Device.CPU:
                yield Form("index", lambda: x[(slice(None),) * axis + (ids,)])
        case _jobs.Reduce(reproducible=False):
            yield from _reductions(job, device)
        case _jobs.OffsetSum(data, offsets):
            yield Form("reduceat", lambda: _sum_runs(xp, data, offsets))
        case _jobs.Bag(table, indices, offsets):
            bags, count = _jobs.ids_of_runs(xp, offsets), offsets.size - 1
            yield Form("take, add.at", lambda: _add_at(xp, table.take(indices, 0), bags, count))
            if device is Device.CPU:
                yield Form("take, reduceat", lambda: _sum_runs(xp, table.take(indices, 0), offsets))
        case _jobs.Ranges(ids, segments, sorted):
            if device is Device.CPU:
                yield Form("bincount", lambda: xp.bincount(ids, minlength=segments))
            else:
                # CuPy's bincount calls CUB's histogram, which is not built for millions of bins.
                ones = xp.broadcast_to(xp.ones((), "int32"), ids.shape)
                yield Form("add.at", lambda: _add_at(xp, ones, ids, segments))
            if sorted:
                borders = xp.arange(segments + 1, dtype=ids.dtype)
                yield Form("searchsorted", lambda: xp.diff(xp.searchsorted(ids, borders)), True)
        case _jobs.Mask(lengths, maxlen, dtype):
            columns = xp.arange(maxlen, dtype=lengths.dtype)
            yield Form("less", lambda: _compare(xp, xp.less, columns, lengths, dtype))
        case _jobs.OneHot(ids, depth, dtype):
            columns, rows = xp.arange(depth, dtype=ids.dtype), xp.arange(ids.size)

            def assign() -> Array:
                out = xp.zeros((ids.size, depth), dtype)
                out[rows, ids] = 1
                return out

            yield Form("assign", assign)
            yield Form("equal", lambda: _compare(xp, xp.equal, columns, ids, dtype))
            if depth <= 64:
                identity = xp.eye(depth, dtype=dtype)
                yield Form("take from eye", lambda: identity.take(ids, 0))
        case _jobs.OneHotToIndex(x):
            yield Form("argmax", lambda: x.argmax(1))


def wait(result: Array, device: Device) -> None:
    """Block until ``result`` is computed."""
    device.synchronize()


def export(result: Array, device: Device) -> Array:
    """Return ``result`` as it is."""
    return result


def _reductions(job: _jobs.Reduce, device: Device) -> Iterator[Form]:
    xp, data, ids, segments = device.xp, job.view(job.data), job.ids, job.segments
    if job.reduce == "max":

        def maximum_at() -> Array:
            out = xp.full((segments, *data.shape[1:]), -math.inf, data.dtype)
            xp.maximum.at(out, ids, data)
            return out

        yield Form("maximum.at", maximum_at)
        return
    if data.dtype == "int64":  # CuPy's atomics add 64-bit integers only as unsigned
        bits = data.view("uint64")
        yield Form("add.at", lambda: _add_at(xp, bits, ids, segments).view("int64"))
    else:
        yield Form("add.at", lambda: _add_at(xp, data, ids, segments))
    if device is Device.GPU:
        return
    if data.ndim == 1:
        yield Form("bincount", lambda: xp.bincount(ids, data, segments))
    else:

        def flat_add_at() -> Array:
            width = data.shape[1]
            cells = ids[:, None] * xp.intp(width) + xp.arange(width)
            return _add_at(xp, data.ravel(), cells.ravel(), segments * width).reshape(-1, width)

        yield Form("flat add.at", flat_add_at)
    if job.sorted:
        borders = xp.arange(segments + 1, dtype=ids.dtype)
        yield Form("reduceat", lambda: _sum_runs(xp, data, xp.searchsorted(ids, borders)), True)


def _add_at(xp: Any, data: Array, ids: Array, segments: int) -> Array:
    out = xp.zeros((segments, *data.shape[1:]), data.dtype)
    xp.add.at(out, ids, data)
    return out


def _sum_runs(xp: Any, data: Array, offsets: Array) -> Array:
    # reduceat gives an empty run the next row in place of zero.
    filled = xp.flatnonzero(offsets[1:] != offsets[:-1])
    out = xp.zeros((offsets.size - 1, *data.shape[1:]), data.dtype)
    out[filled] = xp.add.reduceat(data, offsets[filled], axis=0)
    return out


def _compare(xp: Any, ufunc: Any, columns: Array, values: Array, dtype: str) -> Array:
    return ufunc(columns, values[:, None], out=xp.empty((values.size, columns.size), dtype))
