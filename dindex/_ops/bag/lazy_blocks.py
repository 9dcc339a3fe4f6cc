"""Cut a sparse pattern into CSR blocks that stay on the workers, once for many rounds.

A block has the entries of a range of bags, in order. It names its rows by their places among its
distinct ones, so a round has nothing left to check, sort or count. A bag with more entries than a
block may hold has several blocks to itself.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from dindex import _dask
from dindex._core.arrays import Array, join, meta_of, namespace, to_host
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.indexing import BlockInfo, Lookup
from dindex._core.segments import SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import edges_of, unknown
from dindex._dask.plans.bags import BlockSizes, block_sizes, plan_blocks
from dindex._dask.plans.base import ANCHOR, DEALT_STEP
from dindex._dask.snapshot import budget_for
from dindex._dask.sorted_runs import pieces_between, rows_of
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows
from dindex._eager.distinct import factorize, positions
from dindex._ops.bag.entries import Entries, is_worth_csr
from dindex._ops.order.lazy import argsort

#: What ``dask.persist`` and ``dask.compute`` are given.
Options: TypeAlias = Mapping[str, Any]
_Ints: TypeAlias = NDArray[np.int64]


class Picks(NamedTuple):
    """The rows of some array that the entries read. Each Dask array has a chunk for each block."""

    #: Ascending within a block.
    distinct: da.Array
    #: Each entry's place among those.
    places: da.Array
    #: The least and the greatest row of each block.
    bounds: tuple[tuple[int, int], ...]


class CsrBlocks(NamedTuple):
    """A pattern in blocks."""

    #: The bags of each block, and the most entries that one of them has there.
    bags: tuple[range, ...]
    longest: tuple[int, ...]
    #: Each block's own offsets, from 0.
    offsets: da.Array
    rows: Picks
    #: ``None`` if the entries stand in the order that they were given in, and none is dropped.
    weights: Picks | None
    #: How many entries were given, dropped ones included.
    given: int
    #: The number of entries in each bag, unless this is a transpose.
    lengths: da.Array | None


class _Block(NamedTuple):
    bags: range
    entries: range


def route(entries: Entries, num_rows: int, options: Options) -> dict[bool, CsrBlocks | None]:
    """Check lazy entries, and persist their blocks (``False``) and those of their transpose."""
    indices, index, drop = entries
    flat = _dask.to_rows(indices, range(indices.ndim))
    rows = _dask.rowwise(bag_rows, INT64, flat, num_rows, drop, BlockInfo.FIRST)
    ids, size = _dask.checked(_dask.by_ids(index, rows)).ids, index.size
    keys = (
        _dask.rowwise(_sort_keys, INT64, ids, size, rows, num_rows),
        _dask.rowwise(_sort_keys, INT64, rows, num_rows, ids, size),
    )
    ids, rows = (_with_sizes(x, options) for x in dask.persist(*keys, **options))
    in_order = index.sorted and not (drop or index.drop)
    found: dict[bool, CsrBlocks | None] = {False: None, True: None}
    for transposed, own, others, count in (False, ids, rows, size), (True, rows, ids, num_rows):
        if not is_worth_csr(own.size, count):
            continue
        order = None
        if transposed or not in_order:
            order = argsort(own, SegmentIndex(own, count + 1, checked=True), False)
            own, others = (_dask.take(x, order, 0, Lookup()) for x in (own, others))
        found[transposed] = _blocks_of(own, others, order, count, own.size, transposed, options)
    return found


def route_sorted(
    ids: Array, rows: Array, order: Array | None, size: int, given: int, transposed: bool
) -> CsrBlocks | None:
    """Return the blocks of concrete entries that ascend by ``ids``. They stay in this process."""
    return _blocks_of(ids, rows, order, size, given, transposed, {"scheduler": dask.get})


def sizes_for(like: Array) -> BlockSizes:
    """Return how large the blocks of a pattern on the device of ``like`` should be now."""
    return block_sizes(budget_for(like))


def _blocks_of(
    ids: Array,
    rows: Array,
    order: Array | None,
    size: int,
    given: int,
    transposed: bool,
    options: Options,
) -> CsrBlocks | None:
    """Persist the blocks of entries that ascend by ``ids``, which are ``size`` if dropped.

    ``order`` has the positions that they were given in. With no entries there are no blocks.
    """
    budget = budget_for(ids)
    sizes, arrays = block_sizes(budget), [x for x in (ids, rows, order) if x is not None]
    ordered = dask.persist(*aligned(*arrays, most_rows=sizes.most), **options)
    if not (blocks := list(_cut(ordered[0], size, sizes, options))):
        return None
    graph = Graph(ANCHOR, ordered, repr(blocks), plan=plan_blocks(len(blocks), budget))
    edges = edges_of(ordered[0].chunks[0]).tolist()

    def sorted_block(block: _Block) -> Ref[tuple[Array, ...]]:
        pieces = list(pieces_between(edges, block.entries.start, block.entries.stop))
        own = many(call(join, many(rows_of(graph, x, p, ()) for p in pieces)) for x in ordered)
        return graph.add(DEALT_STEP, call(_csr_block, own, block.bags, integers))

    def field(k: int, name: str, lengths: Sequence[float], dtype: DType) -> da.Array:
        like = None if name == "facts" else ordered[0]
        return graph.array(
            name, (tuple(lengths),), like, dtype, lambda j: call(operator.getitem, made[j], k)
        )

    integers = INT32 if sizes.most < 2**31 else INT64
    made, counts = [*map(sorted_block, blocks)], [len(block.entries) for block in blocks]
    fields = [
        field(0, "facts", [1 + 3 * (len(ordered) - 1)] * len(blocks), INT64),
        field(1, "offsets", [len(block.bags) + 1 for block in blocks], INT64),
    ]
    for name in ["rows", "weights"][: len(ordered) - 1]:
        fields.append(field(len(fields), name, [math.nan] * len(blocks), INT64))
        fields.append(field(len(fields), f"{name}-places", counts, integers))
    index = SegmentIndex(ordered[0], size, True, True, True)
    lengths = None if transposed else _dask.ranges(index)[1]
    lengths, facts, offsets, *picked = dask.persist(lengths, *fields, **options)
    longest, *seen = facts.compute(**options).reshape(len(blocks), -1).T.tolist()

    def picks(k: int) -> Picks:
        (distinct, places), (found, low, high) = picked[2 * k : 2 * k + 2], seen[3 * k : 3 * k + 3]
        return Picks(_with_chunks(distinct, found), places, tuple(zip(low, high, strict=True)))

    bags, weights = tuple(block.bags for block in blocks), None if order is None else picks(1)
    return CsrBlocks(bags, tuple(longest), offsets, picks(0), weights, given, lengths)


def _cut(ids: da.Array, size: int, sizes: BlockSizes, options: Options) -> Iterator[_Block]:
    """Yield blocks of about equally many entries, which end between bags if they can."""
    kept = int(_sum_over_chunks(_count_below, ids, np.array([size]), options)[0])
    if not kept:
        return
    step = sizes.entries(kept)
    marks = np.unique(_sum_over_chunks(_values_at, ids, np.arange(0, kept, step), options))
    edges = np.unique([*range(0, size, sizes.most), *marks, *marks + 1, size])
    starts = _sum_over_chunks(_count_below, ids, edges, options)
    start_of = dict(zip(edges.tolist(), starts.tolist(), strict=True))
    long = {bag for bag in marks.tolist() if start_of[bag + 1] - start_of[bag] > step}
    cuts = {*range(0, size, sizes.most), *marks[1:].tolist(), *long, *(b + 1 for b in long), size}
    for low, high in pairwise(sorted(cuts)):
        start, stop = start_of[low], start_of[high]
        inner = range(start + step, stop, step) if low in long else ()
        for ends in pairwise([start, *inner, stop]):
            yield _Block(range(low, high), range(*ends))


def _sum_over_chunks(
    function: Callable[[Array, int, _Ints], _Ints], x: da.Array, at: _Ints, options: Options
) -> _Ints:
    """Compute the sum of ``function(chunk, position of its first value, at)``."""
    graph, firsts = Graph(function.__name__.strip("_"), x, at), edges_of(x.chunks[0]).tolist()
    calls = (call(function, graph.block(x, k), firsts[k], at) for k in range(x.npartitions))
    parts = many(graph.add("chunk", own) for own in calls)
    total = graph.array("", (at.shape,), None, INT64, lambda _: call(_total, parts))
    return total.compute(**options)


def _with_sizes(x: da.Array, options: Options) -> da.Array:
    if not unknown(x):
        return x
    graph = Graph("chunk-sizes", x)
    ones = ((1,) * x.npartitions,)
    sizes = graph.array("", ones, None, INT64, lambda k: call(_length, graph.block(x, k)))
    return _with_chunks(x, sizes.compute(**options).tolist())


def _with_chunks(x: da.Array, sizes: Sequence[int]) -> da.Array:
    return da.Array(x.dask, x.name, (tuple(sizes),), meta=meta_of(x))


# The bodies of tasks


def _sort_keys(ids: Array, size: int, partners: Array, partner_size: int) -> Array:
    """Return ``ids``, with ``size`` for each entry that is dropped, so that those sort last."""
    kept = kept_ids(ids, size, partners, partner_size)
    return namespace(kept).where(kept < 0, size, kept)


def _length(x: Array) -> Array:
    return np.array([len(x)], INT64)


def _total(parts: Sequence[_Ints]) -> Array:
    return np.sum(parts, axis=0)


def _count_below(ids: Array, first: int, bounds: _Ints) -> _Ints:
    return np.array(positions(ids, bounds.tolist()), INT64)


def _values_at(ids: Array, first: int, at: _Ints) -> _Ints:
    """Return the ids at those positions that are in this chunk, and 0 at the others."""
    found, is_own = np.zeros_like(at), (at >= first) & (at < first + len(ids))
    found[is_own] = to_host(ids[namespace(ids).asarray(at[is_own] - first)])
    return found


def _csr_block(columns: Sequence[Array], bags: range, integers: DType) -> tuple[Array, ...]:
    """Return some facts, the offsets, and the distinct values and places of each other column."""
    ids, xp = columns[0], namespace(columns[0])
    borders = xp.arange(bags.start, bags.stop + 1)
    offsets = xp.searchsorted(ids, borders) if ids.size else xp.zeros_like(borders)
    facts, arrays = [int((offsets[1:] - offsets[:-1]).max())], [offsets]
    for column in columns[1:]:
        places, distinct = factorize(column)
        facts += [len(distinct), *((int(distinct[0]), int(distinct[-1])) if ids.size else (0, 0))]
        arrays += distinct.astype(INT64, copy=False), places.astype(integers)
    return np.array(facts, INT64), *arrays
