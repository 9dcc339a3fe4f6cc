"""An optimizer's step, which reads and writes each row and its states once."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._backends.cpu.jit import Memory, loop
from dindex._backends.cpu.memory import AHEAD, prefetch_row, view
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, DType
from dindex._spec.optimizers import Coefficients, Gradient, Rule, Squares


@np.errstate(all="ignore")
def descend(
    rule: Rule,
    by: Coefficients,
    gradient: Gradient,
    weights: Array,
    moment: Array | None = None,
    squares: Array | None = None,
) -> None:
    rows, g, leaders = gradient
    entries = np.arange(len(rows), dtype=INT64)
    if leaders is not None:
        entries = np.flatnonzero(leaders == entries)
        rows = rows[entries]
    run, shape = _descender(g.dtype, rule.moment, int(rule.squares)), (len(rows), g.shape[1])
    if weights.dtype == g.dtype:
        run(by, entries, rows, rows, *shape, g, weights, moment, squares)
    else:  # Numba has no half floats.
        wide, places = weights[rows].astype(g.dtype), np.arange(len(rows), dtype=INT64)
        run(by, entries, rows, places, *shape, g, wide, moment, squares)
        weights[rows] = wide.astype(weights.dtype)


@cache
def _descender(dtype: DType, averages: bool, kept: int) -> Callable[..., None]:
    number, itemsize = dtype.type, dtype.itemsize
    by_row, decays = kept == Squares.ROW_SUM, kept == Squares.AVERAGE
    by_column = decays or kept == Squares.SUM

    def descend(
        by: Coefficients, entries: Memory, rows: Memory, places: Memory, count: int, width: int,
        gradients: Memory, weights: Memory, moment: Memory, squares: Memory,
    ) -> None:  # fmt: skip
        """Gradient ``entries[i]`` is for ``rows[i]`` of states, and ``places[i]`` of weights."""
        rate, eps = number(by.rate), number(by.eps)
        moment_share, squares_share = number(by.moment_share), number(by.squares_share)
        size = width * itemsize
        squares_size = itemsize if by_row else size
        for i in range(count):
            later = min(i + AHEAD, count - 1)
            prefetch_row(weights + view(places, INT64)[later] * size, size)
            if averages:
                prefetch_row(moment + view(rows, INT64)[later] * size, size)
            if kept:
                prefetch_row(squares + view(rows, INT64)[later] * squares_size, squares_size)

            row, g = view(rows, INT64)[i], view(gradients + view(entries, INT64)[i] * size, dtype)
            w = view(weights + view(places, INT64)[i] * size, dtype)
            m, s = view(moment + row * size, dtype), view(squares + row * squares_size, dtype)
            row_rate = rate
            if by_row:
                total = number(0)
                for j in range(width):
                    total += g[j] * g[j]
                s[0] += total / number(width)
                row_rate = rate / (np.sqrt(s[0]) + eps)
            for j in range(width):
                gradient = direction = g[j]
                if averages:
                    m[j] = direction = m[j] + moment_share * (gradient - m[j])
                if by_column:
                    square = gradient * gradient
                    s[j] = spread = s[j] + (squares_share * (square - s[j]) if decays else square)
                    direction /= np.sqrt(spread) + eps
                w[j] -= row_rate * direction

    return loop(descend, reorder=by_row)
