"""The gradient of padding, for concrete arrays."""

import math

from dindex._core.arrays import namespace
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Ids, Result, Run, op
from dindex._eager.context import working_on
from dindex._ops.gather.grad import of_read
from dindex._ops.ragged import api


def _pad_again(run: Run, c: Call, g: Result) -> dict[str, Result]:
    return {"g": run("pad", values=g, lengths=c.lengths, maxlen=c.g.shape[1], keep=c.keep)}


@op(
    lambda g, values_shape: [ArrayMeta(tuple(values_shape), g.dtype)],
    name="grad.pad",
    gradient=Backward(_pad_again),
    public=False,
)
def pad(g: ArrayLike, lengths: Ids, values_shape: tuple[int, ...], keep: api.Keep) -> Result:
    """Return the gradient of the values. Padding their positions shows what each place read."""
    labelled, row = values_shape[: len(values_shape) - (g.ndim - 2)], g.shape[2:]
    with working_on(g):
        positions = namespace(g).arange(count := math.prod(labelled)).reshape(labelled)
        sources = api.pad(positions, lengths, g.shape[1], fill_value=-1, keep=keep)
        return of_read(g, sources, (count, *row), "gather").reshape(values_shape)
