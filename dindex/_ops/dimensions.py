"""Which axes each kind of call pairs, for inputs whose axes have names or labels.

These take a call's arguments as they were given. For plain arrays each is a few failed look-ups.
"""

from dindex._core.arrays import require_known
from dindex._core.opdef import ArrayLike, Ids
from dindex._interop.axes import (
    Dims,
    Indexes,
    dims_of,
    indexes_of,
    require_dims,
    require_same_order,
)
from dindex._ops import options
from dindex._ops.inputs import array
from dindex._ops.segments.prepared import dims_of_ids, indexes_of_ids


def along(
    data: ArrayLike,
    ids: Ids,
    axis: int = 0,
    names: tuple[str, str] = ("data", "ids"),
    option: str = "axis",
) -> None:
    """Check the axis names and labels of ``ids``, which labels ``data`` from ``axis`` on."""
    if not hasattr(data, "attrs"):
        return
    if dims := dims_of(data):
        start = options.axis_of(axis, len(dims), option)
        require_dims(dims, dims_of_ids(ids), start, f"{option}=", names)
    if own := indexes_of(data):
        start = options.axis_of(axis, len(own), option)
        require_same_order(own[start:], indexes_of_ids(ids), names)


def paired(a: ArrayLike, b: Ids, names: tuple[str, str], count: int | None = None) -> None:
    """Check that the first ``count`` axes of ``b``, or all, match the first axes of ``a``."""
    if hasattr(a, "attrs"):
        stop = None if count is None else options.integer(count, "batch_dims")
        require_dims(dims_of(a), dims_of_ids(b)[:stop], 0, None, names)
        require_same_order(indexes_of(a), indexes_of_ids(b)[:stop], names)


def beside(
    a: ArrayLike, b: ArrayLike, axis: int, names: tuple[str, str], count: int | None = None
) -> None:
    """Compare the labels of all axes of ``a`` but ``axis``, for which ``b`` has its own.

    Their ``count`` is needed only if ``b`` broadcasts, and so may lack some leading axes.
    """
    if (own := indexes_of(a)) and (other := indexes_of(b)):
        axis = options.axis_of(axis, len(own))
        count = len(other) - len(own) + 1 if count is None else count
        _from_the_right((*own[:axis], *(None,) * count, *own[axis + 1 :]), other, names)


def read_along_axis(x: ArrayLike, indices: ArrayLike, axis: int) -> None:
    """Check that ``indices`` has the axes of ``x``, in any order of labels along ``axis``."""
    if hasattr(x, "attrs"):
        require_dims(dims_of(x), dims_of(indices), 0, None, ("x", "indices"))
        beside(x, indices, axis, ("x", "indices"))


def reduced(data: ArrayLike, ids: Ids, weights: ArrayLike | None, axis: int) -> None:
    """Check the axes of ``ids`` and ``weights``, which both label ``data`` from ``axis`` on."""
    along(data, ids, axis)
    if weights is not None:
        along(data, weights, axis, ("data", "weights"))
        paired(weights, ids, ("weights", "ids"))


def bagged(table: ArrayLike, indices: ArrayLike, ids: Ids, weights: ArrayLike | None) -> None:
    """Check that the indices, ids and weights of bags match.

    Each entry has one weight, or one for each head of the table.
    """
    paired(indices, ids, ("indices", "ids"))
    paired(weights, indices, ("weights", "indices"))
    paired(weights, ids, ("weights", "ids"))
    if (own := indexes_of(table)) and (heads := indexes_of(weights)):
        entry_axes = array(indices, "indices").ndim
        require_same_order(own[1:], heads[entry_axes:], ("table", "weights"))


def dotted(a: ArrayLike, i: ArrayLike, b: ArrayLike, j: ArrayLike) -> None:
    """Check that ``i`` matches ``j``, and that the columns of ``a`` match those of ``b``."""
    paired(i, j, ("i", "j"))
    beside(a, b, 0, ("a", "b"))


