"""PyTorch, in eager mode, on the same memory through DLPack."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._peers import Form

_share = torch.from_dlpack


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
            bag = torch.nn.functional.embedding_bag
            yield Form(
                "embedding_bag",
                lambda: bag(indices, table, offsets, mode="sum", include_last_offset=True),
            )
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
    per_value = long_ids.reshape(-1, *[1] * (data.ndim - 1)).expand_as(data)
    if job.reduce == "max":
        yield Form(
            "scatter_reduce_",
            lambda: data.new_full(shape, -math.inf).scatter_reduce_(0, per_value, data, "amax"),
        )
    elif job.reproducible:
        # What index_add_ runs on a GPU under torch.use_deterministic_algorithms.
        yield Form("index_put_", lambda: data.new_zeros(shape).index_put_((long_ids,), data, True))
    else:
        yield Form("index_add_", lambda: data.new_zeros(shape).index_add_(0, ids, data))
        yield Form("scatter_add_", lambda: data.new_zeros(shape).scatter_add_(0, per_value, data))
        if data.ndim == 1 and data.dtype in (torch.float32, torch.float64):
            yield Form("bincount", lambda: ids.bincount(data, job.segments))
        if job.sorted and data.is_floating_point():
            borders = _arange(job.segments + 1, ids)
            yield Form(
                "segment_reduce", lambda: _sum_runs(data, torch.searchsorted(ids, borders)), True
            )


def _sum_runs(data: Array, offsets: Array) -> Array:
    return torch.segment_reduce(data, "sum", offsets=offsets, unsafe=True)


def _arange(stop: int, like: Array) -> Array:
    return torch.arange(stop, dtype=like.dtype, device=like.device)


def _compare(function: Any, columns: Array, values: Array, dtype: Any) -> Array:
    out = values.new_empty((len(values), len(columns)), dtype=dtype)
    return function(columns, values[:, None], out=out)
