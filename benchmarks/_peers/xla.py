"""JAX, jitted, on the same memory through DLPack."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._everyday import jobs
from benchmarks._peers import Form

# Read at JAX's first use of the GPU, when it would take three quarters of the memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

_UNCHECKED = "promise_in_bounds"


def forms(job: _jobs.Work, device: Device) -> Iterator[Form]:
    """Yield the ways to do ``job``."""
    match job:
        case _jobs.Gather(x, ids, axis, view):
            yield _jit("take", lambda x, ids: jnp.take(view(x), ids, axis, mode="clip"), x, ids)
        case _jobs.Reduce(data, ids, segments, reduce, sorted, reproducible=False, view=view):
            function = getattr(jax.ops, f"segment_{reduce}")

            def run(data: Array, ids: Array, hint: bool) -> Array:
                return function(view(data), ids, segments, indices_are_sorted=hint, mode=_UNCHECKED)

            yield _jit(f"segment_{reduce}", partial(run, hint=False), data, ids)
            if sorted:
                yield _jit(f"segment_{reduce}, sorted", partial(run, hint=True), data, ids)
        case _jobs.OffsetSum(data, offsets):
            ids = _jobs.ids_of_runs(device.xp, offsets)
            yield _jit("segment_sum", partial(_sum_sorted, segments=offsets.size - 1), data, ids)
        case _jobs.Bag(table, indices, offsets):

            def bag(table: Array, indices: Array, ids: Array) -> Array:
                return _sum_sorted(jnp.take(table, indices, 0, mode="clip"), ids, offsets.size - 1)

            ids = _jobs.ids_of_runs(device.xp, offsets)
            yield _jit("take, segment_sum", bag, table, indices, ids)
        case _jobs.Ranges(ids, segments):
            yield _jit("bincount", lambda ids: jnp.bincount(ids, length=segments), ids)
        case _jobs.Mask(lengths, maxlen, dtype):
            yield _jit("less", lambda n: (jnp.arange(maxlen) < n[:, None]).astype(dtype), lengths)
        case _jobs.OneHot(ids, depth, dtype):
            yield _jit("one_hot", lambda ids: jax.nn.one_hot(ids, depth, dtype=dtype), ids)
        case _jobs.OneHotToIndex(x):
            yield _jit("argmax", lambda x: x.argmax(1), x)
        case jobs.Mean() | jobs.Variance() | jobs.Softmax() | jobs.MaxGradient():
            yield _compound(job)
        case jobs.GraphBag():
            yield from forms(job.grouped(device.xp), device)
        case _:
            yield from _indexing(job)


def wait(result: Array, device: Device) -> None:
    """Block until ``result`` is computed."""
    result.block_until_ready()


def export(result: Array, device: Device) -> Array:
    """Return ``result`` as a NumPy or CuPy array."""
    return device.xp.from_dlpack(result)


def _compound(job: jobs.Mean | jobs.Variance | jobs.Softmax | jobs.MaxGradient) -> Form:
    add = partial(jax.ops.segment_sum, num_segments=job.segments, mode=_UNCHECKED)
    largest = partial(jax.ops.segment_max, num_segments=job.segments, mode=_UNCHECKED)

    def mean(data: Array, ids: Array) -> Array:
        return add(data, ids) / add(jnp.ones(len(ids), data.dtype), ids)[:, None]

    def variance(data: Array, ids: Array) -> Array:
        return mean(jnp.square(data - _at(mean(data, ids), ids)), ids)

    def softmax(data: Array, ids: Array) -> Array:
        powers = jnp.exp(data - _at(largest(data, ids), ids))
        return powers / _at(add(powers, ids), ids)

    def max_gradient(data: Array, ids: Array, g: Array) -> Array:
        wins = data == _at(largest(data, ids), ids)
        return jnp.where(wins, _at(g / add(wins.astype(g.dtype), ids), ids), 0)

    if isinstance(job, jobs.MaxGradient):
        return _jit("steps", max_gradient, job.data, job.ids, job.g)
    steps = {jobs.Mean: mean, jobs.Variance: variance, jobs.Softmax: softmax}[type(job)]
    return _jit("steps", steps, job.data, job.ids)


def _indexing(job: _jobs.Work) -> Iterator[Form]:
    """Yield nothing where the values decide the result's shape: each batch would compile anew."""
    match job:
        case jobs.WeightedBag(table, indices, offsets, weights):
            yield _jit("take, segment_sum", _weighted_bag, table, indices, offsets, weights)
        case jobs.LookupGradient(data, ids, rows) | jobs.Counts(data, ids, rows):
            add = partial(jax.ops.segment_sum, num_segments=rows, mode=_UNCHECKED)
            yield _jit("segment_sum", add, data, ids)
        case jobs.Scatter(x, ids, updates, "sum"):
            yield _jit("add", lambda x, i, u: x.at[i].add(u, mode=_UNCHECKED), x, ids, updates)
        case jobs.Scatter(x, ids, updates, "set"):
            how = {"mode": _UNCHECKED, "unique_indices": True}
            yield _jit("set", lambda x, i, u: x.at[i].set(u, **how), x, ids, updates)
        case jobs.TakeAlong(x, indices):
            take = partial(jnp.take_along_axis, axis=1, mode=_UNCHECKED)
            yield _jit("take_along_axis", take, x, indices)
        case jobs.ScatterAlong(x, indices, updates):
            add = jax.vmap(lambda x, i, u: x.at[i].add(u, mode=_UNCHECKED))
            yield _jit("add", add, x, indices, updates)
        case jobs.GatherPoints(x, points):
            yield _jit("index", lambda x, points: _at(x, tuple(points.T)), x, points)
        case jobs.Pad(values, lengths, maxlen):
            yield _jit("take, where", partial(_pad, maxlen=maxlen), values, lengths)
        case jobs.Reverse(padded, lengths):
            yield _jit("take", jax.vmap(_reverse), padded, lengths)


def _weighted_bag(table: Array, indices: Array, offsets: Array, weights: Array) -> Array:
    starts = jnp.zeros(len(indices), "int32").at[offsets[1:-1]].add(1, mode="drop")
    rows = _at(table, indices) * weights[:, None]
    return _sum_sorted(rows, starts.cumsum(dtype="int32"), len(offsets) - 1)


def _pad(values: Array, lengths: Array, maxlen: int) -> Array:
    steps, starts = jnp.arange(maxlen), lengths.cumsum() - lengths
    rows = jnp.take(values, starts[:, None] + steps, 0, mode="clip")
    return jnp.where((steps < lengths[:, None])[..., None], rows, 0)


def _reverse(sequence: Array, length: Array) -> Array:
    steps = jnp.arange(len(sequence))
    return _at(sequence, jnp.where(steps < length, length - 1 - steps, steps))


def _at(x: Array, index: Array) -> Array:
    return x.at[index].get(mode=_UNCHECKED)


def _jit(name: str, function: Callable[..., Array], *arrays: Array) -> Form:
    # Without 64-bit types JAX narrows such inputs in silence; with them its own indices widen.
    jax.config.update("jax_enable_x64", any(array.itemsize == 8 for array in arrays))
    return Form(name, partial(jax.jit(function), *map(jax.dlpack.from_dlpack, arrays)))


def _sum_sorted(data: Array, ids: Array, segments: int) -> Array:
    return jax.ops.segment_sum(data, ids, segments, indices_are_sorted=True, mode=_UNCHECKED)
