"""A source's rows as the loops want them: of one dtype, each packed, each with an id.

Rows that already are so make a single block, with no copy. NumPy converts any others a block at a
time, which spares a loop for each dtype and layout, and keeps the copy in the cache.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dindex._core import dtypes
from dindex._core.address import Address, Axis
from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.indexing import Lookup
from dindex._core.programs import RowsArg, RowsMeta, SegmentsArg, SegmentsMeta, program_for
from dindex._core.segments import RowSource, SegmentIndex
from dindex._kernels.cpu import policy, transposes
from dindex._kernels.cpu.indexing import plan_gather
from dindex._kernels.cpu.jit import Memory
from dindex._kernels.cpu.memory import kind_of
from dindex._kernels.cpu.pointers import context, index_at, pointer, source_at
from dindex._kernels.cpu.policy import WIDE, block_rows
from dindex._kernels.cpu.segments import (
    Ids,
    as_ids,
    check,
    check_ids,
    groups_of,
    ids_between,
    write_row_ids,
)


class BagEntries(NamedTuple):
    """A bag's indices and weights, for a loop that reads wide rows where they are."""

    indices: Ids = Ids(None, 0, 0, 0, 0, False)
    weights: Memory = None
    heads: int = 1
    #: Room for one weighted row.
    product: Memory = None


class Block(NamedTuple):
    ids: Ids
    values: Memory
    #: The bytes from one row to the next, and the numbers in a row.
    stride: int
    width: int
    #: The position of its first row.
    first: int
    entries: BagEntries = BagEntries()


@dataclass(frozen=True, slots=True)
class BlockReader:
    """The part of a program that turns its arguments into blocks, for any number of passes."""

    dtype: DType
    rows: RowsMeta
    segments: SegmentsMeta
    small: bool
    #: Whether the rows make a single block where they are. That takes no NumPy views.
    in_place: bool
    #: The kinds of the blocks' ids and of the indices, and what sweeps over them are compiled for.
    id_kind: int
    index_kind: int
    specialization: tuple[int, int]

    def __call__(self, rows: RowsArg, segments: SegmentsArg) -> Iterable[Block]:
        source, meta, count, size = self.rows, self.segments, segments.rows, segments.size
        if not self.in_place:
            arrays = index_at(meta, segments), source_at(source, rows, count)
            return _ConvertedBlocks(*arrays, self.dtype, self.small)
        if meta.ids is None:
            ids = Ids(np.empty(count, INT64), 8, count, size, 0, True)
            write_row_ids(segments, ids.memory)
        else:
            ids = Ids(segments.ids, self.id_kind, count, size, size * meta.signed, meta.drop)
            if meta.sorted and not meta.checked:
                check_ids(ids, meta.ids, True)
        block = ids, rows.values, source.row_stride, source.width, rows.first
        if not self.index_kind:
            return (Block(*block),)
        named = Ids(rows.indices, self.index_kind, count, rows.length, 0, source.drop)
        product = np.empty(source.width, self.dtype) if rows.weights else None
        return (Block(*block, BagEntries(named, rows.weights, source.heads, product)),)


@dataclass(frozen=True, slots=True)
class _ConvertedBlocks:
    index: SegmentIndex
    source: RowSource
    dtype: DType
    small: bool

    def __iter__(self) -> Iterator[Block]:
        return blocks(self.index, self.source, self.dtype, self.small)


def plan_block_reader(
    dtype: DType, rows: RowsMeta, segments: SegmentsMeta, small: bool = False
) -> BlockReader:
    """Plan to read rows as ``dtype``. With ``small``, each block fits the cache."""
    is_bag = rows.indices is not None or rows.weights is not None
    fits = segments.rows <= block_rows(rows.width if small else 1)
    whole = fits or not (small or segments.ids is None)
    in_place = whole and policy.reads_in_place(rows, dtype)
    in_place = in_place and (not is_bag or policy.use_indices_in_sweep(rows, segments, dtype))
    # Ids are made anew from offsets, and to leave out what a gather has dropped.
    rewritten = rows.indices is not None and rows.drop and not in_place
    id_kind = 8 if segments.ids is None or rewritten else kind_of(segments.ids)
    fixed = policy.specialization(id_kind, segments.rows, rows.width)
    return BlockReader(
        dtype, rows, segments, small, in_place, id_kind,
        0 if rows.indices is None else kind_of(rows.indices),
        (0, 0) if in_place and is_bag else fixed,
    )  # fmt: skip


def spans(rows: int, width: int, fewest: int = 1) -> Iterator[slice]:
    step = max(block_rows(width), fewest)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def is_packed(values: Array, dtype: DType) -> bool:
    """Return whether a loop can read the last axis of ``values`` as it is."""
    in_a_row = values.shape[-1] == 1 or concrete(values).strides[-1] == dtype.itemsize
    return values.dtype == dtype and in_a_row


