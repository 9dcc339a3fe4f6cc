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
    is skipped. A group with nothing else gives 0, or keeps its value in ``out``.
    """
    _need_floats(src, "scatter_logsumexp")
    groups = grouped(src, index, dim, out, dim_size)
    shifted, peak = _shifted(groups, src, eps)
    empty = peak.isnan()
    sums = total(groups, shifted.masked_fill(shifted.isnan(), -math.inf).exp())
    result = (sums + eps).masked_fill(sums == 0, 1).log() + peak.masked_fill(empty, 0)
    # An infinite answer has no slope.
    result = torch.where(peak.isinf(), peak.detach(), result)
    if out is None:
        return result.to(src.dtype)
    # Autograd keeps the earlier values, so they must not be the memory that is overwritten.
    earlier = out.to(result.dtype, copy=True)
    # The gradient of logaddexp is NaN where two infinities meet, even if that answer is not taken.
    stays = empty | (peak == -math.inf)
    joined = result.masked_fill(stays, 0).logaddexp(earlier)
    return out.copy_(torch.where(stays, out, joined.to(src.dtype)))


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


def _shifted(groups: Groups, src: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return ``src`` less its group's peak, and the peaks, which are NaN for empty groups."""
    src = widened(src)
    # The peak cancels out of the gradient, but for the share of `eps` in a sum.
    peak = best(groups, src if eps > torch.finfo(src.dtype).eps else src.detach(), "max", math.nan)
    return src - groups.spread(torch.where(peak > -math.inf, peak, 0)), peak


def _need_floats(src: Tensor, name: str) -> None:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating point values, but src is {src.dtype}")
