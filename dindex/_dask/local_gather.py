"""Gather by concrete ids that move through the table in runs, such as sorted or shifted ones.

The result is cut so that each of its chunks reads one chunk of the table, or a few. Dask then
culls the others from a slice of the result, and no row is shuffled.
"""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from dindex._core.arrays import Array, Shape, concrete, join, to_host
from dindex._core.errors import IndexRangeError
from dindex._core.indexing import Lookup
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import edges_of, unknown, width_of
from dindex._dask.plans.gather import plan_local
from dindex._dask.sizes import require_few
from dindex._dask.snapshot import Snapshot
from dindex._eager.checks import resolve
from dindex._eager.distinct import narrow
from dindex._eager.reading import take_rows

#: A chunk of the result reads about this many chunks at most, and a chunk is read about as often.
FEW = 4
#: So many neighbouring ids are enough to show that most ids are in no order.
SAMPLE = 256

_Ints: TypeAlias = NDArray[np.int64]


class Window(NamedTuple):
    """What one chunk of the result reads."""

    chunks: tuple[int, ...]
    #: Each id's row among those chunks, end to end. It is out of range if the id names none.
    rows: Array


def gather_locally(
    table: da.Array, ids: Array, sizes: Shape, inner: int, lookup: Lookup, cluster: Snapshot
) -> da.Array | None:
    """Return the rows that flat ``ids`` name, or ``None`` if the ids do not suit this plan.

    No chunk is longer than those of ``sizes``, and each has a multiple of ``inner`` rows.
    """
    if isinstance(ids, da.Array) or not ids.size or unknown(table) or table.numblocks[0] == 1:
        return None
    try:
        windows = _windows(ids, table.chunks[0], sizes, inner, lookup)
    except IndexRangeError:
        # Cutting the result finely would let more slices pass over the bad id.
        return None
    if windows is None:
        return None
    reach, row_bytes = [window.chunks for window in windows], width_of(table) * table.itemsize
    plan = plan_local(cluster.rows(table), reach, ids.size, row_bytes, cluster.budget)
    if plan is None:
        return None
    chunks = tuple(len(window.rows) for window in windows), *table.chunks[1:]
    require_few(chunks, FEW * table.npartitions)
    graph = Graph("gather", table, windows, lookup, plan=plan)

    def block(k: int, *column: int) -> Ref[Array]:
        blocks = many(graph.block(table, j, *column) for j in windows[k].chunks)
        return call(take_rows, call(join, blocks), windows[k].rows, lookup.fill)

    return graph.array("", chunks, table, table.dtype, block)


def _windows(
    ids: Array, table: Shape, sizes: Shape, inner: int, lookup: Lookup
) -> list[Window] | None:
    edges, count = edges_of(table), ids.size
    _, sample = _locate(ids[count // 2 :][: min(SAMPLE, max(*table, 1))], edges, lookup)
    is_scattered = 2 * len(_run_starts(sample)) > len(sample)
    if is_scattered and len(np.unique(sample)) > min(FEW, len(table) // 2):
        return None
    rows, chunks = _locate(ids, edges, lookup)
    starts, longest = _run_starts(chunks), max(sizes)
    if 2 * len(starts) <= count and len(starts) <= FEW * len(table):
        # A run that ends within ``inner`` ids leaves those in a chunk of their own.
        starts = np.union1d(starts // inner, -(-starts // inner)) * inner
    else:
        step = max(*table, count // (FEW * len(table)), inner)
        starts = np.arange(0, count, step - step % inner)
    runs = pairwise(np.union1d(starts, [count]).tolist())
    cuts = [*(cut for start, stop in runs for cut in range(start, stop, longest)), count]
    return [_window(rows[a:b], chunks[a:b], edges) for a, b in pairwise(cuts)]


def _locate(ids: Array, edges: _Ints, lookup: Lookup) -> tuple[_Ints, _Ints]:
    """Return each id's row and chunk. An id that names no row has the chunk of one nearby."""
    rows = concrete(resolve(to_host(ids), int(edges[-1]), lookup))
    chunks = np.searchsorted(edges[1:-1], rows, "right")
    if not (found := rows < edges[-1]).all():
        chunks = chunks[
            np.maximum.accumulate(np.where(found, np.arange(len(rows)), found.argmax()))
        ]
    return rows, chunks


def _run_starts(chunks: _Ints) -> _Ints:
    return np.append(0, np.flatnonzero(chunks[1:] != chunks[:-1]) + 1)


def _window(rows: _Ints, chunks: _Ints, edges: _Ints) -> Window:
    low, size = int(chunks.min()), int(edges[-1])
    if low == chunks.max():
        return Window((low,), narrow(rows - edges[low], size))
    is_read = np.bincount(chunks - low) > 0
    lengths = np.diff(edges[low : low + len(is_read) + 1])
    skipped = edges[low] + np.cumsum(lengths * ~is_read)
    own = np.where(rows < size, rows - skipped[chunks - low], size)
    return Window(tuple((low + np.flatnonzero(is_read)).tolist()), narrow(own, size))