def packed(values: Array, dtype: DType) -> Array:
    if not is_packed(values, dtype) and transposes.in_column_order(values):
        values = transposes.to_row_order(values)
    return values if is_packed(values, dtype) else values.astype(dtype, order="C")


def block_of(ids: Ids, values: Array, first: int = 0) -> Block:
    return Block(ids, values, concrete(values).strides[0], values.shape[1], first)


def blocks(
    index: SegmentIndex, source: RowSource, dtype: DType | None, small: bool = False
) -> Iterator[Block]:
    """Yield the rows as ``dtype``, or their ids alone for ``None``. ``small`` ones fit the cache.

    A block's ids may be out of range, but their order has been checked.
    """
    values, first, indices, weights, drop = source
    given = index.given_ids
    width = 1 if values is None or dtype is None else values.shape[1]
    as_it_is = values is None or dtype is None or is_packed(values, dtype)
    in_loop = as_it_is and indices is not None and width >= WIDE and dtype in (FLOAT32, FLOAT64)
    in_loop = in_loop and (weights is None or weights.dtype == dtype)
    if index.sorted or (drop and indices is not None and not in_loop):
        check(index)
    as_it_is = in_loop or (as_it_is and indices is None and weights is None)
    whole = as_it_is and given is not None and not small
    offsets = groups_of(index).offsets if given is None else given
    # Of rows that stay where they are, a block holds only the ids that are made from the offsets.
    held = 1 if as_it_is and not small else width
    is_transposed = values is not None and not small and transposes.in_column_order(values)
    fewest = transposes.TILE if is_transposed else 1
    for span in [slice(0, index.rows)] if whole else spans(index.rows, held, fewest):
        if given is None:
            ids = as_ids(ids_between(offsets, span.start, span.stop), index.size, True)
        else:
            ids = as_ids(given.reshape(-1)[span], index.size, index.drop, index.signed)
        rows = None if values is None else values[span]
        if values is not None and indices is not None:
            named = indices.reshape(-1)[span]
            if in_loop:
                entries = _entries(values, named, None if weights is None else weights[span], drop)
                yield block_of(ids, values, first + span.start)._replace(entries=entries)
                continue
            rows = gathered(values, named, drop)
            ids = _without(ids, (named < 0) | (named >= len(values))) if drop else ids
        if rows is None or dtype is None:
            yield Block(ids, ids.memory, 0, 1, first + span.start)
        else:
            rows = rows if weights is None else _weighted(rows, weights[span])
            yield block_of(ids, packed(rows, dtype), first + span.start)


def _entries(values: Array, indices: Array, weights: Array | None, drop: bool) -> BagEntries:
    named = as_ids(indices, len(values), drop)
    if weights is None:
        return BagEntries(named)
    heads = math.prod(weights.shape[1:])
    return BagEntries(named, weights, heads, np.empty(values.shape[1], values.dtype))


def gathered(values: Array, indices: Array, drop: bool) -> Array:
    """Gather rows of 2-d ``values``. With ``drop``, an index out of range gives zeros."""
    (rows, width), (row_step, step) = values.shape, concrete(values).strides
    out = np.empty((indices.size, width), values.dtype)
    address = Address(
        (Axis(indices.size, 0, indices.itemsize, width * values.itemsize),),
        (Axis(rows, row_step, 0, 0, 1),), Axis(width, step, 0, values.itemsize), rows,
        Lookup("fill" if drop else "raise", signed=False), values.dtype, indices.dtype, 1,
    )  # fmt: skip
    gather = program_for(None, plan_gather, address.in_size_classes())
    gather(context(), pointer(values), pointer(indices), pointer(out), indices.size, rows)
    return out


def _without(ids: Ids, dropped: Array) -> Ids:
    # A uint64 that this makes negative was out of range, and must not count from the end.
    kept = np.where(concrete(dropped), ids.size, ids.memory.astype(INT64))
    return Ids(kept, 8, ids.rows, ids.size, ids.wrap if ids.kind > 0 else 0, True)


def _weighted(rows: Array, weights: Array) -> Array:
    """Multiply rows by weights. Real ones scale complex parts apart, so no infinity meets a 0."""
    in_parts = rows.dtype.kind == "c" and weights.dtype.kind != "c"
    dtype = np.result_type(weights.dtype, 1j) if in_parts else weights.dtype
    products, weights = rows.astype(dtype, order="C"), weights.reshape(len(rows), -1, 1)
    if products.size:
        parts = products.view(dtypes.real(dtype)) if in_parts else products
        heads = concrete(parts.reshape(*weights.shape[:2], -1))
        heads *= weights
    return products