def batches_of_points(x: ArrayLike, indices: ArrayLike, batch_dims: int) -> None:
    """Check that the batch axes of points match those of ``x``.

    A negative ``batch_dims`` counts from the axis that holds the coordinates.
    """
    count = options.integer(batch_dims, "batch_dims")
    paired(x, indices, ("x", "indices"), count - (count < 0))


def updated(x: ArrayLike, indices: ArrayLike, updates: ArrayLike, axis: int) -> None:
    """Check the axes of ``updates``, which broadcasts to ``gather(x, indices, axis)``."""
    if hasattr(updates, "dims") and (ids := dims_of(indices)):
        ndim = array(x, "x").ndim
        dims = _broadcast(updates, ndim - 1 + len(ids))
        require_dims(dims, ids, options.axis_of(axis, ndim), "axis=", ("updates", "indices"))
    if own := indexes_of(updates):
        axes, ids = _indexes(x, "x"), _indexes(indices, "indices")
        axis = options.axis_of(axis, len(axes))
        _from_the_right((*ids, *(None,) * len(axes[axis + 1 :])), own, ("indices", "updates"))
        beside(x, updates, axis, ("x", "updates"), len(ids))


def updated_at_points(x: ArrayLike, indices: ArrayLike, updates: ArrayLike) -> None:
    """Check the axes of ``updates``, which broadcasts to ``gather_nd(x, indices)``."""
    if hasattr(updates, "dims") and (ids := dims_of(indices)[:-1]):
        dims = _broadcast(updates, len(ids) + array(x, "x").ndim - indices.shape[-1])
        require_dims(dims, ids, 0, None, ("updates", "indices"))
    if (own := indexes_of(updates)) and (shape := array(indices, "indices").shape):
        require_known(shape[-1])
        rest, ids = _indexes(x, "x")[shape[-1] :], _indexes(indices, "indices")[:-1]
        _from_the_right((*ids, *(None,) * len(rest)), own, ("indices", "updates"))
        _from_the_right(rest, own, ("x", "updates"))


def updated_along_axis(x: ArrayLike, indices: ArrayLike, updates: ArrayLike, axis: int) -> None:
    """Check the axes of ``updates``, which broadcasts to ``take_along_axis(x, indices)``."""
    read_along_axis(x, indices, axis)
    if hasattr(updates, "dims") and (ids := dims_of(indices)):
        require_dims(_broadcast(updates, len(ids)), ids, 0, None, ("updates", "indices"))
    if own := indexes_of(updates):
        _from_the_right(indexes_of(indices), own, ("indices", "updates"))
        beside(x, updates, axis, ("x", "updates"), 1)


def gathered(g: ArrayLike, indices: ArrayLike, axis: int, batch_dims: int) -> None:
    """Check that ``g`` has the axes of a gather's result."""
    if hasattr(g, "dims") and len(dims := dims_of(g)) >= len(ids := dims_of(indices)) > 0:
        paired(g, indices, ("g", "indices"), batch_dims)
        ids = ids[batch_dims:]
        start = options.axis_of(axis, len(dims) - len(ids) + 1)
        require_dims(dims, ids, start, "axis=", ("g", "indices"))
    if len(own := indexes_of(g)) >= len(ids := indexes_of(indices)) > 0:
        paired(g, indices, ("g", "indices"), batch_dims)
        ids = ids[batch_dims:]
        start = options.axis_of(axis, len(own) - len(ids) + 1)
        require_same_order(own[start:], ids, ("g", "indices"))


def _indexes(x: ArrayLike, name: str) -> Indexes:
    """Return an entry for each axis, even of an array that has no labels."""
    return indexes_of(x) or (None,) * array(x, name).ndim


def _from_the_right(a: Indexes, b: Indexes, names: tuple[str, str]) -> None:
    """Compare labels on the axes that broadcasting pairs."""
    require_same_order(a[::-1], b[::-1], names)


def _broadcast(x: ArrayLike, ndim: int) -> Dims:
    dims = dims_of(x)
    return (None,) * (ndim - len(dims)) + dims
