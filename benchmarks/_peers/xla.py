"""JAX, jitted, on the same memory through DLPack."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks import _jobs
from benchmarks._device import Array, Device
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


def wait(result: Array, device: Device) -> None:
    """Block until ``result`` is computed."""
    result.block_until_ready()


def export(result: Array, device: Device) -> Array:
    """Return ``result`` as a NumPy or CuPy array."""
    return device.xp.from_dlpack(result)


def _jit(name: str, function: Callable[..., Array], *arrays: Array) -> Form:
    # Without 64-bit types JAX narrows such inputs in silence; with them its own indices widen.
    jax.config.update("jax_enable_x64", any(array.itemsize == 8 for array in arrays))
    return Form(name, partial(jax.jit(function), *map(jax.dlpack.from_dlpack, arrays)))


def _sum_sorted(data: Array, ids: Array, segments: int) -> Array:
    return jax.ops.segment_sum(data, ids, segments, indices_are_sorted=True, mode=_UNCHECKED)
