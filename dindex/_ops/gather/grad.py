"""The gradients of reading by index: each is a sum of rows by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from dindex._core.arrays import Shape, require_known
from dindex._core.dtypes import INT64
from dindex._core.indexing import BlockInfo, Lookup
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Result, Run, op
from dindex._core.segments import RowSource
from dindex._eager.checks import resolve
from dindex._ops import dimensions, layout, options
from dindex._ops.gather import eager
from dindex._ops.gather.api import READ_MODES, ReadMode
from dindex._ops.inputs import engine, integers, is_lazy_call, numbers, on_device_of
from dindex._ops.reduce.api import reduce_present
from dindex._ops.reduce.reductions import reduction_of


def _result(g: ArrayMeta, x_shape: Any) -> list[ArrayMeta]:
    return [ArrayMeta(_as_shape(x_shape), reduction_of("sum", g.dtype).dtype)]


def _read_again(run: Run, c: Call, g: Result) -> dict[str, Result]:
    """Differentiate the gradient of a gather, which gives the gather again."""
    where = {"axis": c.axis} if c.way != "gather_nd" else {}
    where |= {"batch_dims": c.batch_dims} if c.way != "take_along_axis" else {}
    same = {"indices": c.indices, "mode": c.mode, "wrap_negative": c.wrap_negative}
    return {"g": run(c.way, x=g, fill_value=0, **same, **where)}


@op(_result, name="grad.gather")
def gather(
    g: ArrayLike,
    indices: ArrayLike,
    x_shape: tuple[int, ...],
    axis: int = 0,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    reproducible: bool = False,
    sparse: bool = False,
) -> Result:
    """Return the gradient of ``dindex.gather`` with respect to ``x``.

    Parameters
    ----------
    g
        The gradient of the gather's result.
    indices, axis, batch_dims, mode
        As they were given to the gather.
    x_shape
        The shape of ``x``.
    reproducible
        Add the rows of a repeated index so that their order changes no bit.
    sparse
        Give only the rows that were read, at a cost that follows the batch and not ``x``. For
        axis 0, with no batch axes.

    Returns
    -------
    gradient
        Of shape ``x_shape``. With ``sparse``, ``(rows, values)``: the distinct rows, ascending, as
        int64, and the gradient of each. With Dask, their number is unknown until computed.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.gather([1.0, 2.0, 4.0], [2, 0, 2], (3,))
    array([2., 0., 5.])
    >>> dx.grad.gather([1.0, 2.0, 4.0], [2, 0, 2], (3,), sparse=True)
    (array([0, 2]), array([2., 5.]))
    """
    dimensions.gathered(g, indices, axis, batch_dims)
    shape, lookup = _as_shape(x_shape), Lookup(mode)
    return _gradient(
        g, indices, shape, layout.by_axis, axis, batch_dims, lookup, reproducible, sparse
    )


@op(_result, name="grad.read", gradient=Backward(_read_again), public=False)
def of_read(
    g: ArrayLike,
    indices: ArrayLike,
    x_shape: tuple[int, ...],
    way: Annotated[str, tuple(layout.WAYS)],
    axis: int = 0,
    batch_dims: int = 0,
    mode: ReadMode = "fill",
    wrap_negative: bool = False,
) -> Result:
    """Return the gradient of the gather that ``way`` names."""
    return _gradient(
        g, indices, x_shape, layout.WAYS[way], axis, batch_dims, Lookup(mode, None, wrap_negative)
    )


def _as_shape(sizes: Any) -> Shape:
    return tuple(sizes) if hasattr(sizes, "__len__") else (sizes,)


def _gradient(
    g: ArrayLike, indices: ArrayLike, sizes: Sequence[int], way: layout.Way, axis: int,
    batch_dims: int, lookup: Lookup, reproducible: bool = False, sparse: bool = False,
) -> Result:  # fmt: skip
    g, indices = numbers(g, "g"), integers(indices, "indices")
    options.choice(lookup.mode, "mode", READ_MODES)
    require_known(*map(options.plain, sizes))
    x_shape = tuple(options.size(n, "x_shape") for n in sizes)
    where = way(x_shape, indices, axis, batch_dims)
    options.require_shape(g.shape, where.shape, "g", "the gather's result")
    e, reduction = engine(g, indices), reduction_of("sum", g.dtype, reproducible=bool(reproducible))
    if sparse and tuple(where.keyed) != (0,):
        raise ValueError("sparse=True gives rows of x, so it needs axis=0 and batch_dims=0")
    rows_named = eager.rows_named
    if is_lazy_call(g, indices):
        from dindex._ops.gather.lazy import rows_named

        require_known(*(n for axis, n in enumerate(g.shape) if axis not in where.spanned))
    with on_device_of(g):
        source = RowSource(e.to_rows(g, where.spanned))
        if sparse:
            flat = e.to_rows(e.to_device_of(indices, g), range(indices.ndim))
            rows = e.rowwise(resolve, INT64, flat, x_shape[0], lookup, BlockInfo.FIRST)
            return reduce_present(source, rows, x_shape[0], reduction)
        sums = e.reduce(source, rows_named(indices, where, lookup, g), reduction)
        return e.from_rows(sums, where.keyed_shape, where.keyed)
