"""The table of reducers.

A reducer is a few *states* and a last step. A state folds one term per row into one value per
segment. The same fold merges partial results, so chunks and workers need no code of their own.
States are computed in order, and a term may read its segment's earlier states.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from dindex._spec import dtypes
from dindex._spec.arrays import Array, namespace
from dindex._spec.bits import nonzero, same
from dindex._spec.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from dindex._spec.terms import Op, Term, digits_kept

ReducerName: TypeAlias = Literal[
    "sum", "prod", "mean", "sqrt_n", "min", "max", "var", "std",
    "argmin", "argmax", "first", "last", "any", "all", "logsumexp",
]  # fmt: skip

#: Arrays by name: a row's "value" and "position", or the states of a partial result or a segment.
Named: TypeAlias = Mapping[str, Array]
#: A term, from the rows and from the earlier states of each row's segment.
Formula: TypeAlias = Callable[[Named, Named], Array]
DTypeRule: TypeAlias = Callable[[DType], DType]

NOWHERE = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class State:
    name: str
    #: ``None`` takes the term of the row that stands at the segment's "position" state.
    op: Op | None
    dtype: DTypeRule
    of_rows: Term | Formula = Term.VALUE
    #: The term of a partial result, where that is not simply its value for this state.
    of_partials: Formula | None = None


class Reducer(NamedTuple):
    states: tuple[State, ...]
    finish: Callable[[Named, Reduction], Array]
    #: The dtype that the data is read as, unless the caller names one.
    reads: DTypeRule = lambda dtype: dtype
    #: The result's dtype, from that one.
    gives: DTypeRule = lambda dtype: dtype
    takes_complex: bool = True


def _square(x: Array) -> Array:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def _centre(s: Named) -> Array:
    return s["total"] / namespace(s["count"]).maximum(s["count"], 1)


def _merged_spread(part: Named, segment: Named) -> Array:
    shift = _centre(part) - _centre(segment)
    return part["spread"] + (shift.conj() * (2 * part["drift"] + part["count"] * shift)).real


def _variance(s: Named, job: Reduction) -> Array:
    xp = namespace(s["count"])
    spread = xp.maximum(s["spread"] - _square(s["drift"]) / s["count"], 0)
    return xp.where(s["count"] > job.ddof, spread / (s["count"] - job.ddof), np.nan)


def _exp_below(x: Array, top: Array) -> Array:
    """``exp(x - top)``, and 1 where both are the same infinity."""
    xp = namespace(x)
    return xp.exp(xp.where(x == top, 0, x - top))


def _position_of_best(value: Array, position: Array, best: Array) -> Array:
    return namespace(best).where(
        same(value.astype(best.dtype, copy=False), best), position, NOWHERE
    )


def _found(s: Named, job: Reduction) -> Array:
    return namespace(s["position"]).where(s["position"] == NOWHERE, -1, s["position"])


def _shifted_digits(part: Named, segment: Named) -> Array:
    """A partial result's digits, moved down to line up with its segment's higher bin."""
    xp, bins = namespace(part["bin"]), part["bin"]
    kept = part["digits"].shape[1] // bins.shape[1]
    digits = part["digits"].reshape(*bins.shape, kept)
    shift, shifted = (segment["bin"] - bins)[..., None], xp.zeros_like(digits)
    for by in range(kept):
        xp.copyto(shifted[..., by:], digits[..., : kept - by], where=shift == by)
    return shifted.reshape(part["digits"].shape)


def _floor_mean(s: Named, job: Reduction) -> Array:
    count = s["count"].clip(1)
    return (s["high"] // count << 32) + ((s["high"] % count << 32) + s["low"]) // count


def _accumulated(dtype: DType) -> DType:
    return dtypes.widened(dtypes.summed(dtype))


COUNT = State("count", Op.ADD, lambda _: INT64, Term.ONE)
SUM = State("sum", Op.ADD, _accumulated)
PRODUCT = State("product", Op.MUL, lambda dtype: Op.MUL.precise(_accumulated(dtype)))
LEAST = State("best", Op.MIN, dtypes.widened)
MOST = State("best", Op.MAX, dtypes.widened)
FIRST = State("position", Op.MIN, lambda _: INT64, Term.POSITION)
LAST = State("position", Op.MAX, lambda _: INT64, Term.POSITION)
PICKED = State("picked", None, lambda dtype: dtype)
WHERE = State(
    "position", Op.MIN, lambda _: INT64,
    lambda row, s: _position_of_best(row["value"], row["position"], s["best"]),
    lambda part, s: _position_of_best(part["best"], part["position"], s["best"]),
)  # fmt: skip
ANY = State("any", Op.MAX, lambda _: INT32, lambda row, _: nonzero(row["value"]))
ALL = State("all", Op.MIN, lambda _: INT32, lambda row, _: nonzero(row["value"]))
EXPS = State(
    "exps", Op.ADD, dtypes.widened,
    lambda row, s: _exp_below(row["value"].astype(s["best"].dtype), s["best"]),
    lambda part, s: part["exps"] * _exp_below(part["best"], s["best"]),
)  # fmt: skip

# Deviations are taken from the rounded mean. Their sum, the drift, makes up for that rounding.
TOTAL = State("total", Op.ADD, dtypes.doubled)
DRIFT = State(
    "drift", Op.ADD, dtypes.doubled,
    lambda row, s: row["value"] - _centre(s),
    lambda part, s: part["drift"] + part["count"] * (_centre(part) - _centre(s)),
)  # fmt: skip
SPREAD = State(
    "spread", Op.ADD, lambda _: FLOAT64,
    lambda row, s: _square(row["value"] - _centre(s)),
    _merged_spread,
)  # fmt: skip
MOMENTS = (COUNT, TOTAL, DRIFT, SPREAD)

# An integer mean adds up the halves of its values apart, so that neither sum wraps.
HIGH = State("high", Op.ADD, lambda _: INT64, lambda row, _: row["value"] >> 32)
LOW = State("low", Op.ADD, lambda _: INT64, lambda row, _: row["value"] & 0xFFFFFFFF)

# These two stand in for SUM in a reproducible reduction.
BIN = State("bin", Op.MAX, lambda _: INT32, Term.BIN)
DIGITS = State("digits", Op.ADD, lambda _: INT64, Term.DIGITS, _shifted_digits)

REDUCERS: dict[str, Reducer] = {
    "sum": Reducer((SUM,), lambda s, _: s["sum"], dtypes.summed),
    "prod": Reducer((PRODUCT,), lambda s, _: s["product"], dtypes.summed),
    "mean": Reducer((SUM, COUNT), lambda s, _: s["sum"] / s["count"], dtypes.averaged),
    "sqrt_n": Reducer(
        (SUM, COUNT), lambda s, _: s["sum"] / np.sqrt(s["count"].clip(1)), dtypes.averaged
    ),
    "min": Reducer((LEAST,), lambda s, _: s["best"], takes_complex=False),
    "max": Reducer((MOST,), lambda s, _: s["best"], takes_complex=False),
    "var": Reducer(MOMENTS, _variance, dtypes.averaged, dtypes.real),
    "std": Reducer(MOMENTS, lambda s, j: np.sqrt(_variance(s, j)), dtypes.averaged, dtypes.real),
    "argmin": Reducer((LEAST, WHERE), _found, gives=lambda _: INT64, takes_complex=False),
    "argmax": Reducer((MOST, WHERE), _found, gives=lambda _: INT64, takes_complex=False),
    "first": Reducer((FIRST, PICKED), lambda s, _: s["picked"]),
    "last": Reducer((LAST, PICKED), lambda s, _: s["picked"]),
    "any": Reducer((ANY,), lambda s, _: s["any"] > 0, gives=lambda _: BOOL),
    "all": Reducer((ALL,), lambda s, _: s["all"] > 0, gives=lambda _: BOOL),
    "logsumexp": Reducer(
        (MOST, EXPS), lambda s, _: s["best"] + np.log(s["exps"]), dtypes.averaged,
        takes_complex=False,
    ),
}  # fmt: skip

#: Folded and merged like the rest, but not offered by name.
INTERNAL: dict[str, Reducer] = {
    # A segment starts at the least of its positions, and its length is the sum of a 1 for each.
    "ranges": Reducer((FIRST, COUNT), lambda s, _: s["count"]),
    "floor_mean": Reducer((HIGH, LOW, COUNT), _floor_mean, dtypes.summed),
}
_ALL = REDUCERS | INTERNAL


class Table(NamedTuple):
    """How a back end holds a state. Complex numbers add as their parts do, in twice the columns."""

    op: Op
    cell: DType
    dtype: DType
    start: Any
    columns: int


class Reduction(NamedTuple):
    """A reducer with its options: all that a task needs to know, and small enough to send."""

    name: str
    #: The dtype that the data is read as.
    reads: DType
    skipna: bool = False
    ddof: float = 0
    reproducible: bool = False
    #: Whether the rows of each segment are counted even if the reducer has no need to.
    counted: bool = False

    @property
    def reducer(self) -> Reducer:
        return _ALL[self.name]

    @property
    def states(self) -> tuple[State, ...]:
        return _states(self.name, self.reproducible, self.counted)

    @property
    def names(self) -> list[str]:
        return [state.name for state in self.states]

    @property
    def dtype(self) -> DType:
        return self.reducer.gives(self.reads)

    def columns(self, state: State, width: int) -> int:
        """The columns that ``state`` has for rows of ``width`` values."""
        if state is BIN or state is DIGITS:
            parts = 2 if self.reads.kind == "c" else 1
            return width * parts * (digits_kept(self.reads) if state is DIGITS else 1)
        return 1 if state.of_rows in (Term.ONE, Term.POSITION) and not self.skipna else width

    @lru_cache(maxsize=1024)  # noqa: B019
    def table(self, state: State, width: int) -> Table:
        assert state.op is not None
        dtype, columns = state.dtype(self.reads), self.columns(state, width)
        start = state.op.identity(self.reads if state.of_rows is Term.VALUE else dtype)
        if dtype.kind == "c" and state.op is Op.ADD:
            return Table(state.op, dtypes.real(dtype), dtype, start, 2 * columns)
        return Table(state.op, dtype, dtype, start, columns)

    def row_bytes(self, width: int) -> int:
        """The size of one segment's states."""
        return sum(s.dtype(self.reads).itemsize * self.columns(s, width) for s in self.states)


RANGES = Reduction("ranges", INT64)


@cache
def _states(name: str, reproducible: bool, counted: bool) -> tuple[State, ...]:
    states = _ALL[name].states
    if reproducible:
        states = (BIN, DIGITS, *(state for state in states if state is not SUM))
    return (*states, COUNT) if counted and COUNT not in states else states
