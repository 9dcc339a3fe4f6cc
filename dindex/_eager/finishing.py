"""Turning partial results into answers."""

import math

from dindex._core import dates
from dindex._core.arrays import Array, concrete, contiguous, namespace, to_device_of
from dindex._core.bits import choose
from dindex._core.dtypes import INT64, Constant
from dindex._core.reducers import RANGES, Finish, Fold, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Union
from dindex._eager import weighted
from dindex._eager.folding import Partial, States, fold, states, states_of_member
from dindex._eager.merging import merge_dense
from dindex._eager.rows import broadcast, per_row, require_same_columns, rounded
from dindex._kernels import backend_of


def finish(reduction: Reduction, fill: Constant | None, partial: Partial) -> Array:
    """Return the answers, with ``fill`` in empty segments if it is given."""
    like, *tables = partial
    shape = len(tables[0]), *like.shape[1:]
    if reduction.dates is not None and dates.is_date(reduction.dtype):
        return _dates(reduction, fill, partial)
    if reduction.fold is None:
        done = states(reduction, partial)
        out = _composed(reduction, done, math.prod(shape[1:]))
        out = out if fill is None else choose(done["count"] == 0, fill.array(), out)
        return out.reshape(shape)
    out = namespace(like).empty(shape, reduction.dtype)
    if out.size:
        backend_of(out).finish(reduction, [*map(contiguous, tables)], fill, out)
    return out


def finish_member(union: Union, k: int, fill: Constant | None, partial: Partial) -> Array:
    member = union.members[k]
    like, *tables = own = states_of_member(union, member, partial)
    is_value = member.fold is Fold.PLAIN and member.reducer.finish is Finish.VALUE
    if is_value and fill is None and tables[-1].dtype == member.dtype:
        out = tables[-1].reshape(len(tables[-1]), *like.shape[1:])
    else:
        out = finish(member, fill, own)
    # An answer may be one of the tables, which an earlier member has given already.
    return out.copy() if any(other.name == member.name for other in union.members[:k]) else out


def starts(total: int, partial: Partial) -> Array:
    """Return where each segment starts, or ``total`` if it is absent."""
    return states(RANGES, partial)["position"][:, 0].clip(None, total)


def lengths(partial: Partial) -> Array:
    return states(RANGES, partial)["count"][:, 0]


def segments_between(partial: Partial, low: int, start: int, stop: int) -> Partial:
    """Return a range of segments from a partial result that begins at segment ``low``."""
    whole = stop - start == len(partial[1])
    return partial if whole else tuple(table[start - low : stop - low].copy() for table in partial)


def updated(reduction: Reduction, x: Array, partial: Partial) -> Array:
    """Return ``x`` with a partial result folded in. Rows that it does not touch keep their bits."""
    require_same_columns(x, partial[0])
    xp, x, done = namespace(partial[0]), to_device_of(x, partial[0]), states(reduction, partial)
    if reduction.name == "last":
        touched = done["position"] >= 0
    else:
        touched = done["count"] > 0
        own = SegmentIndex(xp.arange(len(x)), len(x), sorted=True, checked=True, longest=1)
        partial = merge_dense(reduction, [fold(reduction, [(own, RowSource(x))]), partial])
    new = rounded(finish(reduction, None, partial), x.dtype.newbyteorder("="))
    return choose(per_row(touched[:, 0], x), new, x).astype(x.dtype, copy=False)


def _dates(reduction: Reduction, fill: Constant | None, partial: Partial) -> Array:
    dtype, last = reduction.dtype, reduction.nat_last
    if fill is not None:
        fill = Constant(concrete(dates.ticks(fill.array().reshape(1), last)).tobytes(), INT64)
    return dates.from_ticks(finish(reduction._replace(dates=None), fill, partial), dtype, last)


def _composed(reduction: Reduction, done: States, width: int) -> Array:
    """Return the answers of a reducer that has no ``Fold``."""
    if reduction.weighted:
        return weighted.finish(reduction, done)
    if reduction.name == "count":
        return contiguous(broadcast(done["count"], (len(done["count"]), width)))
    return done["picked"] if "picked" in done else _floor_mean(done).astype(reduction.dtype)


def _floor_mean(done: States) -> Array:
    count, high = done["count"].clip(1), done["high"]
    return (high // count << 32) + ((high % count << 32) + done["low"]) // count
