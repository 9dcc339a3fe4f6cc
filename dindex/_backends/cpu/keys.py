"""The keys of values, laid out so that those of each cell stand together."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import kind_of, view
from dindex._backends.cpu.segments import Grouped, groups_of, row_at, run_of
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT64, DType
from dindex._spec.ordering import Coding, key_dtype
from dindex._spec.segments import Groups, SegmentIndex

#: This many rows stay in the cache while one column after another is read from them.
_TILE_ROWS = 256


class Cells(NamedTuple):
    """Keys and their groups, as a loop reads them."""

    keys: Memory
    rows: int
    width: int
    groups: Grouped


def cells_of(keys: Array, groups: Groups) -> Cells:
    (width, rows), (offsets, order, _) = keys.shape, groups
    kind, entries = (0, rows) if order is None else (kind_of(order.dtype), order.size)
    return Cells(keys, rows, width, Grouped(offsets, offsets.size - 1, order, kind, entries))


def group(index: SegmentIndex, stable: bool) -> Groups:
    """A counting sort on one thread is always stable."""
    return groups_of(index)


def keys(values: Array, groups: Groups, coding: Coding) -> tuple[Array, Array]:
    dtype, (rows, width) = key_dtype(values.dtype), values.shape
    bits = np.require(values.view(f"u{values.itemsize}"), dtype, "A")
    out, nans = np.empty((width, rows), dtype), np.zeros((width, groups.offsets.size - 1), INT64)
    _coder(dtype)(bits, *concrete(bits).strides, coding, cells_of(out, groups), nans)
    return out, nans


@step
def _ascending(bits: Any, coding: Coding) -> Any:
    key = type(bits)
    sign = key(1 << coding.sign_place - 1 if coding.sign_place else 0)
    if not coding.infinity:
        return key(key(bits ^ sign) - key(coding.is_date))
    magnitude = key(bits & key(sign - key(1)))
    number = key(sign - magnitude) if bits >= sign else key(sign + magnitude)
    return key(-1) if magnitude > key(coding.infinity) else number


@cache
def _coder(dtype: DType) -> Callable[..., None]:
    def code(
        values: Memory, row_step: int, column_step: int, coding: Coding, cells: Cells, nans: Memory
    ) -> None:
        key, groups, out = dtype.type, cells.groups, view(cells.keys, dtype)
        flip, shift = key(-coding.descending), key(coding.nan_last)
        for segment in range(groups.size):
            start, stop = run_of(groups, segment)
            for first in range(start, stop, _TILE_ROWS):
                for column in range(cells.width):
                    found, own = 0, values + column * column_step
                    for i in range(first, min(first + _TILE_ROWS, stop)):
                        bits = view(own + row_at(groups, i) * row_step, dtype)[0]
                        ascending = _ascending(bits, coding)
                        found += ascending == key(-1)
                        out[column * cells.rows + i] = key(ascending ^ flip) - shift
                    if found and (coding.infinity or coding.is_date):
                        view(nans, INT64)[column * groups.size + segment] += found

    return loop(code)
