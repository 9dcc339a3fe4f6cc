"""Launching an optimizer's step."""

import struct

from dindex._backends.cuda import structs
from dindex._backends.cuda.launch import Kernels, at
from dindex._spec.arrays import Array
from dindex._spec.optimizers import Coefficients, Rule

_WARP = 32


def descend(
    rule: Rule,
    by: Coefficients,
    rows: Array,
    g: Array,
    weights: Array,
    moment: Array | None = None,
    squares: Array | None = None,
) -> None:
    settings = {
        "Weight": weights.dtype, "Number": g.dtype, "MOMENT": rule.moment, "SQUARES": rule.squares,
    }  # fmt: skip
    fixed = structs.numbers(*g.shape) + struct.pack("4d", *by)
    launch = Kernels("descend", settings).launcher(len(rows) * _WARP, fixed, 5)
    launch(*map(at, (rows, g, weights, moment, squares)))
