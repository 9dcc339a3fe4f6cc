"""The gradient of dot products, for concrete arrays."""

from dindex._core import dtypes
from dindex._core.arrays import to_device_of
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Result, Run, op
from dindex._ops.bag.api import embedding_bag
from dindex._ops.dot.api import common_row, with_row


def _result(g: ArrayMeta, a_shape: tuple[int, ...], b: ArrayMeta) -> list[ArrayMeta]:
    shape = a_shape[0], *common_row(tuple(a_shape), b.shape)
    return [ArrayMeta(shape, dtypes.weighted(b.dtype, g.dtype))]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    """Differentiate a product of ``c.g`` and ``c.b``: each gradient is a product of the other."""
    return {
        "g": run("gather_dot", a=g, i=c.i, b=c.b, j=c.j, mode="drop"),
        "b": run("grad.gather_dot", g=c.g, a_shape=tuple(c.b.shape), i=c.j, b=g, j=c.i),
    }


@op(
    _result,
    name="grad.gather_dot",
    gradient=Backward(_backward, lambda c: ["g", "b"]),
    public=False,
)
def gather_dot(
    g: ArrayLike, a_shape: tuple[int, ...], i: ArrayLike, b: ArrayLike, j: ArrayLike
) -> Result:
    """Return the gradient of the broadcast ``a``: a bag of the rows of ``b``, weighted by ``g``."""
    table = with_row(to_device_of(b, g), common_row(tuple(a_shape), b.shape))
    return embedding_bag(table, j, i, a_shape[0], weights=g, mode="drop")
