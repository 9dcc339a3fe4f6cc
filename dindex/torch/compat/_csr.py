"""Reductions and gathers by offsets, along their last axis."""

from __future__ import annotations

import torch
from torch import Tensor

from dindex.torch.compat._groups import (
    Groups,
    by_index,
    by_indptr,
    check_out,
    last_axis,
    length_of,
    resized,
    run_of_each_row,
    runs,
    size_of,
)
from dindex.torch.compat._reducers import (
    extreme,
    extreme_value,
    limit,
    mean,
    stored,
    total,
    unknown,
)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce each run of ``src`` from one offset up to the next.

    Parameters
    ----------
    src
        The values. Those before the first offset and from the last one on are left out.
    indptr
        Offsets that never decrease along their last axis, which is the axis to reduce along.
        The other axes broadcast to the leading ones of ``src``.
    out
        A tensor to overwrite and return. Its values take no part.
    reduce
        ``"sum"``, ``"add"``, ``"mean"``, ``"min"`` or ``"max"``.

    Returns
    -------
    result
        Of the dtype of ``src``. An empty run gives 0.
    """
    if reduce in ("sum", "add"):
        return segment_sum_csr(src, indptr, out)
    if reduce == "mean":
        return segment_mean_csr(src, indptr, out)
    if reduce in ("min", "max"):
        groups = by_indptr(src.shape, indptr)
        return stored(extreme_value(groups, src, reduce, None, _blank(groups, src, reduce)), out)
    raise unknown(reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each run. The arguments are those of ``segment_csr``."""
    return stored(total(by_indptr(src.shape, indptr), src), out)


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each run, rounded toward zero for integers."""
    return stored(mean(by_indptr(src.shape, indptr), src, None, "trunc"), out)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The minimum of each run, and its position. See ``segment_max_csr``."""
    return _extreme(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The maximum of each run, and its position.

    As ``scatter_max`` with no ``out``, but a run of only NaN gives the lowest float.
    """
    return _extreme(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each row of ``src`` over its run of ``indptr``.

    The result ends at the last offset, or with ``out``. A row in no run is 0, or left in ``out``.
    """
    dim, size = last_axis(src.shape, indptr, "indptr"), runs(indptr)
    if src.shape[dim] != size:
        raise ValueError(f"indptr has {size} runs, but src has {src.shape[dim]} along axis {dim}")
    rows = max(size_of(indptr[..., -1:]) - 1, 0) if out is None else length_of(out, src.shape, dim)
    shape, index = resized(src.shape, dim, rows), run_of_each_row(indptr, rows)
    result = by_index(shape, index, dim, size, mode="drop").spread(src)
    if out is None:
        return result
    check_out(out, shape, src.dtype)
    inside = (index >= 0) & (index < size)
    return out.copy_(torch.where(inside[(..., *[None] * (src.ndim - dim - 1))], result, out))


def _extreme(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    groups = by_indptr(src.shape, indptr)
    values, positions = extreme(groups, src, reduce, None, _blank(groups, src, reduce))
    return stored(values, out), positions


def _blank(groups: Groups, src: Tensor, reduce: str) -> Tensor:
    return torch.where(groups.counts() > 0, src.new_full((), limit(src.dtype, reduce)), 0)
