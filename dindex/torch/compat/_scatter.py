"""Reductions by an index in any order."""

from __future__ import annotations

from torch import Tensor

from dindex.torch.compat._reducers import (
    extreme,
    extreme_value,
    grouped,
    mean,
    product,
    total,
    unknown,
)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the elements of ``src`` that share an index along ``dim``.

    Parameters
    ----------
    src
        The values.
    index
        Each element's place in the result along ``dim``. A 1-d index lies along ``dim``, and any
        other along the leading axes of ``src``; it then broadcasts to ``src``.
    dim
        The axis to reduce along.
    out
        A tensor whose values take part in the reduction. It is updated and returned.
    dim_size
        The result's length along ``dim``, if there is no ``out``. By default, the largest index
        plus one.
    reduce
        ``"sum"``, ``"add"``, ``"mul"``, ``"mean"``, ``"min"`` or ``"max"``.

    Returns
    -------
    result
        Of the dtype of ``src``. A place that no index names is 0, or 1 for ``"mul"``.
    """
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ("min", "max"):
        return extreme_value(grouped(src, index, dim, out, dim_size), src, reduce, out)
    raise unknown(reduce, "mul")


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum of each group. The arguments are those of ``scatter``."""
    return total(grouped(src, index, dim, out, dim_size), src, out)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product of each group. An empty one gives 1."""
    return product(grouped(src, index, dim, out, dim_size), src, out)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The mean of each group, rounded down for integers. ``out`` adds to the sum, not the count."""
    return mean(grouped(src, index, dim, out, dim_size), src, out, "floor")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The minimum of each group, and its position. See ``scatter_max``."""
    return extreme(grouped(src, index, dim, out, dim_size), src, "min", out)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The maximum of each group, and its first position along ``dim``, which gets the gradient.

    NaN is skipped. Where no element beats ``out``, the position is ``src.size(dim)``. With no
    ``out``, that is so for a group that is empty or holds only NaN, and its maximum is 0.
    """
    return extreme(grouped(src, index, dim, out, dim_size), src, "max", out)
