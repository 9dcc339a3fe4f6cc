"""The three ways to index an array, each checked and made a ``Layout``."""

from collections.abc import Callable
from typing import TypeAlias

from dindex._core.arrays import Array, Shape, require_known
from dindex._core.indexing import Layout, along
from dindex._core.opdef import ArrayMeta
from dindex._ops import options

Indices: TypeAlias = Array | ArrayMeta
#: Takes the shape of x, the indices, axis and batch_dims. Not every way has both of those.
Way: TypeAlias = Callable[[Shape, Indices, int, int], Layout]


def by_axis(shape: Shape, indices: Indices, axis: int, batch_dims: int) -> Layout:
    axis = options.axis_of(axis, len(shape))
    batch = _batch_axes(shape, indices, batch_dims, indices.ndim) if batch_dims else 0
    if batch > axis:
        raise ValueError(f"axis={axis} must come after the batch_dims={batch} batch axes")
    return along(shape, indices.shape[batch:], axis, batch)


def by_points(shape: Shape, indices: Indices, _: int, batch_dims: int) -> Layout:
    if not indices.ndim:
        raise ValueError("indices needs a last axis that holds each point's coordinates")
    require_known(indices.shape[-1])
    batch = _batch_axes(shape, indices, batch_dims, indices.ndim - 1)
    end = batch + indices.shape[-1]
    if end > len(shape):
        raise ValueError(
            f"indices has points of {indices.shape[-1]} coordinates, "
            f"but x has only {len(shape) - batch} axes to index"
        )
    result, spanned = indices.shape[:-1] + shape[end:], range(indices.ndim - 1)
    return Layout(shape, range(end), range(batch, end), range(batch), result, spanned, points=True)


def along_axis(shape: Shape, indices: Indices, axis: int, _: int) -> Layout:
    axis = options.axis_of(axis, len(shape))
    if indices.ndim != len(shape):
        raise ValueError(f"indices has shape {indices.shape}, but needs x's {len(shape)} axes")
    own = indices.shape
    if 1 not in shape and own[:axis] == shape[:axis] and own[axis + 1 :] == shape[axis + 1 :]:
        every = tuple(range(len(shape)))
        return Layout(shape, every, (axis,), every[:axis] + every[axis + 1 :], own, every)
    others = [k for k in range(len(shape)) if k != axis]
    # Where one index serves a whole axis of x, that axis simply passes through.
    passed = [k for k in others if indices.shape[k] == 1]
    batch = tuple(k for k in others if k not in passed and shape[k] != 1)
    if not options.agree([shape[k] for k in batch], [indices.shape[k] for k in batch]):
        raise ValueError(f"indices of shape {indices.shape} do not broadcast with x's {shape}")
    result = tuple(shape[k] if k in passed else n for k, n in enumerate(indices.shape))
    keyed = tuple(k for k in range(len(shape)) if k not in passed)
    return Layout(shape, keyed, (axis,), batch, result, keyed)


#: Each way, by the name of the gather that reads so.
WAYS: dict[str, Way] = {"gather": by_axis, "gather_nd": by_points, "take_along_axis": along_axis}


def _batch_axes(shape: Shape, indices: Indices, batch_dims: int, most: int) -> int:
    count = options.integer(batch_dims, "batch_dims")
    if not -most <= count <= min(most, len(shape)):
        raise ValueError(f"batch_dims={count} does not fit x {shape} and indices {indices.shape}")
    count += most * (count < 0)
    require_known(*shape[:count], *indices.shape[:count])
    if shape[:count] != indices.shape[:count]:
        raise ValueError(f"x {shape} and indices {indices.shape} differ within batch_dims={count}")
    return count
