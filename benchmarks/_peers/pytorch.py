"""PyTorch, in eager mode, on the same memory through DLPack."""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._everyday import jobs
from benchmarks._peers import Form

_share = torch.from_dlpack
_bag = partial(torch.nn.functional.embedding_bag, mode="sum", include_last_offset=True)

# NumPy asks for huge pages by itself. Without them, a large result takes several times as long.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
torch.set_num_threads(1)
warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def forms(job: _jobs.Work, device: Device) -> Iterator[Form]:
    """Yield the ways to do ``job``."""
    match job:
        case _jobs.Gather():
            x, ids, axis = job.view(_share(job.x)), _share(job.ids), job.axis
            index = (slice(None),) * axis + (ids.long(),)
            yield Form("index_select", lambda: x.index_select(axis, ids))
            yield Form("index", lambda: x[index])
        case _jobs.Reduce():
            yield from _reductions(job)
        case _jobs.OffsetSum():
            data, offsets = _share(job.data), _share(job.offsets)
            yield Form("segment_reduce", lambda: _sum_runs(data, offsets))
        case _jobs.Bag():
            table, indices, offsets = map(_share, (job.table, job.indices, job.offsets))
            yield Form("embedding_bag", lambda: _bag(indices, table, offsets))
        case _jobs.Ranges():
            ids, segments = _share(job.ids), job.segments
            yield Form("bincount", lambda: ids.bincount(minlength=segments))
            if job.sorted:
                borders = _arange(segments + 1, ids)
                yield Form("searchsorted", lambda: torch.searchsorted(ids, borders).diff(), True)
        case _jobs.Mask():
            lengths, dtype = _share(job.lengths), getattr(torch, job.dtype)
            columns = _arange(job.maxlen, lengths)
            yield Form("lt", lambda: _compare(torch.lt, columns, lengths, dtype))
        case _jobs.OneHot():
            ids, dtype = _share(job.ids), getattr(torch, job.dtype)
            columns, hot, shape = (
                _arange(job.depth, ids),
                ids.long()[:, None],
                (len(ids), job.depth),
            )
            yield Form("scatter_", lambda: ids.new_zeros(shape, dtype=dtype).scatter_(1, hot, 1))
            yield Form("eq", lambda: _compare(torch.eq, columns, ids, dtype))
        case _jobs.OneHotToIndex():
            x = _share(job.x)
            yield Form("argmax", lambda: x.argmax(1))
        case jobs.Mean() | jobs.Variance() | jobs.Softmax() | jobs.MaxGradient():
            yield from _compound(job)
        case jobs.GraphBag() | jobs.WeightedBag():
            yield from _bags(job, device)
        case jobs.Pad() | jobs.Unpad() | jobs.Reverse():
            yield from _ragged(job)
        case _:
            yield from _indexing(job)


def wait(result: Array, device: Device) -> None:
    """Block until ``result`` is computed."""
    device.synchronize()


def export(result: Array, device: Device) -> Array:
    """Return ``result`` as a NumPy or CuPy array."""
    return device.xp.from_dlpack(result)


def _reductions(job: _jobs.Reduce) -> Iterator[Form]:
    data, ids = job.view(_share(job.data)), _share(job.ids)
    shape = (job.segments, *data.shape[1:])
    long_ids = ids.long()
    if job.reduce == "max":
        yield Form("scatter_reduce_", partial(_maxima, data, long_ids, job.segments))
    elif job.reproducible:
        # What index_add_ runs on a GPU under torch.use_deterministic_algorithms.
        yield Form("index_put_", lambda: data.new_zeros(shape).index_put_((long_ids,), data, True))
    else:
        yield Form("index_add_", partial(_index_add, data, ids, job.segments))
        yield Form("scatter_add_", partial(_scatter_add, data, long_ids, job.segments))
        if data.ndim == 1 and data.dtype in (torch.float32, torch.float64):
            yield Form("bincount", lambda: ids.bincount(data, job.segments))
        if job.sorted and data.is_floating_point():
            borders = _arange(job.segments + 1, ids)
            yield Form(
                "segment_reduce", lambda: _sum_runs(data, torch.searchsorted(ids, borders)), True
            )


