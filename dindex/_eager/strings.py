"""Labels that are strings. Arrow hashes and sorts them, on the host."""

from typing import Any

import numpy as np

from dindex._core.arrays import Array, concrete, contiguous
from dindex._core.dtypes import INT64, DType

OBJECT = np.dtype(object)


def are_strings(dtype: DType) -> bool:
    return dtype.kind in "OSTU"


def factorize(labels: Array) -> tuple[Array, Array]:
    """Return the codes and the distinct values of flat strings, of a fixed width or objects."""
    import pyarrow as pa

    if labels.dtype == OBJECT:
        return encode(_to_arrow(labels))
    # Compared as bytes, since Arrow's own conversion would end each at its first NUL.
    data = pa.py_buffer(concrete(contiguous(labels)).view(np.uint8))
    coded = pa.Array.from_buffers(pa.binary(labels.itemsize), labels.size, [None, data])
    coded = coded.dictionary_encode()
    distinct = np.frombuffer(coded.dictionary.buffers()[1], labels.dtype, len(coded.dictionary))
    order = distinct.argsort()
    return renumbered(coded.indices, _inverse(order)), distinct[order]


def encode(column: Any) -> tuple[Array, Array]:
    """Return the codes of an Arrow column, and its sorted distinct values as objects."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.null_count == len(column):
        return np.full(len(column), -1, INT64), np.empty(0, OBJECT)
    coded = _unbounded(column).dictionary_encode()
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    # The bytes of UTF-8 have the order of its code points.
    order = pc.sort_indices(coded.dictionary)
    distinct = coded.dictionary.take(order).to_numpy(zero_copy_only=False)
    return renumbered(coded.indices, _inverse(order.to_numpy())), distinct


def renumbered(indices: Any, numbers: Array) -> Array:
    """Return ``numbers[indices]`` for the indices of an Arrow dictionary, and -1 for a null."""
    if indices.null_count:
        indices = indices.cast("int64").fill_null(-1)
    return np.append(concrete(numbers), -1)[indices.to_numpy()]


def is_opaque(arrow_type: Any) -> bool:
    """Return whether an Arrow type is ordered but has no NumPy dtype: strings, bytes, decimals."""
    from pyarrow import types

    kinds = "string large_string string_view binary large_binary binary_view fixed_size_binary"
    return any(getattr(types, f"is_{kind}")(arrow_type) for kind in [*kinds.split(), "decimal"])


def inferred(objects: Array) -> Any:
    """Convert flat objects to an Arrow column. ``None``, NaN, NaT and ``pd.NA`` are nulls."""
    import pyarrow as pa

    try:
        try:
            column = pa.array(objects, from_pandas=True)
        except OverflowError:
            # Arrow takes every Python integer for an int64, and would cut a float to fit.
            if any(isinstance(x, float) and x == x for x in concrete(objects)):
                raise
            column = pa.array(objects, pa.uint64(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise TypeError(f"labels must be all of one type, and fit it: {error}") from None
    if pa.types.is_binary(column.type) and any(isinstance(x, str) for x in concrete(objects)):
        raise TypeError("labels must be all of one type, but have both str and bytes")
    # Arrow cuts the hours off a time that follows a date, and the nanoseconds off any.
    if pa.types.is_temporal(column.type):
        for given, kept in zip(concrete(objects), column.to_pylist(), strict=True):
            if kept is not None and kept != given:
                raise TypeError(f"labels hold {given!r} as an object: convert them to datetime64")
    return column


def find(keys: Array, table: Array) -> Array:
    """Return the position of each object in a table of distinct ones, or -1."""
    import pyarrow.compute as pc

    found = pc.index_in(_to_arrow(keys), _to_arrow(table))
    return found.fill_null(-1).to_numpy().astype(INT64)


def _to_arrow(objects: Array) -> Any:
    column = inferred(objects)
    if column.null_count < len(column) and not is_opaque(column.type):
        raise TypeError(
            f"lazy labels of dtype object must be strings, but hold {column.type}: "
            "convert them with astype"
        )
    return column


def _unbounded(column: Any) -> Any:
    """Cast ``column`` to a type that Arrow can sort, and that holds more than 2 GiB."""
    import pyarrow as pa

    if pa.types.is_decimal(column.type):
        return column.cast(pa.decimal256(column.type.precision, column.type.scale))
    return column.cast(pa.large_string() if "string" in str(column.type) else pa.large_binary())


def _inverse(order: Array) -> Array:
    places = np.empty(order.size, INT64)
    places[concrete(order)] = np.arange(order.size)
    return places
