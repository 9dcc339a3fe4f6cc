"""The CSR form of segments as new arrays: their lengths, their offsets and the order of rows."""

import math
from typing import Any

import numpy as np

from dindex._core.arrays import Array, is_lazy, meta_of, namespace
from dindex._core.dtypes import BOOL, INT64
from dindex._core.indexing import Lookup
from dindex._core.segments import SegmentIndex
from dindex._eager.grouping import stable_groups
from dindex._ops.inputs import engine


def lengths_of(index: SegmentIndex) -> Array:
    return engine(index.source).ranges(index)[1]


def offsets_of(index: SegmentIndex) -> Array:
    lengths: Any = lengths_of(index)
    start = namespace(meta_of(lengths)).zeros(1, INT64)
    if not is_lazy(lengths):
        return namespace(lengths).concatenate([start, lengths.cumsum()])
    import dask.array as da

    return da.concatenate([da.asanyarray(start), engine(lengths).cumsum(lengths, None, INT64)])


def order_of(index: SegmentIndex) -> Array:
    source = index.source
    assert source is not None
    if is_lazy(source):
        return _lazy_order(index)
    order = concrete_csr(index, source)[1]
    return namespace(source).arange(index.rows) if order is None else order.astype(INT64)


def concrete_csr(index: SegmentIndex, like: Array) -> tuple[Array, Array | None]:
    """Return offsets from 0 and the stable order, on the device of ``like``. This checks the ids.

    The order is ``None`` if the rows already stand in it and none is dropped.
    """
    xp = namespace(like)
    offsets, order, _ = stable_groups(index, xp.broadcast_to(xp.zeros((), BOOL), (index.rows,)))
    start, stop = int(offsets[0]), int(offsets[-1])
    if stop - start == index.rows and (order is None or bool((order[1:] > order[:-1]).all())):
        return offsets - start, None
    return offsets - start, xp.arange(start, stop) if order is None else order[start:stop]


def _lazy_order(index: SegmentIndex) -> Array:
    import dask.array as da

    from dindex._dask.gather import take
    from dindex._dask.maps import compress, rowwise
    from dindex._ops.order.lazy import argsort

    if index.offsets is not None:
        starts: Any = index.offsets[:-1]
        ends, chunks = (
            index.offsets[1:].rechunk(starts.chunks),
            ((math.nan,) * starts.numblocks[0],),
        )
        return da.map_blocks(_rows_between, starts, ends, chunks=chunks, meta=meta_of(starts))
    # With equal values, an argsort orders rows by id and then by position, and dropped ones last.
    order = argsort(rowwise(np.zeros_like, index.ids.dtype, index.ids), index, False)
    if not index.drop:
        return order
    return compress(
        order, rowwise(_in_range, BOOL, take(index.ids, order, 0, Lookup()), index.size)
    )


def _rows_between(starts: Array, ends: Array) -> Array:
    bounds = (int(starts[0]), int(ends[-1])) if starts.size else (0, 0)
    return namespace(starts).arange(*bounds, dtype=INT64)


def _in_range(ids: Array, size: int) -> Array:
    return (ids >= 0) & (ids < size)
