"""The table of reducers.

A reducer is a few *states*, each with one row for each segment, and a formula. A back end fills
all of a reducer's states in one pass over the rows. Partial results merge state by state, in
order, each by its own operation, so chunks and workers need no code of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, namespace
from dindex._core.bits import same
from dindex._core.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from dindex._core.terms import FoldOp, Term, digits_kept

#: States by name.
Named: TypeAlias = Mapping[str, Array]
DTypeRule: TypeAlias = Callable[[DType], DType]

NOWHERE = np.iinfo(np.int64).max


class Fold(IntEnum):
    """How a back end makes states from rows. Each may also count the rows, as one more state."""

    #: One state: each row's ``Term``, folded by a ``FoldOp``.
    PLAIN = 0
    #: The total, and the sums of the deviations from total / count and of their squares.
    MOMENTS = 1
    #: The least or greatest value, and the first position that holds it.
    BEST_AT = 2
    #: The greatest value, and the sum of ``exp(value - greatest)``.
    EXPS = 3
    #: The highest bin, and the sums of the digits from there down: see terms.py.
    DIGITS = 4
    #: The least or greatest value, and how many rows hold it.
    TIES = 5
    #: The total, the least and the greatest value, and perhaps the deviations of ``MOMENTS``.
    SUMMARY = 6


class Finish(IntEnum):
    """How a back end makes an answer from states."""

    #: The first state, or the sum that digits stand for.
    VALUE = 0
    #: That over the count, or over the square root of a count of at least 1.
    MEAN = 1
    SQRT_N = 2
    #: NaN unless the count is above ``ddof``.
    VAR = 3
    STD = 4
    #: The position, or -1 if there is none.
    POSITION = 5
    #: Whether the first state is above 0.
    TRUTH = 6
    LOGSUMEXP = 7


class Grad(Enum):
    """The formula of a reducer's gradient, in ``_ops/reduce/grad.py``."""

    #: That of a sum, perhaps over the count or its root. It does not depend on the data.
    LINEAR = auto()
    #: All goes to the least or the greatest values.
    EXTREME = auto()
    #: All goes to the first or the last value.
    POSITION = auto()
    PRODUCT = auto()
    VARIANCE = auto()
    SOFTMAX = auto()


class ByOrder(Enum):
    """What a reducer with no states takes from each segment's values in order."""

    MEDIAN = auto()
    DISTINCT = auto()


@dataclass(frozen=True, eq=False)
class State:
    name: str
    #: What merges it. ``None`` takes the value that stands at the segment's "position" state.
    op: FoldOp | None
    dtype: DTypeRule
    term: Term = Term.VALUE
    #: What a partial result adds, from its own states and its segment's merged earlier ones.
    #: By default that is simply its value for this state.
    of_partials: Callable[[Named, Named], Array] | None = None


class Reducer(NamedTuple):
    """A row of the table: how a reducer is computed, and every trait that other code asks of it."""

    #: There are none for those that are computed ``by_order``.
    states: tuple[State, ...]
    #: ``None`` for the few that the eager engine puts together from other reducers.
    fold: Fold | None
    finish: Finish = Finish.VALUE
    #: The dtype that the data is read as, unless the caller names one.
    reads: DTypeRule = lambda dtype: dtype
    #: The result's dtype, from that one.
    gives: DTypeRule = lambda dtype: dtype
    takes_complex: bool = True
    takes_dates: bool = False
    by_order: ByOrder | None = None
    grad: Grad | None = None
    #: The states that stand in for its own if the rows have weights; none if it takes no weights.
    weighted: tuple[State, ...] = ()
    #: The ops beside ``segment_reduce`` that offer it.
    in_bags: bool = False
    in_scans: bool = False
    in_scatters: bool = False
    #: Whether its answer is one of the segment's values.
    picks: bool = False

    @property
    def divides(self) -> bool:
        """Return whether the answer is a sum divided by the count, or by its square root."""
        return self.finish in (Finish.MEAN, Finish.SQRT_N)


def centre(total: Array, mass: Array) -> Array:
    """Return the mean that deviations are taken from. ``mass`` is a count or a sum of weights."""
    return total / (mass + (mass == 0))


def _shift(mass: str, part: Named, segment: Named) -> Array:
    return centre(part["total"], part[mass]) - centre(segment["total"], segment[mass])


def _merged_drift(mass: str, part: Named, segment: Named) -> Array:
    return part["drift"] + part[mass] * _shift(mass, part, segment)


