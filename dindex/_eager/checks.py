"""Finding bad ids and naming them. ``first`` is a block's position in the whole array."""

from dataclasses import replace
from itertools import pairwise
from typing import NoReturn

import numpy as np

from dindex._core.arrays import Array, concrete, contiguous, device_of, namespace, native
from dindex._core.dtypes import INT64, UINT64
from dindex._core.errors import UNBOUNDED, IndexRangeError, Rejected, UnsortedIdsError
from dindex._core.indexing import Layout, Lookup, RowFormula
from dindex._core.operands import describe_segments
from dindex._core.programs import program_for
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.rows import to_rows
from dindex._kernels import backend_of

_CHANGED = "the indices changed while they were being read"


def flat(ids: Array) -> Array:
    """Return ``ids`` flattened, as the back ends take them."""
    if ids.ndim == 1 and concrete(ids).flags.c_contiguous and ids.dtype.isnative:
        return ids
    return native(contiguous(ids.ravel()))


def as_int64(ids: Array) -> Array:
    """Return flat int64 ids. A uint64 that is too large for int64 stays out of range."""
    ids = flat(ids)
    if ids.dtype == UINT64:
        return namespace(ids).minimum(ids, np.uint64(UNBOUNDED)).view(INT64)
    return ids.astype(INT64, copy=False)


def any_true(mask: Array) -> bool:
    """Return whether any element is true.

    CuPy takes seconds to compile a kernel for ``any``, but has one ready for ``max``.
    """
    return bool(mask.size and mask.max())


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if any_true(mask) else None


def validate(index: SegmentIndex, first: int = 0) -> None:
    if index.needs_check and index.ids.size:
        try:
            _check(index)
        except Rejected:
            # There may be no fault: the back ends take UNBOUNDED for a bound like any other.
            _raise_first_fault(index, first)


def _check(index: SegmentIndex) -> None:
    ids, backend = flat(index.ids), backend_of(index.ids)
    own = index if ids is index.ids else replace(index, given_ids=ids)
    meta, segments = describe_segments(own, backend.pointer)
    program_for(device_of(ids), backend.plan_id_check, meta)(backend.context(), segments)


def checked(index: SegmentIndex, first: int = 0) -> SegmentIndex:
    validate(index, first)
    return index if index.checked else replace(index, checked=True)


def checked_ids(index: SegmentIndex, first: int) -> Array:
    return checked(index, first).ids


def validate_piece(index: SegmentIndex, source: RowSource) -> None:
    if source.indices is not None and source.values is not None:
        bag_rows(source.indices, len(source.values), source.drop, source.first)
    validate(index, source.first)


def raise_bad_id(*pieces: tuple[SegmentIndex, RowSource]) -> NoReturn:
    """Name what a back end has rejected in a reduction."""
    for piece in pieces:
        validate_piece(*piece)
    raise RuntimeError(_CHANGED)


def raise_bad_index(indices: Array, layout: Layout, lookup: Lookup, first: int = 0) -> NoReturn:
    """Name what a back end has rejected in a gather or a scatter."""
    located(indices, layout, lookup, first)
    raise RuntimeError(_CHANGED)


def _raise_first_fault(index: SegmentIndex, first: int) -> None:
    if index.signed:
        resolve(index.ids, index.size, Lookup(), first)
    given, ids = native(index.ids), as_int64(index.ids)
    bad = ids < 0 if index.size == UNBOUNDED else (ids < 0) | (ids >= index.size)
    outside = None if index.drop else first_true(bad)
    before = first_true(given[1:] < given[:-1]) if index.sorted else None
    if before is not None and (outside is None or before + 1 < outside):
        at = before + 1
        raise UnsortedIdsError(int(given[at]), first + at, int(given[before])) from None
    if outside is not None:
        value, at = int(given[outside]), first + outside
        raise IndexRangeError(value, at, 0, index.size, "segment id") from None


def ends(blocks: list[tuple[Array, int]]) -> list[tuple[int, int, int]]:
    """Return the first and last ids of sorted blocks, which ``check_borders`` compares."""
    return [(first, int(ids[0]), int(ids[-1])) for ids, first in blocks if ids.size]


def check_borders(size: int, drop: bool, *blocks: list[tuple[int, int, int]]) -> None:
    for (_, _, previous), (position, value, _) in pairwise(sorted(e for b in blocks for e in b)):
        # An id out of range is its own block's to report.
        if value < previous and (drop or (value >= 0 and (previous < size or size == UNBOUNDED))):
            raise UnsortedIdsError(value, position, previous)


def resolve(ids: Array, size: int, lookup: Lookup, first: int = 0, step: int = 1) -> Array:
    """Convert ids to flat int64 rows from 0 to ``size``, where ``size`` stands for no row."""
    xp, rows = namespace(ids), as_int64(ids)
    if size and lookup.mode == "clip":
        return rows.clip(0, size - 1)
    if size and lookup.mode == "wrap":
        return as_int64(ids % np.uint64(size)) if ids.dtype.kind == "u" else rows % size
    if lookup.signed:
        rows = xp.where(rows < 0, rows + size, rows)
    if lookup.mode == "fill":
        return xp.minimum(rows.view(UINT64), np.uint64(size)).view(INT64)
    at = first_true(rows.view(UINT64) >= np.uint64(size))
    if at is not None:
        low = -size if lookup.signed else 0
        raise IndexRangeError(int(ids.ravel()[at]), first + at * step, low, size) from None
    return rows


def locate(points: Array, formula: RowFormula, lookup: Lookup, first: int) -> Array:
    """Return the row that each point names, or ``formula.size`` if it names none."""
    xp, step = namespace(points), len(formula.indexed)
    points = points.reshape(len(points), step)
    rows, missing, errors = xp.zeros(len(points), INT64), xp.zeros(len(points), bool), []
    for k, (length, stride) in enumerate(formula.indexed):
        try:
            along = resolve(points[:, k], length, lookup, first * step + k, step)
        except IndexRangeError as error:
            errors.append(error)
        else:
            rows += along * stride
            missing |= along == length
    if errors:
        raise min(errors, key=lambda error: error.position) from None
    for period, length, stride in formula.batch if len(points) else ():
        rows += xp.arange(first, first + len(points)) // period % length * stride
    return xp.where(missing, formula.size, rows)


def located(indices: Array, layout: Layout, lookup: Lookup, first: int = 0) -> Array:
    """Apply ``locate`` to indices of any shape."""
    if layout.is_plain:
        return resolve(indices, layout.formula.size, lookup, first)
    points = to_rows(indices, range(indices.ndim - layout.points))
    return locate(points, layout.formula, lookup, first)


def bag_rows(indices: Array, size: int, drop: bool, first: int) -> Array:
    """Apply ``resolve`` to the indices of bags, where a negative one is out of range."""
    if drop:
        return resolve(indices, size, Lookup("fill", signed=False), first)
    check_indices(indices, size, first)
    return as_int64(indices)


def check_indices(indices: Array, size: int, first: int = 0) -> None:
    """Raise ``IndexRangeError`` for the first of a bag's indices that is not 0 to ``size - 1``."""
    try:
        if indices.size:
            _check(SegmentIndex(indices, size))
    except Rejected:  # That takes one pass, and this three.
        resolve(indices, size, Lookup(signed=False), first)
