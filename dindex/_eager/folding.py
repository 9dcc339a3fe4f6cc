"""The map half of every reduction: rows fold into a partial result."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from dindex._core import dates, dtypes
from dindex._core.arrays import Array, contiguous, join, namespace, native, to_device_of
from dindex._core.dtypes import BOOL, INT64, DType
from dindex._core.errors import Rejected
from dindex._core.indexing import Layout, own_row
from dindex._core.reducers import COUNT, HIGH, PICKED, RANGES, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Reducing, Union
from dindex._eager import weighted
from dindex._eager.checks import as_int64, flat, raise_bad_id, validate, validate_piece
from dindex._eager.distinct import Grouping, KeyedRows, between, group, narrow, places
from dindex._eager.index import placed
from dindex._eager.reading import gather, take_rows
from dindex._eager.rows import matrix, rounded
from dindex._kernels import Backend, Piece, backend_of

#: An array with no rows that keeps the shape of a row, then each state with one row per segment.
Partial: TypeAlias = tuple[Array, ...]
States: TypeAlias = dict[str, Array]


def states(reduction: Reduction, partial: Partial) -> States:
    return dict(zip(reduction.names, partial[1:], strict=True))


def states_of_member(union: Union, member: Reduction, partial: Partial) -> Partial:
    """Extract one member's partial result from that of a union.

    A sum may be held with more precision than the member asks for.
    """
    cast, held = backend_of(partial[0]).cast, zip(union.slots(member), member.states, strict=True)
    return partial[0], *[cast(partial[1 + k], state.dtype(member.reads)) for k, state in held]


def fold(reducing: Reducing, pieces: Sequence[Piece]) -> Partial:
    """Reduce pieces of rows that have the same segments to one partial result."""
    if isinstance(reducing, Reduction):
        return _fold(reducing, pieces)
    tables: dict[int, Array] = {}
    for reduction in reducing.folds:
        like, *made = _fold(reduction, pieces)
        tables |= reducing.kept(reduction, made)
    return like, *(tables[slot] for slot in range(len(tables)))


def _fold(reduction: Reduction, pieces: Sequence[Piece]) -> Partial:
    index, source = pieces[0]
    data = index.ids if source.values is None else source.values
    like, backend = namespace(data).empty((0, *data.shape[1:]), BOOL), backend_of(data)
    ready = [(placed(index, data), readable(reduction, source)) for index, source in pieces]
    for piece in ready:
        if not (piece[0].rows and piece[0].size and math.prod(like.shape[1:])):
            validate_piece(*piece)
    try:
        if reduction.fold is not None:
            return like, *backend.fold(reduction, ready)
        return like, *_composer(reduction)(backend, reduction, ready)
    except Rejected:
        raise_bad_id(*ready)


def readable(reduction: Reduction, source: RowSource) -> RowSource:
    """Convert ``source`` to a dtype and a layout that the back ends take."""
    values, first, indices, weights, drop = source
    if values is None:
        return source
    values = matrix(values)
    if reduction.dates is not None:
        # A chunk's unit may be another than its array declares.
        values = values if values.dtype == reduction.dates else values.astype(reduction.dates)
        values = dates.ticks(values, reduction.nat_last)
    if indices is not None:
        indices = flat(to_device_of(indices, values))
    if reduction.weighted:
        assert weights is not None
        weights = flat(to_device_of(weights, values))
    elif weights is not None and indices is not None:
        weights = native(to_device_of(weights, values))
        dtype = _weight_dtype(values.dtype, weights.dtype, reduction.reads)
        weights = contiguous(rounded(matrix(weights) if weights.ndim > 2 else weights, dtype))
    else:
        weights = None  # They are for other members of a union.
    if (weights is None or reduction.weighted) and values.dtype != reduction.reads:
        in_kernel = reduction.reads.kind != "c" and np.can_cast(values.dtype, reduction.reads)
        values = values if in_kernel else rounded(values, reduction.reads)
    return RowSource(values, first, indices, weights, drop)


@cache
def _weight_dtype(values: DType, weights: DType, reads: DType) -> DType:
    """Return the dtype that a bag's weights are given to a back end in, and rows multiply in."""
    dtype = dtypes.promoted(values, weights)
    # Narrow integers would wrap.
    dtype = reads if dtype.kind in "iu" else dtype
    dtype = dtypes.widened(dtype) if dtypes.is_half(dtype) else dtype
    return dtype if weights.kind == "c" else dtypes.real(dtype)


