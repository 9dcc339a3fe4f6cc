"""Sorting across chunks: rows become records, which are cut at sampled splitters.

Records order by cell, then key, then position. No two are equal, so a splitter can fall anywhere:
within a segment, and within a run of equal values.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dindex._core.arrays import Array, Shape, join, namespace, to_device_of
from dindex._core.dtypes import Constant, DType
from dindex._core.indexing import Lookup
from dindex._core.segments import SegmentIndex
from dindex._eager.checks import any_true, resolve, validate
from dindex._eager.distinct import KeyedRows
from dindex._eager.grouping import as_numbers
from dindex._eager.ordering import is_nan, to_keys
from dindex._eager.reading import take_rows

#: The cells, keys and positions of some records, then their values if those travel too.
#: Dates travel as their ticks.
Records: TypeAlias = tuple[Array, ...]
#: A record's cell, key and position.
Splitter: TypeAlias = tuple[int, int, int]
#: A chunk's ids, the position of its first row, and its rows if they are wanted.
Chunk: TypeAlias = tuple[SegmentIndex, int, Array | None]


class Reading(NamedTuple):
    """How rows become records."""

    #: With it, each value is a record, whose cell is its segment and column. Without it, each row
    #: is one, whose cell is its segment and whose key is its position, and the row travels too.
    by_value: bool = True
    descending: bool = False
    #: The rest are for records by value.
    skipna: bool = False
    #: Whether the values travel too, as a key forgets the sign of a zero and the bits of a NaN.
    with_values: bool = False
    #: Whether dropped rows, of one value each, make a last segment in which all keys are equal.
    keeps_dropped: bool = False


def read(chunks: Sequence[Chunk], how: Reading, integers: DType) -> Records:
    """Convert chunks of rows to records. The dtype ``integers`` holds any cell and any position."""
    return joined([_read(*chunk, how, integers) for chunk in chunks])


def _read(
    index: SegmentIndex, first: int, rows: Array | None, how: Reading, integers: DType
) -> Records:
    validate(index, first)
    ids = index.ids if rows is None else to_device_of(index.ids, rows)
    # A dropped row's id becomes the number of segments.
    ids = resolve(ids, index.size, Lookup("fill", signed=False)) if index.drop else ids
    segments = ids.astype(integers)
    positions = namespace(ids).arange(first, first + len(ids), dtype=integers)
    records: Records = segments, ~positions if how.descending else positions, positions
    records += () if rows is None else (as_numbers(rows),)
    if index.drop and not how.keeps_dropped:
        records = only(records, segments < index.size)
    if rows is None or not how.by_value:
        return records
    records = _by_value(records, rows.dtype.newbyteorder("="), how)
    if index.drop and how.keeps_dropped:
        return records[0], records[1] * (segments < index.size), records[2]
    return records


def _by_value(by_row: Records, dtype: DType, how: Reading) -> Records:
    cells, _, positions, rows = by_row
    xp, width, flat = namespace(rows), math.prod(rows.shape[1:]), rows.ravel()
    if width != 1:
        cells = (cells[:, None] * width + xp.arange(width, dtype=cells.dtype)).ravel()
        positions = xp.repeat(positions, width)
    values = flat.view(dtype)
    records: Records = cells, to_keys(values, how.descending), positions
    records += (flat,) if how.with_values else ()
    return only(records, ~is_nan(values)) if how.skipna else records


def joined(parts: Sequence[Records]) -> Records:
    return tuple(map(join, zip(*parts, strict=True)))


def taken(records: Records, which: Array) -> Records:
    return tuple(take_rows(field, which) for field in records)


def only(records: Records, mask: Array) -> Records:
    which = namespace(mask).flatnonzero(mask)
    return records if len(which) == len(mask) else taken(records, which)


def ascending(records: Records, field: int = 0) -> Records:
    """Sort records by one field, which usually has few runs."""
    by = records[field]
    if not any_true(by[1:] < by[:-1]):
        return records
    return taken(records, namespace(by).argsort(by, kind="stable"))


def in_row_order(records: Records) -> Records:
    return ascending(records, 2)


def sample(records: Records, count: int, seed: int) -> Records:
    """Sample a record from each of ``count`` equal ranges, with how many records it stands for."""
    total = len(records[0])
    edges = np.arange(min(count, total) + 1) * total // max(min(count, total), 1)
    which = to_device_of(np.random.default_rng(seed).integers(edges[:-1], edges[1:]), records[0])
    return *taken(records[:3], which), to_device_of(np.diff(edges), records[0])


def splitters(samples: Sequence[Records], fractions: Sequence[float]) -> list[Splitter]:
    """Return the records that have about these fractions of all records before them."""
    *fields, weights = joined(samples)
    if not weights.size:
        return [(0, 0, 0)] * len(fractions)
    xp = namespace(weights)
    order = xp.arange(weights.size)
    for field in reversed(fields):
        order = order[xp.argsort(field[order], kind="stable")]
    ends = weights[order].cumsum()
    wanted = xp.asarray([int(fraction * int(ends[-1])) for fraction in fractions])
    chosen = order[xp.searchsorted(ends, wanted, "right")]
    return list(zip(*(field[chosen].tolist() for field in fields), strict=True))


def cut(records: Records, low: Splitter | None, high: Splitter | None) -> Records:
    """Return the records from ``low`` up to ``high``. ``None`` is no bound."""
    return only(records, _between(records, low, high))


def part_bytes(
    records: Records, spans: Sequence[tuple[Splitter | None, Splitter | None]]
) -> list[int]:
    each = sum(field[:1].nbytes for field in records)
    return [each * int(_between(records, *span).sum()) for span in spans]


def _between(records: Records, low: Splitter | None, high: Splitter | None) -> Array:
    cells = records[0]
    mask = namespace(cells).ones(len(cells), bool) if high is None else _before(records, high)
    return mask if low is None else mask & ~_before(records, low)


def _before(fields: Sequence[Array], bound: Sequence[int]) -> Array:
    field, value = fields[0], fields[0].dtype.type(bound[0])
    less = field < value
    if len(bound) > 1 and any_true(tied := field == value):
        less |= tied & _before(fields[1:], bound[1:])
    return less


def placed(parts: Sequence[KeyedRows], low: int, high: int, fills: Sequence[Constant]) -> Records:
    """Assemble positions ``low`` up to ``high`` of some results, from rows keyed by position."""
    if len(parts) == 1 and len(parts[0][0]) == high - low:
        return tuple(x.view(fill.dtype) for x, fill in zip(parts[0][1:], fills, strict=True))
    results = []
    for k, fill in enumerate(fills, 1):
        like = parts[0][k]
        result = namespace(like).empty((high - low, *like.shape[1:]), like.dtype)
        result[...] = to_device_of(as_numbers(fill.array()), like)
        for part in parts:
            result[part[0] - low] = part[k]
        results.append(result.view(fill.dtype))
    return tuple(results)


def pooled(parts: Sequence[KeyedRows]) -> KeyedRows:
    return ascending(joined(parts))


def piece(results: Records, which: int, low: int, start: int, stop: int) -> Array:
    """Return a range of one of the ``placed`` results, which begin at position ``low``."""
    result = results[which]
    if stop - start == len(result):
        return result
    return as_numbers(result)[start - low : stop - low].copy().view(result.dtype)


def shaped(places: Array, leading: Shape, row: Shape) -> Array:
    return places.reshape((*leading, *row))


def row_shape(block: Array) -> Shape:
    return block.shape[1:]
