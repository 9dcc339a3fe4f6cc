"""The three ways to index an array, each as rows of that array and a place for them in a result.

A gather pulls those rows, and a scatter or a gather's gradient pushes to them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dindex import _blocks
from dindex._blocks.checks import locate
from dindex._ops import options
from dindex._ops.inputs import Engine
from dindex._spec.arrays import Array, is_lazy, require_known
from dindex._spec.dtypes import INT64
from dindex._spec.errors import IndexRangeError
from dindex._spec.indexing import Address, Here, Lookup
from dindex._spec.terms import Reach

Shape = tuple[int, ...]


class Layout(NamedTuple):
    x_shape: Shape
    #: The axes of ``x`` that merge into rows. Its other axes pass into the result, in order.
    keyed: Sequence[int]
    #: Those of them that the indices name, and for batch axes, the result's axis to follow.
    indexed: Sequence[int]
    batch: dict[int, int]
    #: The result's shape, and those of its axes that come from the indices.
    shape: Shape
    spanned: Sequence[int]
    #: Whether the last axis of the indices holds the components of points.
    points: bool = False

    @property
    def spanned_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.spanned)

    @property
    def keyed_shape(self) -> Shape:
        return tuple(self.x_shape[axis] for axis in self.keyed)

    def rows(self, e: Engine, indices: Array, lookup: Lookup) -> tuple[Array, Lookup]:
        """Flat indices of the merged rows, and how they are to be looked up."""
        flat = e.to_rows(indices, range(indices.ndim - self.points))
        if len(self.keyed) == len(self.indexed) == 1 and not self.points:
            return flat, lookup
        require_known(*self.keyed_shape, *(self.spanned_shape if self.batch else ()))
        indexed = tuple((self.x_shape[axis], self._stride(axis)) for axis in self.indexed)
        batch = tuple((self._period(a), self.x_shape[a], self._stride(a)) for a in self.batch)
        args = flat, Address(math.prod(self.keyed_shape), indexed, batch), lookup, Here.FIRST
        located = Lookup("fill", lookup.fill) if lookup.mode == "fill" else Lookup()
        if not is_lazy(flat):
            # Concrete rows tell a graph which chunks it needs. Its errors wait for compute.
            try:
                return _blocks.rowwise(locate, INT64, *args), located
            except IndexRangeError:
                if e is _blocks:
                    raise
        return e.rowwise(locate, INT64, *args, ndim=1), located

    @property
    def reach(self) -> Reach | None:
        """Leading batch axes keep a run of indices within a run of rows."""
        leading = None
        for axis, source in zip(self.keyed, self.spanned, strict=False):
            if self.batch.get(axis) != source:
                break
            leading = axis
        if leading is None:
            return None
        return batch_reach(self._period(leading), self._stride(leading))

    def _stride(self, axis: int) -> int:
        return math.prod(self.x_shape[k] for k in self.keyed if k > axis)

    def _period(self, axis: int) -> int:
        return math.prod(self.shape[k] for k in self.spanned if k > self.batch[axis])


def batch_reach(period: int, stride: int) -> Reach:
    """For indices in batches of ``period``, each of which keeps to its own ``stride`` rows."""
    return lambda start, stop: (start // period * stride, -(-stop // period) * stride - 1)


def by_axis(shape: Shape, indices: Array, axis: int, batch_dims: int = 0) -> Layout:
    axis = options.axis_of(axis, len(shape))
    batch = _batch_axes(shape, indices, batch_dims, indices.ndim)
    if len(batch) > axis:
        raise ValueError(f"axis={axis} must come after the batch_dims={len(batch)} batch axes")
    own = indices.shape[len(batch) :]
    result = shape[:axis] + own + shape[axis + 1 :]
    spanned = [*batch, *range(axis, axis + len(own))]
    return Layout(shape, [*batch, axis], [axis], batch, result, spanned)


def by_points(shape: Shape, indices: Array, batch_dims: int = 0) -> Layout:
    if not indices.ndim:
        raise ValueError("indices needs a last axis that holds each point's coordinates")
    require_known(indices.shape[-1])
    batch = _batch_axes(shape, indices, batch_dims, indices.ndim - 1)
    end = len(batch) + indices.shape[-1]
    if end > len(shape):
        raise ValueError(
            f"indices has points of {indices.shape[-1]} coordinates, "
            f"but x has only {len(shape) - len(batch)} axes to index"
        )
    result, spanned = indices.shape[:-1] + shape[end:], range(indices.ndim - 1)
    return Layout(shape, range(end), range(len(batch), end), batch, result, spanned, points=True)


def along_axis(shape: Shape, indices: Array, axis: int) -> Layout:
    axis = options.axis_of(axis, len(shape))
    if indices.ndim != len(shape):
        raise ValueError(f"indices has shape {indices.shape}, but needs x's {len(shape)} axes")
    others = [k for k in range(len(shape)) if k != axis]
    # Where one index serves a whole axis of x, that axis simply passes through.
    passed = [k for k in others if indices.shape[k] == 1]
    batch = {k: k for k in others if k not in passed and shape[k] != 1}
    if not options.agree([shape[k] for k in batch], [indices.shape[k] for k in batch]):
        raise ValueError(f"indices of shape {indices.shape} do not broadcast with x's {shape}")
    result = tuple(shape[k] if k in passed else n for k, n in enumerate(indices.shape))
    keyed = [k for k in range(len(shape)) if k not in passed]
    return Layout(shape, keyed, [axis], batch, result, keyed)


def _batch_axes(shape: Shape, indices: Array, batch_dims: int, most: int) -> dict[int, int]:
    count = options.integer(batch_dims, "batch_dims")
    if not -most <= count <= min(most, len(shape)):
        raise ValueError(f"batch_dims={count} does not fit x {shape} and indices {indices.shape}")
    count += most * (count < 0)
    require_known(*shape[:count], *indices.shape[:count])
    if shape[:count] != indices.shape[:count]:
        raise ValueError(f"x {shape} and indices {indices.shape} differ within batch_dims={count}")
    return {k: k for k in range(count)}
