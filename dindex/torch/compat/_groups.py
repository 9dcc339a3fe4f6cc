"""From an index that broadcasts, or an ``indptr``, to the segment ids of whole rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import dindex.torch as dt


class Groups:
    """The groups along ``dim`` of a tensor of ``shape``, ``size`` of them in each batch.

    ``ids`` labels only ``axes``: ``dim``, and those along which the index varies. On every other
    axis the rows stay whole. The segments are the places of the result on ``axes``, flattened.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dim: int,
        size: int,
        axes: list[int],
        ids: Tensor | dt.Segments,
        **options: Any,
    ) -> None:
        self.shape, self.dim, self.size, self.axes = tuple(shape), dim, size, axes
        self.ids, self.options = ids, options
        self.segments = size if len(axes) == 1 else math.prod(self.grid)
        self.together = axes if len(axes) == 1 else list(range(axes[0], axes[0] + len(axes)))

    @property
    def reduced_shape(self) -> tuple[int, ...]:
        return resized(self.shape, self.dim, self.size)

    @property
    def grid(self) -> list[int]:
        return [self.reduced_shape[axis] for axis in self.axes]

    def reduce(self, src: Tensor, reduce: str, **options: Any) -> Tensor:
        result = dt.segment_reduce(
            self._joined(src),
            self.ids,
            self.segments,
            reduce=reduce,
            axis=self.axes[0],
            **self.options,
            **options,
        )
        if len(self.axes) > 1:
            result = torch.unflatten(result, self.axes[0], self.grid)
        return self._parted(result)

    def positions(self, src: Tensor, reduce: str) -> Tensor:
        """The ``argmin`` or ``argmax`` along ``dim``, NaN aside, and −1 where there is none."""
        flat = self.reduce(src.detach(), reduce, skipna=True)
        if len(self.axes) == 1 or src.numel() == 0:
            return flat
        step = math.prod([self.shape[axis] for axis in self.axes if axis > self.dim])
        return torch.where(flat < 0, flat, flat // step % self.shape[self.dim])

    def counts(self) -> Tensor:
        """The sizes of the groups, in a shape that broadcasts to a reduction's."""
        counts = dt.segment_ranges(self.ids, self.segments, **self.options)[1]
        return counts.view([n if a in self.axes else 1 for a, n in enumerate(self.reduced_shape)])

    def softmax(self, src: Tensor) -> Tensor:
        rows = self._joined(src)
        return self._parted(dt.segment_softmax(rows, self.ids, self.segments, axis=self.axes[0]))

    def spread(self, values: Tensor) -> Tensor:
        """Give each element its group's value, or 0 if it is in none."""
        rows = self._joined(values).flatten(self.together[0], self.together[-1])
        outside = _outside(self.options["mode"], 0)
        return self._parted(dt.gather(rows, self.ids, self.axes[0], **outside))

    def _joined(self, x: Tensor) -> Tensor:
        return x if self.axes == self.together else x.movedim(self.axes, self.together)

    def _parted(self, x: Tensor) -> Tensor:
        x = x if self.axes == self.together else x.movedim(self.together, self.axes)
        # Callers of torch_scatter take views of its results.
        return x.contiguous()


def by_index(
    shape: Sequence[int],
    index: Tensor,
    dim: int,
    size: int | None,
    *,
    sorted: bool = False,
    mode: str = "raise",
) -> Groups:
    """Group by an index that lies along ``dim`` if it is 1-d, and else along the leading axes."""
    dim = axis_of(shape, dim)
    axes, ids = _compact(index, shape, dim, "index")
    if size is None:
        size = size_of(ids)
    elif size < 0:
        raise ValueError(f"dim_size must not be negative, but is {size}")
    if len(axes) > 1:
        # Adding an offset instead would turn a bad index into a good one of the next batch.
        grid = [size if axis == dim else shape[axis] for axis in axes]
        places = torch.arange(math.prod(grid), device=ids.device).view(grid)
        ids = dt.take_along_axis(places, ids, axes.index(dim), **_outside(mode, -1))
    return Groups(shape, dim, size, axes, ids, sorted=sorted, mode=mode)


def by_indptr(shape: Sequence[int], indptr: Tensor) -> Groups:
    """Group by offsets along the last axis of ``indptr``. Rows outside them are in no group."""
    dim, size = last_axis(shape, indptr, "indptr"), runs(indptr)
    axes, offsets = _compact(indptr, resized(shape, dim, indptr.shape[-1]), dim, "indptr")
    if len(axes) > 1 or size == 0:
        return by_index(shape, run_of_each_row(indptr, shape[dim]), dim, size, mode="drop")
    return Groups(shape, dim, size, axes, dt.Segments.from_offsets(offsets, rows=shape[dim]))


def run_of_each_row(indptr: Tensor, rows: int) -> Tensor:
    """The index that ``indptr`` stands for, out of range for the rows before and after it."""
    try:
        starts = by_index(indptr.shape, indptr, -1, rows + 1, sorted=True).counts()
    except (IndexError, ValueError) as error:
        raise ValueError(f"indptr must lie from 0 to {rows}, and never decrease") from error
    return starts[..., :rows].cumsum(-1) - 1


def size_of(index: Tensor) -> int:
    """The least length that has a place for every value of ``index``."""
    return max(int(index.max()) + 1, 0) if index.numel() else 0


def runs(indptr: Tensor) -> int:
    return max(indptr.shape[-1] - 1, 0)


def axis_of(shape: Sequence[int], dim: int) -> int:
    if not -len(shape) <= dim < len(shape):
        raise IndexError(f"dim {dim} is out of range for src of shape {tuple(shape)}")
    return dim % len(shape)


def last_axis(shape: Sequence[int], index: Tensor, name: str) -> int:
    """The axis that the COO and CSR functions work along."""
    if not 1 <= index.ndim <= len(shape):
        raise ValueError(f"{name} must have 1 to {len(shape)} axes, as src has, not {index.ndim}")
    return index.ndim - 1


def resized(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def length_of(out: Tensor, shape: Sequence[int], dim: int) -> int:
    """The length of ``out`` along ``dim``, whose other axes must be those of ``shape``."""
    dim = axis_of(shape, dim)
    if out.ndim != len(shape) or out.shape != resized(shape, dim, out.shape[dim]):
        raise ValueError(
            f"out has the shape {tuple(out.shape)}, but may differ from src's {tuple(shape)} "
            f"only along axis {dim}"
        )
    return out.shape[dim]


def check_out(out: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if out.shape != shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out is {out.dtype}, but the result is {dtype}")


def _compact(index: Tensor, shape: Sequence[int], dim: int, name: str) -> tuple[list[int], Tensor]:
    """The axes of ``shape`` that ``index`` needs once it is broadcast, and its values on those."""
    if index.ndim == 1 and index.shape[0] == shape[dim] and 0 not in shape:
        return [dim], index
    before = dim if index.ndim == 1 else 0
    aligned = [1] * before + list(index.shape) + [1] * (len(shape) - before - index.ndim)
    if len(aligned) > len(shape) or any(
        have != 1 and have != want for have, want in zip(aligned, shape, strict=True)
    ):
        raise ValueError(
            f"{name} of shape {tuple(index.shape)} is read as {tuple(aligned)}, "
            f"which does not broadcast to {tuple(shape)}"
        )
    index = index.view(aligned).expand(shape)
    axes = [
        axis
        for axis, n in enumerate(shape)
        if axis == dim or n == 0 or (n > 1 and index.stride(axis) != 0)
    ]
    return axes, index[tuple(slice(None) if axis in axes else 0 for axis in range(len(shape)))]


def _outside(mode: str, fill_value: int) -> dict[str, Any]:
    """The options of a gather that treats its indices as segment ids of this mode."""
    if mode == "raise":
        return {"wrap_negative": False}
    return {"wrap_negative": False, "mode": "fill", "fill_value": fill_value}