def _compound(job: jobs.Mean | jobs.Variance | jobs.Softmax | jobs.MaxGradient) -> Iterator[Form]:
    """Yield work of several steps, once for each way to add rows."""
    data, ids, segments = _share(job.data), _share(job.ids), job.segments
    ones = data.new_ones(len(ids))

    def mean(add: Callable[..., Array]) -> Array:
        return add(data, ids, segments).div_(add(ones, ids, segments)[:, None])

    def variance(add: Callable[..., Array]) -> Array:
        counts = add(ones, ids, segments)[:, None]
        errors = add(data, ids, segments).div_(counts).index_select(0, ids).sub_(data)
        return add(errors.mul_(errors), ids, segments).div_(counts)

    def softmax(add: Callable[..., Array]) -> Array:
        powers = (data - _maxima(data, ids, segments).index_select(0, ids)).exp_()
        return powers.div_(add(powers, ids, segments).index_select(0, ids))

    def max_gradient(g: Array, add: Callable[..., Array]) -> Array:
        wins = _maxima(data, ids, segments).index_select(0, ids).eq_(data)
        return wins.mul_((g / add(wins, ids, segments)).index_select(0, ids))

    steps: Callable[..., Array]
    if isinstance(job, jobs.MaxGradient):
        steps = partial(max_gradient, _share(job.g))
    else:
        steps = {jobs.Mean: mean, jobs.Variance: variance, jobs.Softmax: softmax}[type(job)]
    yield Form("with index_add_", partial(steps, _index_add))
    yield Form("with scatter_add_", partial(steps, _scatter_add))


def _bags(job: jobs.GraphBag | jobs.WeightedBag, device: Device) -> Iterator[Form]:
    bag = job.grouped(device.xp) if isinstance(job, jobs.GraphBag) else job
    table, indices, offsets = map(_share, (bag.table, bag.indices, bag.offsets))
    shape = (len(offsets) - 1, len(table))
    matrix = partial(torch.sparse_csr_tensor, offsets, indices, size=shape, check_invariants=False)
    if isinstance(bag, jobs.WeightedBag):
        weights = _share(bag.weights)
        yield Form(
            "embedding_bag", lambda: _bag(indices, table, offsets, per_sample_weights=weights)
        )
        yield Form("CSR product", lambda: matrix(weights) @ table)
    else:
        yield from forms(bag, device)
        adjacency = matrix(table.new_ones(len(indices)))
        yield Form("CSR product", lambda: adjacency @ table)


def _ragged(job: jobs.Pad | jobs.Unpad | jobs.Reverse) -> Iterator[Form]:
    lengths, aten = _share(job.lengths), torch.ops.aten
    x = _share(job.values if isinstance(job, jobs.Pad) else job.padded)
    maxlen = job.maxlen if isinstance(job, jobs.Pad) else x.shape[1]
    steps, sequences = _arange(maxlen, lengths), _arange(len(lengths), lengths)[:, None]

    def offsets() -> list[Array]:
        return [torch.nn.functional.pad(lengths.cumsum(0), (1, 0))]

    def assign() -> Array:
        out = x.new_zeros((len(lengths), maxlen, x.shape[1]))
        out[steps < lengths[:, None]] = x
        return out

    def mirrored() -> Array:
        back = lengths[:, None] - 1 - steps
        return torch.where(back >= 0, back, steps)

    def select(rows: Array) -> Array:
        return x.flatten(0, 1).index_select(0, rows.flatten())

    match job:
        case jobs.Pad():
            yield Form(
                "jagged", lambda: aten._jagged_to_padded_dense_forward(x, offsets(), [maxlen])
            )
            yield Form("mask", assign)
        case jobs.Unpad():
            yield Form("jagged", lambda: aten._padded_dense_to_jagged_forward(x, offsets()))
            yield Form(
                "index_select", lambda: select((steps < lengths[:, None]).view(-1).nonzero())
            )
        case jobs.Reverse():
            starts = sequences * maxlen
            yield Form("index", lambda: x[sequences, mirrored()])
            yield Form("index_select", lambda: select(mirrored().add_(starts)).view_as(x))


