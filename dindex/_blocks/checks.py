"""Finding bad ids and naming them. ``first`` is a block's position in the whole array."""

from dataclasses import replace
from itertools import pairwise
from typing import NoReturn

import numpy as np

from dindex._backends import backend_of
from dindex._spec.arrays import Array, contiguous, namespace, native
from dindex._spec.dtypes import INT64, UINT64
from dindex._spec.errors import UNBOUNDED, IndexRangeError, UnsortedIdsError
from dindex._spec.indexing import Address, Lookup
from dindex._spec.terms import Labels


def usable(ids: Array) -> Array:
    """``ids`` as the back ends take them. A uint64 too large for int64 stays out of range."""
    if ids.ndim != 1 or not ids.flags.c_contiguous:
        ids = contiguous(ids.ravel())
    ids = native(ids)
    if ids.dtype == UINT64:
        return namespace(ids).minimum(ids, np.uint64(UNBOUNDED)).view(INT64)
    return ids


def as_int64(ids: Array) -> Array:
    return usable(ids).astype(INT64, copy=False)


def prepared(labels: Labels, first: int) -> Labels:
    ids = usable(labels.ids)
    if ids is labels.ids:
        return labels
    if labels.sorted and labels.ids.dtype.kind == "u" and int(ids[-1]) == UNBOUNDED:
        _raise_for_first_fault(labels, first)  # No back end can see the order of the largest ids.
    return replace(labels, ids=ids)


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def checked(labels: Labels, first: int = 0) -> Array:
    """The ids, once they are known to keep the rules."""
    ids = labels.ids
    if ids.size and not labels.checked and not backend_of(ids).check(prepared(labels, first)):
        _raise_for_first_fault(labels, first)
    labels.checked = True
    return ids


def validate(labels: Labels, first: int = 0) -> None:
    checked(labels, first)


def bag_rows(index: Array, size: int, drop: bool, first: int) -> Array:
    """``resolve`` for the indices of bags, where a negative one is out of range."""
    return resolve(index, size, Lookup("fill" if drop else "raise", signed=False), first)


def explain(labels: Labels, first: int) -> NoReturn:
    """Raise for the first bad id, after a back end has said that there is one."""
    _raise_for_first_fault(labels, first)
    raise RuntimeError("the ids changed while they were being read")


def _raise_for_first_fault(labels: Labels, first: int) -> None:
    """There may be none: the back ends take ``UNBOUNDED`` for a bound like any other."""
    given, ids = native(labels.ids), as_int64(labels.ids)
    bad = ids < 0 if labels.size == UNBOUNDED else (ids < 0) | (ids >= labels.size)
    outside = None if labels.drop else first_true(bad)
    before = first_true(given[1:] < given[:-1]) if labels.sorted else None
    if before is not None and (outside is None or before + 1 < outside):
        raise UnsortedIdsError(int(given[before + 1]), first + before + 1, int(given[before]))
    if outside is not None:
        raise IndexRangeError(int(given[outside]), first + outside, 0, labels.size, "segment id")


def ends(blocks: list[tuple[Array, int]]) -> list[tuple[int, int, int]]:
    """What ``check_borders`` needs to know of some blocks of sorted ids."""
    return [(first, int(ids[0]), int(ids[-1])) for ids, first in blocks if ids.size]


def check_borders(size: int, drop: bool, *blocks: list[tuple[int, int, int]]) -> None:
    for (_, _, previous), (position, value, _) in pairwise(sorted(e for b in blocks for e in b)):
        # An id out of range is its own block's to report.
        if value < previous and (drop or (value >= 0 and (previous < size or size == UNBOUNDED))):
            raise UnsortedIdsError(value, position, previous)


def resolve(ids: Array, size: int, lookup: Lookup, first: int = 0, step: int = 1) -> Array:
    """Flat int64 rows from 0 to ``size``, where ``size`` stands for no row."""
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
        raise IndexRangeError(int(ids.ravel()[at]), first + at * step, low, size)
    return rows


def locate(points: Array, address: Address, lookup: Lookup, first: int) -> Array:
    """The row that each point names, or ``address.size`` if it names none."""
    xp, step = namespace(points), len(address.indexed)
    points = points.reshape(len(points), step)
    rows, missing, errors = xp.zeros(len(points), INT64), xp.zeros(len(points), bool), []
    for k, (length, stride) in enumerate(address.indexed):
        try:
            along = resolve(points[:, k], length, lookup, first * step + k, step)
        except IndexRangeError as error:
            errors.append(error)
        else:
            rows += along * stride
            missing |= along == length
    if errors:
        raise min(errors, key=lambda error: error.position)
    for period, length, stride in address.batch if len(points) else ():
        rows += xp.arange(first, first + len(points)) // period % length * stride
    return xp.where(missing, address.size, rows)
