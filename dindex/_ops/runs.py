"""Back-to-back runs of rows, given by their lengths."""

import math
from typing import NamedTuple

from dindex._blocks.checks import as_int64, first_true
from dindex._ops.inputs import ArrayLike, Engine, engine, integers
from dindex._spec.arrays import Array, is_lazy, namespace, require_known
from dindex._spec.dtypes import INT64
from dindex._spec.errors import UNBOUNDED
from dindex._spec.indexing import Here


class Runs(NamedTuple):
    """Checked int64 lengths, where each run ends, and the rows in all. Lazy if the lengths are."""

    lengths: Array
    ends: Array
    total: Array

    def covering(self, e: Engine, x: Array) -> Array:
        """The ends, once they are seen to add up to the rows of ``x``."""
        rows = row_count(e, x)
        if is_lazy(rows) or is_lazy(self.total):
            return e.rowwise(_require_total, INT64, self.ends, self.total, rows)
        return _require_total(self.ends, self.total, rows)


def row_count(e: Engine, x: Array) -> Array:
    """The length of ``x``; a lazy one if Dask does not know it."""
    if math.isnan(x.shape[0]):
        return e.greatest(e.rowwise(_counts, INT64, x, Here.FIRST, ndim=1))
    return x.shape[0]


def vector(x: ArrayLike, name: str) -> Array:
    x = integers(x, name)
    if x.ndim != 1:
        raise ValueError(f"{name} must have one axis, but has shape {x.shape}")
    return x


def checked_lengths(lengths: Array, most: int = UNBOUNDED) -> Array:
    with engine(lengths) as e:
        return e.rowwise(_check_lengths, INT64, lengths, most, Here.FIRST)


def from_lengths(lengths: Array, most: int = UNBOUNDED) -> Runs:
    with engine(lengths) as e:
        lengths = checked_lengths(lengths, most)
        ends = e.rowwise(_check_ends, INT64, e.scan(lengths, None, INT64))
        return Runs(lengths, ends, e.greatest(ends))


def from_offsets(offsets: Array) -> Runs:
    require_known(offsets.size)
    if not offsets.size:
        raise ValueError("offsets needs one entry more than there are segments, but is empty")
    with engine(offsets) as e:
        start = e.greatest(e.rowwise(_check_start, INT64, offsets[:1]))
        lengths = e.rowwise(_differences, INT64, offsets[:-1], offsets[1:], start, Here.FIRST)
        ends = e.rowwise(_sum, INT64, offsets[:-1], lengths)
        return Runs(lengths, ends, e.greatest(ends))


def _check_lengths(given: Array, most: int, first: int) -> Array:
    lengths = as_int64(given).copy()
    at = first_true((lengths < 0) | (lengths > most))
    if at is not None:
        allowed = "0 and up" if most == UNBOUNDED else f"0 to {most}"
        raise ValueError(
            f"length {int(given[at])} at position {first + at} is out of range: "
            f"allowed are {allowed}"
        )
    return lengths


def _check_ends(ends: Array) -> Array:
    if (ends < 0).any():
        raise ValueError("the lengths add up to more than int64 can hold")
    return ends


def _check_start(offsets: Array) -> Array:
    if offsets.any():
        raise ValueError(f"offsets must start at 0, not at {int(offsets[0])}")
    return as_int64(offsets)


def _differences(starts: Array, ends: Array, checked_start: object, first: int) -> Array:
    at = first_true(ends < starts)
    if at is not None:
        raise ValueError(
            f"offset {int(ends[at])} at position {first + at + 1} is smaller than "
            f"the one before it, {int(starts[at])}"
        )
    return as_int64(ends) - as_int64(starts)


def _sum(starts: Array, lengths: Array) -> Array:
    return as_int64(starts) + lengths


def _counts(x: Array, first: int) -> Array:
    return namespace(x).arange(first + 1, first + len(x) + 1)


def _require_total(ends: Array, total: int, rows: int) -> Array:
    if total != rows:
        raise ValueError(f"the lengths or offsets add up to {total} rows, but the data has {rows}")
    return ends
