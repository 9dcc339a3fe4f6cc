"""From partial results to answers."""

from dindex._backends import backend_of
from dindex._blocks.folding import Partial, States, fold, states
from dindex._blocks.merging import merge_dense
from dindex._blocks.rows import per_row, require_same_columns, rounded
from dindex._spec.arrays import Array, contiguous, namespace, to_device_of
from dindex._spec.bits import choose
from dindex._spec.dtypes import Constant
from dindex._spec.reducers import RANGES, Reduction
from dindex._spec.segments import RowSource, SegmentIndex


def finish(reduction: Reduction, fill: Constant | None, partial: Partial) -> Array:
    """The answers, with ``fill`` in empty segments if it is given."""
    like, *tables = partial
    shape = len(tables[0]), *like.shape[1:]
    if reduction.fold is None:
        done = states(reduction, partial)
        out = done["picked"] if "picked" in done else _floor_mean(done).astype(reduction.dtype)
        out = out if fill is None else choose(done["count"] == 0, fill.array(), out)
        return out.reshape(shape)
    out = namespace(like).empty(shape, reduction.dtype)
    if out.size:
        backend_of(out).finish(reduction, [*map(contiguous, tables)], fill, out)
    return out


def starts(total: int, partial: Partial) -> Array:
    """Where each segment starts; at ``total`` if it is absent."""
    return states(RANGES, partial)["position"][:, 0].clip(None, total)


def lengths(partial: Partial) -> Array:
    return states(RANGES, partial)["count"][:, 0]


def segments_between(partial: Partial, low: int, start: int, stop: int) -> Partial:
    """Some segments of a partial result that begins at segment ``low``."""
    whole = stop - start == len(partial[1])
    return partial if whole else tuple(table[start - low : stop - low].copy() for table in partial)


def updated(reduction: Reduction, x: Array, partial: Partial) -> Array:
    """``x`` with a partial result folded in. The rows that it does not touch keep their bits."""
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


def _floor_mean(done: States) -> Array:
    count, high = done["count"].clip(1), done["high"]
    return (high // count << 32) + ((high % count << 32) + done["low"]) // count
