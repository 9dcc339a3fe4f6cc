"""Launching an optimizer's step."""

import struct
from collections.abc import Callable

from dindex._backends.cuda import structs
from dindex._backends.cuda.launch import Kernels, Launch, at
from dindex._spec.arrays import Array
from dindex._spec.optimizers import Coefficients, Gradient, Position, Rule
from dindex._spec.steps import run

_WARP = 32


def descend(
    rule: Rule,
    by: Coefficients,
    position: Position,
    gradient: Gradient,
    counter: Array,
    weights: Array,
    moment: Array | None = None,
    squares: Array | None = None,
) -> None:
    launch, bits = run(_plan, (gradient.sums, weights), rule), struct.pack("4d", *by)
    arrays = *gradient, counter, weights, moment, squares
    launch(*struct.unpack("4q", bits), *position, *map(at, arrays))


def _plan(operands: tuple[Array, Array], rule: Rule) -> Callable[..., Launch]:
    g, weights = operands
    settings = {
        "Weight": weights.dtype, "Number": g.dtype, "MOMENT": rule.moment, "SQUARES": rule.squares,
    }  # fmt: skip
    launch = Kernels("descend", settings).launcher(len(g) * _WARP, structs.numbers(*g.shape), 14)
    return lambda *_: launch
