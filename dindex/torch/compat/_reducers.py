"""torch_scatter's answers for each reducer. A value in ``out`` takes part, and is replaced."""

from __future__ import annotations

import math

import torch
from torch import Tensor

import dindex.torch as dt
from dindex.torch.compat._groups import Groups, by_index, check_out, length_of


def grouped(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    *,
    sorted: bool = False,
) -> Groups:
    """The groups of a call's arguments. The length of ``out`` overrides ``dim_size``."""
    size = dim_size if out is None else length_of(out, src.shape, dim)
    groups = by_index(src.shape, index, dim, size, sorted=sorted)
    if out is not None:
        check_out(out, groups.reduced_shape, src.dtype)
    return groups


def stored(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    check_out(out, tuple(result.shape), result.dtype)
    return out.copy_(result)


def total(groups: Groups, src: Tensor, out: Tensor | None = None) -> Tensor:
    sums = groups.reduce(src, "sum").to(src.dtype)
    return sums if out is None else out.add_(sums)


def product(groups: Groups, src: Tensor, out: Tensor | None) -> Tensor:
    products = groups.reduce(src, "prod").to(src.dtype)
    return products if out is None else out.mul_(products)


def mean(groups: Groups, src: Tensor, out: Tensor | None, rounding: str) -> Tensor:
    """``out`` adds to the sum, but not to the count. ``rounding`` is for integers."""
    if src.is_floating_point() or src.is_complex():
        means = groups.reduce(src, "mean", fill_value=0)
        if out is None:
            return means
        counts = groups.counts().clamp(min=1)
        return stored((widened(out) / counts + means).to(src.dtype), out)
    sums = groups.reduce(src, "sum").long()
    sums = sums if out is None else sums + out
    return stored(sums.div(groups.counts().clamp(min=1), rounding_mode=rounding).to(src.dtype), out)


def extreme(
    groups: Groups, src: Tensor, reduce: str, out: Tensor | None, blank: Tensor | int = 0
) -> tuple[Tensor, Tensor]:
    """Each group's extreme and its position, or else ``blank`` and the length of the axis."""
    values, positions = _picked(groups, src, reduce)
    if out is None:
        values = torch.where(wins := positions >= 0, values, blank)
    else:
        values, wins = _contest(values, reduce, out)
    return values, torch.where(wins, positions, src.shape[groups.dim])


def extreme_value(
    groups: Groups, src: Tensor, reduce: str, out: Tensor | None, blank: Tensor | int = 0
) -> Tensor:
    """The first result of ``extreme``."""
    if out is not None:
        return _contest(best(groups, src, reduce), reduce, out)[0]
    if not src.is_floating_point():
        return best(groups, src, reduce, 0)
    # NaN is skipped, so unlike an infinity it can only mean that the group has no value.
    values = best(groups, src, reduce, math.nan)
    return torch.where(values.isnan(), blank, values)


def best(groups: Groups, src: Tensor, reduce: str, empty: float | None = None) -> Tensor:
    """dindex's extreme with ``skipna``, but the first of a tie gets the whole gradient."""
    if src.requires_grad and torch.is_grad_enabled():
        return _picked(groups, src, reduce, empty)[0]
    return groups.reduce(src, reduce, skipna=True, fill_value=empty)


def limit(dtype: torch.dtype, reduce: str) -> float:
    """Return the finite value that is furthest from winning a minimum or maximum."""
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return info.max if reduce == "min" else info.min


def widened(x: Tensor) -> Tensor:
    """In at least float32, which a count cannot overflow."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unknown(reduce: str, *more: str) -> ValueError:
    names = ", ".join(("sum", "add", *more, "mean", "min", "max"))
    return ValueError(f"reduce must be one of {names}, not {reduce!r}")


def _picked(
    groups: Groups, src: Tensor, reduce: str, empty: float | None = None
) -> tuple[Tensor, Tensor]:
    positions = groups.positions(src, f"arg{reduce}")
    if empty is None:
        empty = limit(src.dtype, reduce) * (math.inf if src.is_floating_point() else 1)
    values = dt.take_along_axis(
        src, positions, groups.dim, mode="fill", fill_value=empty, wrap_negative=False
    )
    return values.contiguous(), positions


def _contest(values: Tensor, reduce: str, out: Tensor) -> tuple[Tensor, Tensor]:
    wins = values < out if reduce == "min" else values > out
    return stored(torch.where(wins, values, out), out), wins
