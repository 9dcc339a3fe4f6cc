"""Where a test's arrays live, so that one test body runs on all of them.

Tests hold NumPy arrays. ``Place.run`` moves them, calls the function, checks the rules that hold
for every call, and brings the result back.
"""

import tracemalloc
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate, pairwise
from types import ModuleType

import dask
import dask.array as da
import numpy as np

import dindex as dx


def to_numpy(x):
    return np.asarray(x) if isinstance(x, np.ndarray | np.generic) else x.get()


def chunked(x, chunks):
    """A Dask array of views of ``x``. ``from_array`` would copy, and so hide strides and writes."""
    chunks = da.core.normalize_chunks(chunks, x.shape)
    slices = [[slice(*ends) for ends in pairwise(accumulate(c, initial=0))] for c in chunks]
    name = f"input-{uuid.uuid4().hex}"
    graph = {
        (name, *at): x[(*(slices[axis][k] for axis, k in enumerate(at)), ...)]
        for at in np.ndindex(*map(len, chunks))
    }
    return da.Array(graph, name, chunks, meta=x)


def hide_sizes(x, axis=0):
    """``x`` as a filter would leave it: with chunks of unknown size along ``axis``."""
    chunks = tuple((np.nan,) * len(c) if k == axis else c for k, c in enumerate(x.chunks))
    name = f"filtered-{uuid.uuid4().hex}"
    meta = da.utils.meta_from_array(x)
    return x.map_blocks(lambda block: block, chunks=chunks, meta=meta, name=name)


def forbid_computing():
    def refuse(*args, **kwargs):
        raise AssertionError("building a result computed something")

    return dask.config.set(scheduler=refuse)


def peak_bytes(xp, call):
    """The most memory that ``call`` holds at once on the device of ``xp``, its result included."""
    call()  # Compiling takes memory of its own.
    if xp is not np:
        pool = xp.cuda.MemoryPool()
        with xp.cuda.using_allocator(pool.malloc):
            call()
        xp.cuda.Device().synchronize()
        return pool.total_bytes()
    # Other threads, and the growth of Python's own tables, are traced too. They only ever add.
    return min(_traced_peak(call) for _ in range(3))


def _traced_peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@dataclass(frozen=True)
class Place:
    """NumPy or CuPy arrays: whole, or as chunks for a Dask scheduler's ``get``."""

    xp: ModuleType
    scheduler: Callable | None = None
    share_of_examples: float = 1

    @property
    def lazy(self):
        return self.scheduler is not None

    def put(self, x, chunks=2):
        x = self.xp.asarray(x)
        return chunked(x, chunks) if self.lazy else x

    def get(self, result):
        """``result`` in NumPy, once its type, and each block against its metadata, is checked."""
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        if not self.lazy:
            return self._fetch(result)
        assert type(result) is da.Array
        assert type(da.utils.meta_from_array(result)) is self.xp.ndarray
        positions = list(np.ndindex(result.numblocks))
        keys = [(result.name, *at) for at in positions]
        graph = result.__dask_optimize__(result.__dask_graph__(), keys)
        grid = np.empty(result.numblocks, object)
        for at, computed in zip(positions, self.scheduler(graph, keys), strict=True):
            block = self._fetch(computed)
            promised = tuple(result.chunks[axis][k] for axis, k in enumerate(at))
            # Pickle may give a big-endian block back in native order.
            assert block.dtype.newbyteorder("=") == result.dtype.newbyteorder("=")
            assert all(np.isnan(n) or n == m for n, m in zip(promised, block.shape, strict=True)), (
                f"block {at} has shape {block.shape}, but its chunks say {promised}"
            )
            if not at:
                return block
            grid[at] = block
        return np.block(grid.tolist())

    def call(self, function, *args, **kwargs):
        """Call ``function`` on arrays that are already here, and fetch its result."""
        computes = function is dx.validate_segment_ids
        with dask.config.set(scheduler=self.scheduler) if self.lazy else nullcontext():
            with nullcontext() if computes else forbid_computing():
                result = function(*args, **kwargs)
            return result if computes else self.get(result)

    def run(self, function, *args, **kwargs):
        """As ``call``, after every NumPy argument is put here in chunks of two."""

        def move(value):
            return self.put(value) if isinstance(value, np.ndarray) else value

        return self.call(function, *map(move, args), **{k: move(v) for k, v in kwargs.items()})

    def _fetch(self, x):
        numpy_scalar = self.xp is np and isinstance(x, np.generic)
        assert numpy_scalar or type(x) is self.xp.ndarray, f"got a {type(x)}"
        return to_numpy(x)
