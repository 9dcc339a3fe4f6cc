"""Which axes each kind of call pairs, for inputs whose axes have names.

These take a call's arguments as they were given. For plain arrays each is one failed look-up.
"""

from dindex._ops import options
from dindex._ops.index import Ids, dims_of_ids
from dindex._ops.inputs import ArrayLike, array
from dindex._spec.dimensions import Dims, dims_of, require_dims


def along(
    data: ArrayLike,
    ids: Ids,
    axis: int,
    names: tuple[str, str] = ("data", "ids"),
    option: str = "axis",
) -> None:
    """``ids`` labels ``data`` from ``axis`` on."""
    if hasattr(data, "dims") and (dims := dims_of(data)):
        start = options.axis_of(axis, len(dims), option)
        require_dims(dims, dims_of_ids(ids), start, f"{option}=", names)


def paired(a: ArrayLike, b: Ids, names: tuple[str, str], count: int | None = None) -> None:
    """The first ``count`` axes of ``b``, or all of them, are the first axes of ``a``."""
    if hasattr(a, "dims"):
        stop = None if count is None else options.integer(count, "batch_dims")
        require_dims(dims_of(a), dims_of_ids(b)[:stop], 0, None, names)


def batches_of_points(x: ArrayLike, indices: ArrayLike, batch_dims: int) -> None:
    """A negative ``batch_dims`` counts from the axis that holds the coordinates."""
    count = options.integer(batch_dims, "batch_dims")
    paired(x, indices, ("x", "indices"), count - (count < 0))


def updated(x: ArrayLike, indices: ArrayLike, updates: ArrayLike, axis: int) -> None:
    """``updates`` broadcasts to ``gather(x, indices, axis)``."""
    if hasattr(updates, "dims") and (ids := dims_of(indices)):
        ndim = array(x, "x").ndim
        dims = _broadcast(updates, ndim - 1 + len(ids))
        require_dims(dims, ids, options.axis_of(axis, ndim), "axis=", ("updates", "indices"))


def updated_at_points(x: ArrayLike, indices: ArrayLike, updates: ArrayLike) -> None:
    """``updates`` broadcasts to ``gather_nd(x, indices)``."""
    if hasattr(updates, "dims") and (ids := dims_of(indices)[:-1]):
        dims = _broadcast(updates, len(ids) + array(x, "x").ndim - indices.shape[-1])
        require_dims(dims, ids, 0, None, ("updates", "indices"))


def updated_along_axis(x: ArrayLike, indices: ArrayLike, updates: ArrayLike) -> None:
    """``updates`` broadcasts to ``take_along_axis(x, indices)``."""
    paired(x, indices, ("x", "indices"))
    if hasattr(updates, "dims") and (ids := dims_of(indices)):
        require_dims(_broadcast(updates, len(ids)), ids, 0, None, ("updates", "indices"))


def gathered(g: ArrayLike, indices: ArrayLike, axis: int, batch_dims: int) -> None:
    """``g`` has the axes of a gather's result."""
    if hasattr(g, "dims") and len(dims := dims_of(g)) >= len(ids := dims_of(indices)) > 0:
        paired(g, indices, ("g", "indices"), batch_dims)
        ids = ids[batch_dims:]
        start = options.axis_of(axis, len(dims) - len(ids) + 1)
        require_dims(dims, ids, start, "axis=", ("g", "indices"))


def _broadcast(x: ArrayLike, ndim: int) -> Dims:
    dims = dims_of(x)
    return (None,) * (ndim - len(dims)) + dims
