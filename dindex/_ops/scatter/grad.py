"""The gradient of a scatter that does not sum, for concrete arrays."""

from typing import Annotated

from dindex._core.arrays import namespace, native, to_device_of
from dindex._core.dtypes import INT64, scalar
from dindex._core.indexing import Lookup
from dindex._core.opdef import ArrayLike, ArrayMeta, Result, op
from dindex._eager.context import working_on
from dindex._eager.reading import gather
from dindex._eager.rows import broadcast, rounded
from dindex._ops.layout import WAYS
from dindex._ops.reduce.broadcast import gradient_dtype
from dindex._ops.reduce.grad import segment_reduce
from dindex._ops.scatter.api import Combine


def _results(
    g: ArrayMeta, x: ArrayMeta, indices: ArrayMeta, way: str, axis: int
) -> list[ArrayMeta]:
    dtype = gradient_dtype(g.dtype, x.dtype)
    return [ArrayMeta(x.shape, dtype), ArrayMeta(WAYS[way](x.shape, indices, axis, 0).shape, dtype)]


@op(_results, name="grad.scatter", results=("of_x", "of_updates"), public=False)
def scatter(
    g: ArrayLike,
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    way: Annotated[str, tuple(WAYS)],
    reduce: Combine,
    wrap_negative: bool,
    axis: int = 0,
) -> tuple[Result, Result]:
    """Return the gradients of ``x`` and of the broadcast updates.

    Each element of ``x`` is a segment: its own value first, and then its updates.
    """
    xp, where = namespace(g), WAYS[way](x.shape, indices, axis, 0)
    with working_on(g):
        places = xp.arange(x.size)
        lookup = Lookup("fill", scalar(-1, INT64, "no place"), wrap_negative)
        targets = gather(places.reshape(x.shape), indices, where, lookup)
        updates = broadcast(rounded(native(to_device_of(updates, g)), x.dtype), where.shape)
        data, ids = (
            xp.concatenate([a.ravel(), b.ravel()]) for a, b in ((x, updates), (places, targets))
        )
        name = "last" if reduce == "set" else reduce
        both = segment_reduce(g.ravel(), data, ids, x.size, reduce=name, mode="drop")
        return both[: x.size].reshape(x.shape).copy(), both[x.size :].reshape(where.shape).copy()
