"""From the tables of states to answers."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import FLOAT32, INT64, Constant, DType
from dindex._core.reducers import NOWHERE, Finish, Named, Reduction
from dindex._kernels.cpu.blocks import spans
from dindex._kernels.cpu.digits import assemble
from dindex._kernels.cpu.halves import narrowed, stored_as, widened
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import view


@np.errstate(all="ignore")
def finish(
    reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
) -> None:
    """Write the answers of a reduction's states. ``out`` may be the lead state's table."""
    size, names = len(tables[0]), reduction.names
    rows = out.reshape(size, -1)
    for span in spans(size, rows.shape[1]):
        states = {name: table[span] for name, table in zip(names, tables, strict=True)}
        if reduction.reproducible:
            answers = _reproducible(reduction, states)
        else:
            answers = _answers(reduction, states[reduction.lead.name], states)
        rows[span] = rounded(answers, out.dtype)
        if fill is not None:
            np.copyto(rows[span], fill.array(), where=states["count"] == 0)


@cache
def row_finisher(
    held: DType, dtype: DType, finish: Finish = Finish.VALUE, in_place: bool = False
) -> Callable[..., None]:
    """Return the loop that finishes one table of real numbers: it divides, fills and rounds.

    The loop may be given no counts if it neither divides nor fills. ``in_place`` says that the
    table is the result, which lets the compiler use vectors although the two overlap.
    """
    source, result = stored_as(held), stored_as(dtype)
    divides, root = finish is not Finish.VALUE, finish is Finish.SQRT_N
    number = np.float32 if held.itemsize <= 4 and not root else np.float64

    def finish_rows(
        table: Memory, counts: Memory, size: int, width: int, fill: Memory, out: Memory
    ) -> None:
        values, answers = view(out if in_place else table, source), view(out, result)
        for segment in range(size):
            count, start = view(counts, INT64)[segment] if counts else 1, segment * width
            if count == 0 and fill:
                value = view(fill, result)[0]
                for j in range(width):
                    answers[start + j] = value
            elif divides:
                divisor = number(np.sqrt(max(count, 1)) if root else count)
                for j in range(width):
                    answers[start + j] = narrowed(widened(values[start + j]) / divisor, result)
            elif not in_place:
                for j in range(width):
                    answers[start + j] = narrowed(values[start + j], result)

    return loop(finish_rows)


@np.errstate(all="ignore")
def cast(x: Array, dtype: DType) -> Array:
    return x.astype(dtype, copy=False)


def rounded(x: Array, dtype: DType) -> Array:
    """Return ``x`` as ``dtype``. A cast to bfloat16 goes through float32, as on a GPU."""
    if dtype.kind == "V" and x.dtype != dtype:
        x = x.astype(FLOAT32, copy=False)
    return x.astype(dtype, copy=False)


def _answers(reduction: Reduction, lead: Array, states: Named) -> Array:
    match reduction.reducer.finish:
        case Finish.VALUE:
            return lead
        case Finish.MEAN:
            count = states["count"]
            return lead / (count.astype(FLOAT32) if lead.dtype == FLOAT32 else count)
        case Finish.SQRT_N:
            return lead / np.sqrt(np.maximum(concrete(states["count"]), 1))
        case Finish.VAR:
            return _variance(states, reduction.ddof)
        case Finish.STD:
            return np.sqrt(concrete(_variance(states, reduction.ddof)))
        case Finish.POSITION:
            return np.where(states["position"] == NOWHERE, -1, concrete(states["position"]))
        case Finish.TRUTH:
            return lead > 0
        case Finish.LOGSUMEXP:
            return lead + np.log(concrete(states["exps"]))


@inlined
def variance(count: Any, drift_squared: Any, m2: Any, degrees: Any) -> Any:
    """Return the variance, of arrays or of a loop's numbers. The drift corrects a rounding."""
    return np.maximum(m2 - drift_squared * (1 / count), 0.0) / degrees


def _variance(states: Named, ddof: float) -> Array:
    count, drift = states["count"].astype(float), states["drift"]
    square = drift.real**2 + drift.imag**2 if drift.dtype.kind == "c" else drift * drift
    return variance(count, square, states["m2"], np.where(count > ddof, count - ddof, np.nan))


def _reproducible(reduction: Reduction, states: dict[str, Array]) -> Array:
    """Finish reproducible sums, avoiding the steps in which devices differ, such as NaN's bits."""
    real, sums = dtypes.real(reduction.dtype), assemble(states["bin"], states["digits"])
    if reduction.counts and reduction.skipna and reduction.dtype.kind == "c":
        states = states | {"count": concrete(states["count"]).repeat(2, axis=1)}
    parts = _answers(reduction, sums, states).astype(dtypes.widened(real)).astype(real)
    parts[parts != parts] = np.array(np.nan, real)
    return parts.view(reduction.dtype)
