"""An optimizer's step, which reads and writes each row and its states once."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, DType
from dindex._core.optimizers import Coefficients, Gradient, Position, Rule, Squares
from dindex._kernels.cpu.halves import mix, round_stochastically, widen
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import prefetch_row, view
from dindex._kernels.cpu.policy import AHEAD

_HALF_BITS = np.dtype(np.uint16)


def optimizer_step(
    rule: Rule,
    by: Coefficients,
    position: Position,
    gradient: Gradient,
    counter: Array,
    weights: Array,
    moment: Array | None = None,
    squares: Array | None = None,
) -> None:
    named, g, leaders = gradient
    entries, rows = np.empty((2, len(named)), INT64)
    select = _selector(position.row_stride)
    count = select(named, leaders, len(named), position.first_row, entries, rows)
    run = _step_loop(weights.dtype, g.dtype, rule.moment, int(rule.squares))
    run(by, position, entries, rows, count, g.shape[1], g, counter, weights, moment, squares)


@cache
def _selector(shards: int) -> Callable[..., int]:
    def select(
        rows: Memory, leaders: Memory, count: int, shard: int, entries: Memory, places: Memory
    ) -> int:
        """List the entries that count for a shard, and their rows there. Return how many."""
        kept = 0
        for i in range(count):
            row, leader = view(rows, INT64)[i], view(leaders, INT64)[i] if leaders else i
            view(entries, INT64)[kept], view(places, INT64)[kept] = i, row // shards
            kept += (leader == i) & (row % shards == shard)
        return kept

    return loop(select)


@cache
def _step_loop(stored: DType, dtype: DType, averages: bool, kept: int) -> Callable[..., None]:
    number, itemsize = dtype.type, dtype.itemsize
    half, bfloat16, weight_size = stored != dtype, stored.name == "bfloat16", stored.itemsize
    by_row, decays = kept == Squares.ROW_SUM, kept == Squares.AVERAGE
    by_column = decays or kept == Squares.SUM

    def optimizer_step(
        by: Coefficients, position: Position, entries: Memory, rows: Memory, count: int, width: int,
        gradients: Memory, counter: Memory, weights: Memory, moment: Memory, squares: Memory,
    ) -> None:  # fmt: skip
        """Update each row ``rows[i]`` by the gradient ``entries[i]``."""
        view(counter, INT64)[0] = position.step
        step_seed = mix(np.uint64(0), position.step)
        rate, eps = number(by.rate), number(by.eps)
        moment_weight, squares_weight = number(by.moment_weight), number(by.squares_weight)
        size, weights_size = width * itemsize, width * weight_size
        squares_size = itemsize if by_row else size
        for i in range(count):
            later = min(i + AHEAD, count - 1)
            prefetch_row(weights + view(rows, INT64)[later] * weights_size, weights_size)
            if averages:
                prefetch_row(moment + view(rows, INT64)[later] * size, size)
            if kept:
                prefetch_row(squares + view(rows, INT64)[later] * squares_size, squares_size)

            row, g = view(rows, INT64)[i], view(gradients + view(entries, INT64)[i] * size, dtype)
            start = weights + row * weights_size
            w, bits = view(start, dtype), view(start, _HALF_BITS)
            seed = mix(step_seed, position.first_row + row * position.row_stride)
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
                    m[j] = direction = m[j] + moment_weight * (gradient - m[j])
                if by_column:
                    square = gradient * gradient
                    s[j] = second_moment = s[j] + (
                        squares_weight * (square - s[j]) if decays else square
                    )
                    direction /= np.sqrt(second_moment) + eps
                if half:
                    weight = widen(bits[j], bfloat16) - row_rate * direction
                    bits[j] = round_stochastically(weight, mix(seed, j), bfloat16)
                else:
                    w[j] -= row_rate * direction

    return loop(optimizer_step, reorder=by_row)
