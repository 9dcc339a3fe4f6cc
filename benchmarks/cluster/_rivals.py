"""Sums by segments without dindex."""

from functools import partial

import dask.array as da

from benchmarks._device import Array, Device


def flox_sum(data: Array, ids: Array, segments: int) -> Array:
    """flox's sum, with the engine that it picks."""
    import flox
    import pandas as pd

    groups = pd.RangeIndex(segments)  # with these, flox need not factorize the ids
    sums, *_ = flox.groupby_reduce(data.T, ids, func="sum", expected_groups=groups, fill_value=0)
    return sums.T


def dense_partials(device: Device, data: Array, ids: Array, segments: int) -> Array:
    """``add.at`` into a dense partial for each chunk of rows, then Dask's sum of those."""
    partials = da.blockwise(
        partial(_add_at, device, segments),
        "isj",
        *(data, "ij", ids, "i"),
        new_axes={"s": segments},
        adjust_chunks={"i": 1},
        meta=device.xp.empty((0, 0, 0), data.dtype),
    )
    return partials.sum(0)


def _add_at(device: Device, segments: int, data: Array, ids: Array) -> Array:
    out = device.xp.zeros((segments, data.shape[1]), data.dtype)
    device.xp.add.at(out, ids, data)
    return out[None]
