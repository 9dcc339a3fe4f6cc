"""Looking up and running a back end's programs on NumPy or CuPy arrays."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVarTuple

from dindex._core.address import Address, Strided, address
from dindex._core.arrays import Array, Shape, device_of, packed_strides
from dindex._core.dtypes import DType
from dindex._core.indexing import Layout, Lookup, along
from dindex._core.operands import describe_rows, describe_segments, with_csr
from dindex._core.programs import (
    NULL,
    RowsMeta,
    SegmentProgram,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._core.segments import RowSource, SegmentIndex
from dindex._kernels import Backend

Options = TypeVarTuple("Options")


def run_over_segments(
    backend: Backend,
    planner: Callable[[*Options, RowsMeta, SegmentsMeta], SegmentProgram],
    options: tuple[*Options],
    source: RowSource,
    index: SegmentIndex,
    out: Array,
    g: Array | None = None,
) -> None:
    """Run the program of a planner on operands that are as ``Backend`` asks for them."""
    pointer = backend.pointer
    rows_meta, rows = describe_rows(source, pointer)
    meta, segments = describe_segments(index, pointer)
    program = program_for(device_of(out), planner, *options, rows_meta, meta)
    if program.uses_csr:
        groups = backend.groups_of(index)
        segments = with_csr(segments, groups, pointer)
    program(backend.context(), rows, segments, pointer(out), NULL if g is None else pointer(g))


def address_of(
    layout: Layout, lookup: Lookup, x: Any, indices: Any, other: Any, misalignment: int
) -> tuple[Address, int, int]:
    """Return the key of a gather's or a scatter's program, and its two run-time lengths."""
    is_flat = indices.ndim == 1
    if layout.keyed == (0,) and not layout.points and (is_flat or _are_contiguous(indices, other)):
        count, shape = indices.size, x.shape
        stride, other_strides = (
            (indices.strides[0], other.strides) if is_flat else (indices.itemsize, None)
        )
        where = row_address(
            lookup, x.dtype, shape[1:], x.strides, size_class(shape[0]), indices.dtype, stride,
            size_class(count), other_strides, misalignment,
        )  # fmt: skip
        return where, count, shape[0]
    # Batch sizes share a cache entry: the address is found for two samples, and then scaled.
    x_shape, (_, keyed, indexed, batch, shape, spanned, points) = x.shape, layout
    small = (
        _at_most_two_samples(x_shape),
        keyed,
        indexed,
        batch,
        _at_most_two_samples(shape),
        spanned,
        points,
    )
    given = (
        lookup, x.dtype, x.strides, indices.dtype, _at_most_two_samples(indices.shape),
        indices.strides, other.strides, misalignment,
    )  # fmt: skip
    outer, with_lengths = any_address(small, *given)
    if outer == 1:  # With only one point, the first axis may be its columns.
        outer, with_lengths = any_address(layout, *given)
    elif shape[0] > 1:
        outer = outer // 2 * shape[0]
    length = x_shape[indexed[0]] if indexed else 1
    return with_lengths(size_class(outer), size_class(length)), outer, length


@lru_cache(256)
def row_address(
    lookup: Lookup, dtype: DType, row: Shape, strides: Shape | None, length: int, indices: DType,
    index_stride: int, count: int, other_strides: Shape | None, misalignment: int,
) -> Address:  # fmt: skip
    """Return the address of flat indices along axis 0. ``length`` and ``count`` are size classes.

    Strides of ``None`` are those of a contiguous array.
    """
    # An axis of length 1 would be left out, and this one must stay the outermost.
    x, shape = (length, *row), (max(count, 2), *row)
    return address(
        along(x, shape[:1], 0), lookup,
        Strided(dtype, x, strides or packed_strides(x, dtype.itemsize)),
        Strided(indices, shape[:1], (index_stride,)),
        other_strides or packed_strides(shape, dtype.itemsize), _alignment(misalignment),
    )  # fmt: skip


@lru_cache(256)
def any_address(
    fields: tuple[Any, ...], lookup: Lookup, dtype: DType, strides: Shape, index_dtype: DType,
    index_shape: Shape, index_strides: Shape, other_strides: Shape, misalignment: int,
) -> tuple[int, Callable[[int, int], Address]]:  # fmt: skip
    """Work out the address of any layout. ``fields`` is a ``Layout``, or a plain tuple like one.

    Return the length of its outermost axis, and a cached function that gives the address for other
    run-time lengths.
    """
    layout, indices = Layout(*fields), Strided(index_dtype, index_shape, index_strides)
    x = Strided(dtype, layout.x_shape, strides)
    where = address(layout, lookup, x, indices, other_strides, _alignment(misalignment))
    return where.axes[0].length, cache(where.with_lengths)


def _at_most_two_samples(shape: Shape) -> Shape:
    return (2, *shape[1:]) if shape and shape[0] > 2 else shape


def _are_contiguous(*arrays: Any) -> bool:
    return all(x.flags.c_contiguous for x in arrays)


def _alignment(misalignment: int) -> int:
    return misalignment & -misalignment or 16
