"""Convert Arrow's lists and tensors to the rows of a NumPy array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = (
    pa.FixedSizeListType,
    pa.ListType,
    pa.LargeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, _LISTS) and not pa.types.is_map(arrow_type)


def row_shape(arrow_type: pa.DataType, values: pa.Array | None = None) -> tuple[int | None, ...]:
    """Return the shape of a row, with ``None`` for a length that neither argument shows."""
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        return tuple(arrow_type.shape[axis] for axis in _axes(arrow_type))
    if isinstance(arrow_type, pa.BaseExtensionType):
        return row_shape(arrow_type.storage_type, None if values is None else values.storage)
    if not is_list(arrow_type):
        return ()
    size = getattr(arrow_type, "list_size", None)
    if values is not None:
        size = pc.max(pc.list_value_length(values)).as_py() if size is None else size
        values = values.flatten()
    return size, *row_shape(arrow_type.value_type, values)


def rows_to_numpy(
    values: pa.Array,
    shape: tuple[int, ...],
    convert: Callable[[pa.Array], Any],
    check: Callable[[pa.Array], None] = lambda _: None,
) -> np.ndarray:
    """Return rows of ``shape``, from what ``convert`` makes of their flat values.

    A null list stands for a row of nulls. ``check`` sees each level of lists or tensors first.
    """
    arrow_type, count = values.type, len(values)
    if not shape:
        return convert(values)
    check(values)
    if count and values.null_count == count:
        return convert(pa.nulls(count * math.prod(shape))).reshape(count, *shape)
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        stored = tuple(arrow_type.shape)
        if (own := row_shape(arrow_type)) != shape:
            raise ValueError(f"the tensors have shape {own}, not {shape}")
        rows = rows_to_numpy(values.storage, (math.prod(shape),), convert)
        return rows.reshape(count, *stored).transpose(0, *np.add(_axes(arrow_type), 1))
    if isinstance(values, pa.ExtensionArray):
        return rows_to_numpy(values.storage, shape, convert, check)

    if getattr(arrow_type, "list_size", None) != shape[0]:
        lengths = pc.list_value_length(values).drop_null().unique().to_pylist()
        if others := set(lengths) - {shape[0]}:
            raise ValueError(
                f"the lists are of unequal length ({shape[0]} and {min(others)}): pad them to one"
            )
    items = values.flatten()
    if values.null_count:
        # A null list has no items.
        absent = values.is_null().to_numpy(zero_copy_only=False).repeat(shape[0])
        items = items.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
    rows = rows_to_numpy(items, shape[1:], convert, check)
    return rows.reshape(count, shape[0], *rows.shape[1:])


def _axes(tensor: pa.FixedShapeTensorType) -> Sequence[int]:
    """Return the stored axis behind each axis of a tensor."""
    return tensor.permutation or range(len(tensor.shape))
