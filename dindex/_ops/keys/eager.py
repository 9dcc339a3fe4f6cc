"""Keys of several parts, and vocabularies. Strings stay on the host, beside ids on any device."""

from collections.abc import Sequence

from dindex._core.arrays import Array, join, namespace, native, on_gpu, to_device_of, to_host
from dindex._core.dtypes import INT64
from dindex._eager import strings
from dindex._eager.checks import first_true
from dindex._eager.distinct import Grouping, KeyedRows, factorize
from dindex._eager.labels import MINUS_ONE
from dindex._eager.reading import take


def factorize_together(
    columns: Sequence[Array], missing: Sequence[int | None]
) -> tuple[Array, tuple[Array, ...]]:
    ids, first = factorize(columns[0], missing[0])
    parts = [first]
    for column, absent in zip(columns[1:], missing[1:], strict=True):
        own, distinct = factorize(column, absent)
        ids, codes = factorize(paired(ids, own, len(parts[0]), len(distinct)), -1)
        earlier, last = codes // max(len(distinct), 1), codes % max(len(distinct), 1)
        parts = [*(_rows(part, earlier) for part in parts), _rows(distinct, last)]
    return ids, tuple(parts)


def paired(major: Array, minor: Array, majors: int, minors: int) -> Array:
    """Combine two ids, of which there are so many, into one code. It is -1 if either is."""
    if majors * minors >= 2**63:
        raise OverflowError(f"{majors:,} by {minors:,} keys are too many to combine in int64")
    if len(major) != len(minor):
        raise ValueError(
            f"a chunk has {len(major)} rows in one input and {len(minor)} in another: "
            "if their lengths do agree, call compute_chunk_sizes() on them first"
        )
    major, minor = to_device_of(major, minor), to_device_of(minor, major)
    codes = major * minors
    codes += minor
    return namespace(codes).where((major < 0) | (minor < 0), -1, codes)


def parcel(grouping: Grouping, *columns: Sequence[Array]) -> KeyedRows:
    """Return the distinct keys and, from each column in pieces, a row that has each key."""
    distinct, inverse, _ = grouping
    return distinct, *_one_each(inverse, len(distinct), columns)


def union(parcels: Sequence[KeyedRows]) -> KeyedRows:
    keys, *columns = zip(*parcels, strict=True)
    inverse, distinct = factorize(join(keys))
    return distinct, *_one_each(inverse, len(distinct), columns)


def rank(distinct: Array, first: int, keys: Array) -> Array:
    """Return the positions of keys among the ascending ``distinct``, counted from ``first``."""
    return _search(distinct, keys) + first


def index_of(labels: Array, vocabulary: Array, missing: int | None) -> Array:
    table = entries([(vocabulary, 0)], missing)
    ids, distinct = factorize(labels, missing)
    return take(find(table, distinct), ids, 0, MINUS_ONE)


def entries(pieces: Sequence[tuple[Array, int]], missing: int | None) -> KeyedRows:
    """Return the ascending keys of pieces of a vocabulary, and their positions in the whole."""
    xp = namespace(pieces[0][0])
    numbered = [(native(x), xp.arange(at, at + len(x), dtype=INT64)) for x, at in pieces]
    return merge_entries(numbered, missing)


def merge_entries(parcels: Sequence[KeyedRows], missing: int | None = None) -> KeyedRows:
    keys, positions = map(join, zip(*parcels, strict=True))
    ids, distinct = factorize(keys, missing)
    (kept,) = _one_each(ids, len(distinct), [[positions]])
    others = take(kept, ids, 0, MINUS_ONE)
    if (at := first_true((others != positions) & (ids >= 0))) is not None:
        earlier, later = sorted([int(positions[at]), int(others[at])])
        raise ValueError(
            f"vocabulary must hold distinct values, but that at position {later} "
            f"is a duplicate of that at position {earlier}"
        )
    return distinct, kept


def find(table: KeyedRows, keys: Array) -> Array:
    """Return the position of each key by a vocabulary's ``entries``, or -1."""
    (known, positions), xp = table, namespace(keys)
    if not len(known) or not len(keys):
        return xp.full(len(keys), -1, INT64)
    at = _search(known, keys).clip(0, len(known) - 1)
    return xp.where(known[at] == keys, positions[at], -1)


def _search(distinct: Array, keys: Array) -> Array:
    if keys.dtype.hasobject and len(keys):
        return strings.find(keys, distinct)
    return namespace(keys).searchsorted(distinct, keys).astype(INT64, copy=False)


def _one_each(ids: Array, count: int, columns: Sequence[Sequence[Array]]) -> list[Array]:
    if not columns:
        return []
    xp = namespace(ids)
    # The extra place takes the ids that are -1.
    rows = xp.empty(count + 1, INT64)
    rows[ids] = xp.arange(len(ids))
    return [_rows(native(join(pieces)), rows[:count]) for pieces in columns]


def _rows(x: Array, rows: Array) -> Array:
    return x[rows if on_gpu(x) else to_host(rows)]
