"""The gradients of reading by index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dindex._blocks.checks import resolve
from dindex._ops import dimensions, layout, options
from dindex._ops.gathers import READ_MODES, ReadMode
from dindex._ops.inputs import ArrayLike, Result, engine, integers, numbers
from dindex._ops.reductions import reduction_of
from dindex._spec.arrays import Array, Shape, require_known
from dindex._spec.dtypes import INT64
from dindex._spec.indexing import BlockInfo, Lookup
from dindex._spec.segments import RowSource
from dindex._spec.steps import deferred, run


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
    """The gradient of ``dindex.gather`` with respect to ``x``.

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
    sizes: Any = x_shape if hasattr(x_shape, "__len__") else (x_shape,)
    return of_read(
        g, indices, sizes, layout.by_axis, axis, batch_dims, mode, True, reproducible, sparse
    )


def of_read(
    g: ArrayLike, indices: ArrayLike, x_shape: Shape, way: layout.Way, axis: int, batch_dims: int,
    mode: str, signed: bool, reproducible: bool = False, sparse: bool = False,
) -> Result:  # fmt: skip
    """The gradient of any of the gathers."""
    operands = numbers(g, "g"), integers(indices, "indices")
    return run(_plan, operands, way, axis, batch_dims, mode, signed, reproducible, sparse, *x_shape)


def _plan(
    operands: tuple[Array, Array],
    way: layout.Way,
    axis: int,
    batch_dims: int,
    mode: str,
    signed: bool,
    reproducible: bool,
    sparse: bool,
    *sizes: int,
) -> Callable[[Array, Array], Any]:
    g, indices = operands
    options.choice(mode, "mode", READ_MODES)
    require_known(*sizes)
    x_shape = tuple(options.size(n, "x_shape") for n in sizes)
    where = way(x_shape, indices, axis, batch_dims)
    options.require_shape(g.shape, where.shape, "g", "the gather's result")
    require_known(*(n for axis, n in enumerate(g.shape) if axis not in where.spanned))
    e, reduction = engine(g, indices), reduction_of("sum", g.dtype, reproducible=reproducible)
    lookup, keyed_shape = Lookup(mode, None, signed), where.keyed_shape
    add_up = deferred(e.plan_reduce, reduction, None, None)
    if sparse and tuple(where.keyed) != (0,):
        raise ValueError("sparse=True gives rows of x, so it needs axis=0 and batch_dims=0")

    def of_rows_read(g: Array, indices: Array) -> tuple[Array, Array]:
        flat = e.to_rows(e.to_device_of(indices, g), range(indices.ndim))
        rows = e.rowwise(resolve, INT64, flat, x_shape[0], lookup, BlockInfo.FIRST)
        source = RowSource(e.to_rows(g, where.spanned))
        return e.reduce_present(source, rows, x_shape[0], reduction)

    def step(g: Array, indices: Array) -> Array:
        index = e.rows_named(indices, where, lookup, g)
        sums = add_up(RowSource(e.to_rows(g, where.spanned)), index, None)
        return e.from_rows(sums, keyed_shape, where.keyed)

    return of_rows_read if sparse else step
