"""The standard deviation, and the functions of exponentials."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dindex.torch.compat._groups import Groups
from dindex.torch.compat._reducers import best, grouped, total, widened

# What torch_scatter adds to the divisor of a variance.
_DIVISOR_EPS = 1e-6


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each group, and 0 for one of fewer than two elements.

    The arguments are those of ``scatter``; ``unbiased`` divides by the count less one. The squared
    deviations are added to ``out``, and the result is a new tensor that is made from those sums.
    """
    if not src.is_floating_point():
        src = src / 1
    groups = grouped(src, index, dim, out, dim_size)
    counts = groups.counts()
    squares = groups.reduce(widened(src), "var", fill_value=0) * counts
    if out is not None:
        squares = widened(out.add_(squares))
    divisor = (counts - 1 if unbiased else counts).clamp(min=1).to(squares.dtype) + _DIVISOR_EPS
    # The root has no finite slope at 0, which would make the group's gradient NaN.
    flat = squares == 0
    return (squares / divisor).masked_fill(flat, 1).sqrt().masked_fill(flat, 0).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials.

    The arguments are those of ``scatter``; ``eps`` is added to a sum whose largest term is 1. NaN
    is skipped, and +inf gives the largest finite value. A group with nothing above −inf gives 0,
    or keeps its value in ``out``.
    """
    _need_floats(src, "scatter_logsumexp")
    groups = grouped(src, index, dim, out, dim_size)
    shifted, peak, empty = _shifted(groups, src, eps)
    sums = total(groups, shifted.masked_fill(shifted.isnan(), -math.inf).exp())
    result = (sums + eps).masked_fill(sums == 0, 1).log() + peak
    if out is None:
        return result.to(src.dtype).nan_to_num()
    # Autograd keeps the earlier values, so they must not be the memory that is overwritten.
    earlier = out.to(result.dtype, copy=True)
    return out.copy_(torch.where(empty, out, result.logaddexp(earlier).to(src.dtype).nan_to_num()))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of ``src``. See ``scatter``."""
    _need_floats(src, "scatter_softmax")
    result = grouped(src, index, dim, None, dim_size).softmax(src)
    # The backward reads this tensor, and callers may change theirs in place.
    return result.to(src.dtype, copy=result.requires_grad)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of ``scatter_softmax``. ``eps`` is as in ``scatter_logsumexp``."""
    _need_floats(src, "scatter_log_softmax")
    groups = grouped(src, index, dim, None, dim_size)
    shifted = _shifted(groups, src, eps)[0]
    return (shifted - groups.spread((total(groups, shifted.exp()) + eps).log())).to(src.dtype)


def _shifted(groups: Groups, src: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """``src`` less its group's peak; the peaks; and which are 0 for want of a value above −inf."""
    src = widened(src)
    # The peak cancels out of the gradient, but for the share of `eps` in a sum.
    peak = best(groups, src if eps > torch.finfo(src.dtype).eps else src.detach(), "max")
    empty = peak == -math.inf
    peak = peak.masked_fill(empty, 0)
    return src - groups.spread(peak), peak, empty


def _need_floats(src: Tensor, name: str) -> None:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating point values, but src is {src.dtype}")
