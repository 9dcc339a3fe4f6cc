"""Build running sums across chunks, and the ids of runs from their offsets."""

import operator
from itertools import accumulate

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, require_known
from dindex._core.dtypes import INT64, DType, widened
from dindex._core.segments import SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call, columns_of
from dindex._dask.chunks import chunked, width_of
from dindex._dask.maps import rowwise
from dindex._dask.reductions import ranges
from dindex._dask.sizes import split
from dindex._dask.snapshot import budget_for
from dindex._eager import runs
from dindex._eager.distinct import between


def running_sums(x: Array, segments: Array | None, dtype: DType) -> da.Array:
    """Return running sums. Each chunk sums its last run, and small tasks carry those on."""
    held = width_of(x) * (x.itemsize + 3 * widened(dtype).itemsize) + 2 * INT64.itemsize
    given = [x] if segments is None else [x, segments]
    x, *ids = aligned(*given, most_rows=budget_for(x).rows_within(held))
    graph, carries = Graph("segment-cumsum", x, ids, dtype), {}

    def inputs(k: int, *column: int) -> tuple[Ref[Array], Ref[Array] | None, DType]:
        return graph.block(x, k, *column), graph.block(ids[0], k) if ids else None, dtype

    for column in columns_of(x):
        carry = None
        for k in range(x.numblocks[0] - 1):
            own = graph.add("last-run", call(runs.last_run, *inputs(k, *column)))
            carry = carries[k + 1, *column] = graph.add("carry", call(runs.carried, carry, own))
    return graph.array(
        "", x.chunks, x, dtype, lambda *at: call(runs.scan_block, *inputs(*at), carries.get(at))
    )


def run_ids(offsets: Array, rows: int) -> da.Array:
    """Return each row's id, which is one less than the number of runs that have started by then."""
    require_known(rows)
    if isinstance(offsets, da.Array):
        started = ranges(SegmentIndex(offsets, rows, sorted=True, drop=True))[1]
        return rowwise(operator.sub, INT64, running_sums(started, None, INT64), 1)
    sizes = split(rows, min(chunk_size(), budget_for(offsets).limit // 2) // INT64.itemsize)
    starts = list(accumulate(sizes, initial=0))[:-1]
    lows = [between(offsets, start + 1, None).start for start in starts]
    cut = chunked(offsets[lows[0] :], tuple(np.diff([*lows, offsets.size]).tolist()))
    graph = Graph("run-ids", cut, lows, sizes)

    def block(k: int) -> Ref[Array]:
        return call(runs.run_ids, graph.block(cut, k), sizes[k], starts[k], lows[k])

    return graph.array("", (sizes,), cut, INT64, block)