def group_segments(pieces: Sequence[tuple[SegmentIndex, int]]) -> Grouping:
    """Find the segments that some pieces of ids name.

    Dropped ids stay out of range, and in order.
    """
    for index, first in pieces:
        validate(index, first)
    size = pieces[0][0].size
    keys = [narrow(as_int64(index.ids).clip(-1, size), size) for index, _ in pieces]
    distinct, inverse, edges = group(keys)
    kept = between(distinct, 0, size)
    return distinct[kept], inverse - kept.start if kept.start else inverse, edges


def fold_sparse(
    reduction: Reducing, grouping: Grouping, sorted: bool, drop: bool, sources: Sequence[RowSource]
) -> KeyedRows:
    """Return the segments of ``grouping``, and a partial result with rows for those alone."""
    segments = grouping[0]
    pieces = [
        (SegmentIndex(places(grouping, k), segments.size, sorted, drop, checked=True), source)
        for k, source in enumerate(sources)
    ]
    return segments, *fold(reduction, pieces)


def _composer(reduction: Reduction) -> Callable[..., tuple[Array, ...]]:
    """Return the function that builds the states of a reducer with no ``Fold`` from others."""
    if reduction.weighted:
        return _weighted
    if reduction.states == (COUNT,):
        return _counts
    if PICKED in reduction.states:
        return _picks
    if HIGH in reduction.states:
        return _halves
    raise NotImplementedError(
        f"the reducer {reduction.name!r} has states, but no Fold to make them"
    )


def _counts(backend: Backend, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    """Count each segment's rows.

    Any fold gives a count, and that of positions reads values only to skip them.
    """
    skipna = reduction.skipna
    bare = [(index, RowSource(source.values if skipna else None)) for index, source in pieces]
    ranges = RANGES._replace(reads=reduction.reads, skipna=True) if skipna else RANGES
    return backend.fold(ranges, bare)[:1]


def _weighted(backend: Backend, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    count = _counts(backend, reduction, pieces) if reduction.counts else ()
    return *count, *weighted.fold(backend, reduction, pieces)


def _picks(backend: Backend, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    """Compute the states of ``first`` and ``last``: positions, then the values there."""
    name, skipna = f"{reduction.name}_position", reduction.skipna
    by_position = Reduction(
        name, reduction.reads if skipna else INT64, skipna, 0, False, reduction.counted
    )
    # The pieces ascend, so positions among their joined rows are in the same order.
    starts = list(accumulate((len(source.rows) for _, source in pieces[:-1]), initial=0))
    bare = [
        (index, RowSource(source.values if skipna else None, start))
        for (index, source), start in zip(pieces, starts, strict=True)
    ]
    *count, position = backend.fold(by_position, bare)
    values = join([source.rows for _, source in pieces])
    if skipna:
        # Each column reads its own rows.
        layout = Layout(values.shape, (0, 1), (0,), (1,), position.shape, (0, 1))
        out = gather(values, position, layout, own_row(values.dtype))
    else:
        out = take_rows(values, position[:, 0], dtypes.zero(values.dtype))
    shifts = [source.first - start for (_, source), start in zip(pieces, starts, strict=True)]
    if any(shifts):
        _shift(position, starts, shifts, len(values))
    return *count, position, rounded(out, reduction.reads)


def _shift(position: Array, starts: list[int], shifts: list[int], rows: int) -> None:
    """Add each piece's shift to the positions in it. That of an empty segment is in none."""
    xp = namespace(position)
    piece = xp.searchsorted(xp.asarray([*starts, rows]), position.ravel(), "right")
    position[...] += xp.asarray([0, *shifts, 0])[piece].reshape(position.shape)


def _halves(backend: Backend, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    """Compute the states of an integer mean. The halves of a uint64 fit int64 too."""

    def sums(half: Callable[[Array], Array], counted: bool) -> tuple[Array, ...]:
        parts = [
            (index, RowSource(half(source.rows.astype(reduction.reads)).view(INT64)))
            for index, source in pieces
        ]
        return backend.fold(Reduction("sum", INT64, counted=counted), parts)

    return *sums(lambda x: x >> 32, True), *sums(lambda x: x & 0xFFFFFFFF, False)
