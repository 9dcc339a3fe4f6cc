"""CuPy and NumPy, which spell these jobs alike."""

import importlib
import warnings
from collections.abc import Iterator
from typing import Any

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._everyday import jobs
from benchmarks._peers import Form

# The mean of an empty segment is meant to be 0 / 0.
warnings.filterwarnings("ignore", ".* encountered in divide", RuntimeWarning, __name__)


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
        case jobs.Mean() | jobs.Variance() | jobs.Softmax() | jobs.MaxGradient():
            yield _compound(job, xp)
        case jobs.GraphBag() | jobs.WeightedBag():
            yield from _bags(job, device)
        case jobs.Pad() | jobs.Unpad() | jobs.Reverse():
            yield _ragged(job, xp)
        case _:
            yield from _indexing(job, device)


def wait(result: Array, device: Device) -> None:
    """Block until ``result`` is computed."""
    device.synchronize()


def export(result: Array, device: Device) -> Array:
    """Return ``result`` as it is."""
    return result


def _reductions(job: _jobs.Reduce, device: Device) -> Iterator[Form]:
    xp, data, ids, segments = device.xp, job.view(job.data), job.ids, job.segments
    if job.reduce == "max":
        yield Form("maximum.at", lambda: _jobs.maxima_of(xp, data, ids, segments))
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


def _compound(job: jobs.Mean | jobs.Variance | jobs.Softmax | jobs.MaxGradient, xp: Any) -> Form:
    data, ids, segments = job.data, job.ids, job.segments
    ones = xp.ones((len(ids), 1), data.dtype)

    def add(values: Array) -> Array:
        return _add_at(xp, values, ids, segments)

    def mean() -> Array:
        return add(data) / add(ones)

    def variance() -> Array:
        counts = add(ones)
        errors = (add(data) / counts).take(ids, 0)
        errors -= data
        errors *= errors
        return add(errors) / counts

    def softmax() -> Array:
        powers = xp.exp(data - _jobs.maxima_of(xp, data, ids, segments).take(ids, 0))
        return powers / add(powers).take(ids, 0)

    def max_gradient(g: Array) -> Array:
        wins = _jobs.maxima_of(xp, data, ids, segments).take(ids, 0)
        xp.equal(wins, data, out=wins)
        wins *= (g / add(wins)).take(ids, 0)
        return wins

    if isinstance(job, jobs.MaxGradient):
        return Form("steps", lambda: max_gradient(job.g))
    steps = {jobs.Mean: mean, jobs.Variance: variance, jobs.Softmax: softmax}[type(job)]
    return Form("steps", steps)


def _bags(job: jobs.GraphBag | jobs.WeightedBag, device: Device) -> Iterator[Form]:
    xp = device.xp
    if isinstance(job, jobs.WeightedBag):

        def weighted() -> Array:
            rows = job.table.take(job.indices, 0)
            rows *= job.weights[:, None]
            return _add_at(xp, rows, _jobs.ids_of_runs(xp, job.offsets), job.offsets.size - 1)

        yield Form("take, add.at", weighted)
        return
    bag = job.grouped(xp)
    yield from forms(bag, device)
    if device is Device.GPU:
        entries = xp.ones(bag.indices.size, bag.table.dtype), bag.indices, bag.offsets
        sparse = importlib.import_module("cupyx.scipy.sparse")
        adjacency = sparse.csr_matrix(entries, shape=(len(bag.table),) * 2)
        adjacency.has_canonical_format = True  # a repeated edge needs no merging for a product
        yield Form("CSR product", lambda: adjacency @ bag.table)


def _ragged(job: jobs.Pad | jobs.Unpad | jobs.Reverse, xp: Any) -> Form:
    lengths = job.lengths
    x = job.values if isinstance(job, jobs.Pad) else job.padded
    maxlen = job.maxlen if isinstance(job, jobs.Pad) else x.shape[1]
    steps, starts = xp.arange(maxlen), xp.arange(len(lengths))[:, None] * maxlen
    rows = x.reshape(-1, x.shape[-1])

    def kept() -> Array:
        return xp.flatnonzero(steps < lengths[:, None])

    def pad() -> Array:
        out = xp.zeros((len(lengths) * maxlen, x.shape[1]), x.dtype)
        out[kept()] = x
        return out.reshape(len(lengths), maxlen, -1)

    def reverse() -> Array:
        back = lengths[:, None] - 1 - steps
        return rows.take(starts + xp.where(back >= 0, back, steps), 0)

    if isinstance(job, jobs.Unpad):
        return Form("take", lambda: rows.take(kept(), 0))
    return Form("assign", pad) if isinstance(job, jobs.Pad) else Form("take", reverse)


def _indexing(job: _jobs.Work, device: Device) -> Iterator[Form]:
    xp = device.xp

    def added(x: Array, index: Array, updates: Array) -> Array:
        out = x.copy()
        xp.add.at(out, index, updates)
        return out

    def assigned(x: Array, index: Array, updates: Array) -> Array:
        out = x.copy()
        out[index] = updates
        return out

    match job:
        case jobs.LookupGradient(data, ids, rows) | jobs.Counts(data, ids, rows):
            yield from _reductions(_jobs.Reduce(data, ids, rows), device)
        case jobs.Scatter(x, ids, updates, "sum"):
            yield Form("add.at", lambda: added(x, ids, updates))
        case jobs.Scatter(x, ids, updates, "set"):
            yield Form("assign", lambda: assigned(x, ids, updates))
        case jobs.TakeAlong(x, indices):
            starts = xp.arange(len(x))[:, None] * x.shape[1]
            yield Form("take_along_axis", lambda: xp.take_along_axis(x, indices, 1))
            yield Form("flat take", lambda: x.take(starts + indices))
        case jobs.ScatterAlong(x, indices, updates):
            lines = xp.arange(len(x))[:, None]
            yield Form("add.at", lambda: added(x, (lines, indices), updates))
        case jobs.GatherPoints(x, points):
            yield Form("index", lambda: x[points[:, 0], points[:, 1], points[:, 2]])
        case jobs.Factorize(labels):
            yield Form("unique", lambda: xp.unique(labels, return_inverse=True)[::-1])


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
