"""Launching an optimizer's step."""

from dindex._core.arrays import Array
from dindex._core.optimizers import Coefficients, Gradient, Position, Rule
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import context, load, pointer

_WARP = 32
_coefficients, _position = signatures.coefficients.packer(), signatures.position.packer()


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
    rows, sums, leaders = gradient
    settings = {
        "Weight": weights.dtype, "Number": sums.dtype, "MOMENT": rule.moment,
        "SQUARES": rule.squares,
    }  # fmt: skip
    load(signatures.optimizer_step, settings)(
        context().stream, len(sums) * _WARP, len(sums), sums.shape[1], _coefficients(*by),
        _position(*position), pointer(rows), pointer(sums), pointer(leaders), pointer(counter),
        pointer(weights), pointer(moment), pointer(squares),
    )  # fmt: skip
