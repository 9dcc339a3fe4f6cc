"""Reductions and gathers by a sorted index, along its last axis."""

from __future__ import annotations

from torch import Tensor

from dindex.torch.compat._groups import Groups, by_index, last_axis, resized, size_of
from dindex.torch.compat._reducers import (
    extreme,
    extreme_value,
    grouped,
    mean,
    stored,
    total,
    unknown,
)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """As ``scatter`` along the last axis of ``index``, which must be sorted along that axis.

    ``reduce`` is ``"sum"``, ``"add"``, ``"mean"``, ``"min"`` or ``"max"``.
    """
    if reduce in ("sum", "add"):
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if reduce in ("min", "max"):
        return extreme_value(_grouped(src, index, out, dim_size), src, reduce, out)
    raise unknown(reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """As ``scatter_sum``, with the arguments of ``segment_coo``."""
    return total(_grouped(src, index, out, dim_size), src, out)


segment_add_coo = segment_sum_coo


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """As ``scatter_mean``, but a mean of integers is rounded toward zero."""
    return mean(_grouped(src, index, out, dim_size), src, out, "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """As ``scatter_min``, with the arguments of ``segment_coo``."""
    return extreme(_grouped(src, index, out, dim_size), src, "min", out)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """As ``scatter_max``, with the arguments of ``segment_coo``."""
    return extreme(_grouped(src, index, out, dim_size), src, "max", out)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Read ``src`` along the last axis of ``index``, whose other axes are batches."""
    dim = last_axis(src.shape, index, "index")
    groups = by_index(resized(src.shape, dim, index.shape[-1]), index, dim, src.shape[dim])
    return stored(groups.spread(src), out)


def _grouped(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None) -> Groups:
    if out is None and dim_size is None:
        # Unlike in a scatter, the index counts even if src has no elements.
        dim_size = size_of(index)
    return grouped(src, index, last_axis(src.shape, index, "index"), out, dim_size, sorted=True)