def _merged_m2(mass: str, part: Named, segment: Named) -> Array:
    shift = _shift(mass, part, segment)
    return part["m2"] + (shift.conj() * (2 * part["drift"] + part[mass] * shift)).real


def _merged_exps(part: Named, segment: Named) -> Array:
    """Rescale a partial sum of exponentials to its segment's maximum.

    Where both maxima are the same infinity, the factor is 1.
    """
    own, top, xp = part["best"], segment["best"], namespace(part["best"])
    return part["exps"] * xp.exp(xp.where(own == top, 0, own - top))


def _if_best(name: str, otherwise: int) -> Callable[[Named, Named], Array]:
    def of_partials(part: Named, segment: Named) -> Array:
        is_best = same(part["best"], segment["best"])
        return namespace(is_best).where(is_best, part[name], otherwise)

    return of_partials


def _shifted_digits(prefix: str, part: Named, segment: Named) -> Array:
    """Shift a partial result's digits down to line up with its segment's higher bin."""
    bins, table = part[f"{prefix}bin"], part[f"{prefix}digits"]
    xp, kept = namespace(bins), table.shape[1] // bins.shape[1]
    digits = table.reshape(*bins.shape, kept)
    shift, shifted = (segment[f"{prefix}bin"] - bins)[..., None], xp.zeros_like(digits)
    for by in range(kept):
        xp.copyto(shifted[..., by:], digits[..., : kept - by], where=shift == by)
    return shifted.reshape(table.shape)


def _deviations(mass: str) -> tuple[State, State]:
    """Return the states for the sum of deviations (drift) and of their squares (m2).

    Deviations are taken from the rounded mean, and the drift corrects for that rounding.
    """
    return (
        State("drift", FoldOp.ADD, dtypes.doubled, Term.DERIVED, partial(_merged_drift, mass)),
        State("m2", FoldOp.ADD, lambda _: FLOAT64, Term.DERIVED, partial(_merged_m2, mass)),
    )


def _in_digits(prefix: str) -> tuple[State, State]:
    return (
        State(f"{prefix}bin", FoldOp.MAX, lambda _: INT32, Term.BIN),
        State(f"{prefix}digits", FoldOp.ADD, _int64, Term.DIGITS, partial(_shifted_digits, prefix)),
    )


def _accumulated(dtype: DType) -> DType:
    return dtypes.widened(dtypes.summed(dtype))


def _int64(_: DType) -> DType:
    return INT64


COUNT = State("count", FoldOp.ADD, _int64, Term.ONE)
SUM = State("sum", FoldOp.ADD, _accumulated)
PRODUCT = State("product", FoldOp.MUL, lambda dtype: FoldOp.MUL.precise(_accumulated(dtype)))
LEAST = State("best", FoldOp.MIN, dtypes.widened)
MOST = State("best", FoldOp.MAX, dtypes.widened)
FIRST = State("position", FoldOp.MIN, _int64, Term.POSITION)
LAST = State("position", FoldOp.MAX, _int64, Term.POSITION)
PICKED = State("picked", None, lambda dtype: dtype)
WHERE = State("position", FoldOp.MIN, _int64, Term.DERIVED, _if_best("position", NOWHERE))
TIES = State("ties", FoldOp.ADD, _int64, Term.DERIVED, _if_best("ties", 0))
ANY = State("any", FoldOp.MAX, lambda _: INT32, Term.NONZERO)
ALL = State("all", FoldOp.MIN, lambda _: INT32, Term.NONZERO)
EXPS = State("exps", FoldOp.ADD, dtypes.widened, Term.DERIVED, _merged_exps)

TOTAL = State("total", FoldOp.ADD, dtypes.doubled)
DRIFT, M2 = _deviations("count")
MOMENTS = (COUNT, TOTAL, DRIFT, M2)

WEIGHTED_SUM = replace(SUM)
WEIGHT = State("weight", FoldOp.ADD, lambda dtype: dtypes.real(dtypes.widened(dtype)), Term.ONE)
WEIGHTED_MOMENTS = (
    State("weight", FoldOp.ADD, lambda _: FLOAT64, Term.ONE),
    replace(TOTAL),
    *_deviations("weight"),
)

# An integer mean adds up the halves of its values apart, so that neither sum wraps.
HIGH = State("high", FoldOp.ADD, _int64, Term.DERIVED)
LOW = State("low", FoldOp.ADD, _int64, Term.DERIVED)