def _indexing(job: _jobs.Work) -> Iterator[Form]:
    match job:
        case jobs.LookupGradient():
            g, ids, rows = _share(job.g), _share(job.ids), job.rows
            backward = torch.ops.aten.embedding_dense_backward
            yield Form("index_add_", partial(_index_add, g, ids, rows))
            yield Form("scatter_add_", partial(_scatter_add, g, ids, rows))
            yield Form("embedding backward", lambda: backward(g, ids, rows, -1, False))
        case jobs.Scatter():
            x, ids, updates = map(_share, (job.x, job.ids, job.updates))
            if job.reduce == "sum":
                yield Form("index_add", lambda: x.index_add(0, ids, updates))
                yield Form("scatter_add", lambda: x.scatter_add(0, _spread(ids, updates), updates))
            else:
                yield Form("index_copy", lambda: x.index_copy(0, ids, updates))
                yield Form("index_put", lambda: x.index_put((ids,), updates))
        case jobs.TakeAlong():
            x, indices = _share(job.x), _share(job.indices)
            yield Form("gather", lambda: x.gather(1, indices))
        case jobs.ScatterAlong():
            x, indices, updates = map(_share, (job.x, job.indices, job.updates))
            yield Form("scatter_add", lambda: x.scatter_add(1, indices, updates))
        case jobs.GatherPoints():
            x, points = _share(job.x), _share(job.points)

            def select() -> Array:
                image, row, column = points.unbind(1)
                flat = column.add(row.add(image, alpha=x.shape[1]), alpha=x.shape[2])
                return x.flatten(0, 2).index_select(0, flat)

            yield Form("index", lambda: x[points.unbind(1)])
            yield Form("index_select", select)
        case jobs.Counts():
            ones, ids, segments = _share(job.ones), _share(job.ids), job.segments
            yield Form("bincount", lambda: ids.bincount(minlength=segments))
            yield Form("scatter_add_", partial(_scatter_add, ones, ids, segments))
        case jobs.Factorize():
            labels = _share(job.labels)
            yield Form("unique", lambda: labels.unique(return_inverse=True)[::-1])


def _spread(ids: Array, data: Array) -> Array:
    """Return a view with an id for each value of 1-d or 2-d ``data``."""
    return ids if data.ndim == 1 else ids.unsqueeze(1).expand_as(data)


def _index_add(data: Array, ids: Array, segments: int) -> Array:
    return data.new_zeros((segments, *data.shape[1:])).index_add_(0, ids, data)


def _scatter_add(data: Array, ids: Array, segments: int) -> Array:
    return data.new_zeros((segments, *data.shape[1:])).scatter_add_(0, _spread(ids, data), data)


def _maxima(data: Array, ids: Array, segments: int) -> Array:
    out = data.new_full((segments, *data.shape[1:]), -math.inf)
    return out.scatter_reduce_(0, _spread(ids, data), data, "amax")


def _sum_runs(data: Array, offsets: Array) -> Array:
    return torch.segment_reduce(data, "sum", offsets=offsets, unsafe=True)


def _arange(stop: int, like: Array) -> Array:
    return torch.arange(stop, dtype=like.dtype, device=like.device)


def _compare(function: Any, columns: Array, values: Array, dtype: Any) -> Array:
    out = values.new_empty((len(values), len(columns)), dtype=dtype)
    return function(columns, values[:, None], out=out)