#: What stands in for each sum in a reproducible reduction.
IN_DIGITS = {SUM: _in_digits(""), WEIGHTED_SUM: _in_digits(""), WEIGHT: _in_digits("weight_")}

_ORDERED: dict[str, Any] = {"takes_complex": False, "takes_dates": True}
_EVERYWHERE: dict[str, Any] = {"in_bags": True, "in_scans": True, "in_scatters": True}
_EXTREME: dict[str, Any] = {"grad": Grad.EXTREME, "picks": True, **_ORDERED, **_EVERYWHERE}
_VARIANCE: dict[str, Any] = {
    "reads": dtypes.averaged, "gives": dtypes.real, "grad": Grad.VARIANCE,
    "weighted": WEIGHTED_MOMENTS,
}  # fmt: skip
_END: dict[str, Any] = {"takes_dates": True, "grad": Grad.POSITION, "picks": True}
REDUCERS: dict[str, Reducer] = {
    "sum": Reducer(
        (SUM,), Fold.PLAIN, reads=dtypes.summed, grad=Grad.LINEAR, weighted=(WEIGHTED_SUM,),
        **_EVERYWHERE,
    ),
    "prod": Reducer(
        (PRODUCT,), Fold.PLAIN, reads=dtypes.summed, grad=Grad.PRODUCT, in_scans=True,
        in_scatters=True,
    ),
    "mean": Reducer(
        (COUNT, SUM), Fold.PLAIN, Finish.MEAN, dtypes.averaged, grad=Grad.LINEAR,
        weighted=(WEIGHT, WEIGHTED_SUM), in_bags=True, in_scatters=True,
    ),
    "sqrt_n": Reducer(
        (COUNT, SUM), Fold.PLAIN, Finish.SQRT_N, dtypes.averaged, grad=Grad.LINEAR, in_bags=True
    ),
    "min": Reducer((LEAST,), Fold.PLAIN, **_EXTREME),
    "max": Reducer((MOST,), Fold.PLAIN, **_EXTREME),
    "var": Reducer(MOMENTS, Fold.MOMENTS, Finish.VAR, **_VARIANCE),
    "std": Reducer(MOMENTS, Fold.MOMENTS, Finish.STD, **_VARIANCE),
    "argmin": Reducer((LEAST, WHERE), Fold.BEST_AT, Finish.POSITION, gives=_int64, **_ORDERED),
    "argmax": Reducer((MOST, WHERE), Fold.BEST_AT, Finish.POSITION, gives=_int64, **_ORDERED),
    "first": Reducer((FIRST, PICKED), None, **_END),
    "last": Reducer((LAST, PICKED), None, in_scans=True, **_END),
    "any": Reducer((ANY,), Fold.PLAIN, Finish.TRUTH, gives=lambda _: BOOL),
    "all": Reducer((ALL,), Fold.PLAIN, Finish.TRUTH, gives=lambda _: BOOL),
    "logsumexp": Reducer(
        (MOST, EXPS), Fold.EXPS, Finish.LOGSUMEXP, dtypes.averaged, takes_complex=False,
        grad=Grad.SOFTMAX,
    ),
    "count": Reducer((COUNT,), None, gives=_int64, takes_dates=True, in_scans=True),
    "nunique": Reducer((), None, gives=_int64, takes_dates=True, by_order=ByOrder.DISTINCT),
    "median": Reducer((), None, reads=dtypes.averaged, takes_complex=False,
                      by_order=ByOrder.MEDIAN),
}  # fmt: skip


def reducers_with(trait: Callable[[Reducer], object]) -> tuple[str, ...]:
    """Return the names of the reducers that have a trait, in the order of the table."""
    return tuple(name for name, reducer in REDUCERS.items() if trait(reducer))


def require_computable(reducers: Mapping[str, Reducer]) -> None:
    """Refuse a row that the back ends would take for another reducer."""
    plain = [[(Term.VALUE, op)] for op in FoldOp] + [
        [(term, op)] for term in (Term.POSITION, Term.NONZERO) for op in (FoldOp.MIN, FoldOp.MAX)
    ]
    for name, reducer in reducers.items():
        if bool(reducer.states) == bool(reducer.by_order):
            raise TypeError(f"the reducer {name!r} needs either states or by_order")
        own = reducer.states[reducer.states[:1] == (COUNT,) :]
        if reducer.fold is Fold.PLAIN and [(state.term, state.op) for state in own] not in plain:
            raise TypeError(
                f"the reducer {name!r} needs a Fold of its own: after any count, Fold.PLAIN makes "
                "one state, which folds values, or is the min or max of another term"
            )


LINEAR = reducers_with(lambda reducer: reducer.grad is Grad.LINEAR)
#: What those that take weights become with them.
WEIGHTED = {
    name: reducer._replace(states=reducer.weighted, fold=None)
    for name, reducer in REDUCERS.items()
    if reducer.weighted
}

#: Folded and merged like the rest, but not offered by name.
INTERNAL: dict[str, Reducer] = {
    "first_position": Reducer((FIRST,), Fold.PLAIN, gives=_int64),
    "last_position": Reducer((LAST,), Fold.PLAIN, gives=_int64),
    "min_ties": Reducer((LEAST, TIES), Fold.TIES),
    "max_ties": Reducer((MOST, TIES), Fold.TIES),
    "floor_mean": Reducer((COUNT, HIGH, LOW), None, reads=dtypes.summed),
    "extent": Reducer((COUNT, TOTAL, LEAST, MOST), Fold.SUMMARY),
    "summary": Reducer((COUNT, TOTAL, LEAST, MOST, DRIFT, M2), Fold.SUMMARY),
}
_ALL = REDUCERS | INTERNAL
require_computable(_ALL)
#: The reducer that folds values by each operation.
BY_OP = {FoldOp.ADD: "sum", FoldOp.MUL: "prod", FoldOp.MIN: "min", FoldOp.MAX: "max"}


class StateTable(NamedTuple):
    """How a state is held: a row of ``columns`` for each segment, ``start`` in an empty one."""

    dtype: DType
    columns: int
    start: Any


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
    #: Whether the rows' weights are frequencies. A bag's only scale its rows.
    weighted: bool = False
    #: The data's dtype, if it holds dates. They are read as int64: see dates.py.
    dates: DType | None = None

    @property
    def reducer(self) -> Reducer:
        return (WEIGHTED if self.weighted else _ALL)[self.name]

    @property
    def fold(self) -> Fold | None:
        return Fold.DIGITS if self.reproducible and not self.weighted else self.reducer.fold

    @property
    def states(self) -> tuple[State, ...]:
        """Return the states to compute. The count, if there is one, comes first."""
        return _states(self.reducer.states, self.reproducible, self.counted)

    @property
    def counts(self) -> bool:
        return self.states[0] is COUNT

    @property
    def lead(self) -> State:
        """Return the first state other than the count."""
        return self.states[self.counts]

    @property
    def names(self) -> list[str]:
        return [state.name for state in self.states]

    @property
    def dtype(self) -> DType:
        return self.reducer.gives(self.reads if self.dates is None else self.dates)

    @property
    def nat_last(self) -> bool:
        """Return whether NaT must be read as the greatest date, to propagate as NaN does."""
        return self.dates is not None and not self.skipna and MOST in self.states

    def table(self, state: State, width: int) -> StateTable:
        """Describe the table that holds ``state`` for rows of ``width`` values."""
        return _table(state, self.reads, self.skipna, width)

    def row_bytes(self, width: int) -> int:
        """Return the size in bytes of one segment's states."""
        tables = (self.table(state, width) for state in self.states)
        return sum(table.dtype.itemsize * table.columns for table in tables)


#: A segment starts at the least of its positions, and its length is its count.
RANGES = Reduction("first_position", INT64, counted=True)


@lru_cache(1024)
def _table(state: State, reads: DType, skipna: bool, width: int) -> StateTable:
    dtype = state.dtype(reads)
    if state.term in (Term.BIN, Term.DIGITS):
        # The parts of a complex number are cut into digits apart.
        parts = 2 if reads.kind == "c" else 1
        width *= parts * (digits_kept(reads) if state.term is Term.DIGITS else 1)
    elif state.term in (Term.ONE, Term.POSITION) and not skipna:
        width = 1
    bounded_by = reads if state.term is Term.VALUE else dtype
    return StateTable(dtype, width, 0 if state.op is None else state.op.identity(bounded_by))


@cache
def _states(states: tuple[State, ...], reproducible: bool, counted: bool) -> tuple[State, ...]:
    if reproducible:
        states = tuple(part for state in states for part in IN_DIGITS.get(state, (state,)))
    return (COUNT, *states) if counted and COUNT not in states else states
