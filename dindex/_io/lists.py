"""Read a Parquet column of lists of any length as their lengths and their items, as in CSR."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dindex._interop.arrow import is_list
from dindex._io import columns
from dindex._io.layout import Reader, ReadPlan, refuse_nulls
from dindex._io.parquet import Column, batches_by_size
from dindex._io.row_groups import BATCH, Part, in_file, read_groups

#: Row groups, each as its file's part of the column and its number there.
_Groups = list[tuple[Part, int]]


def holds_lists(column: Column) -> bool:
    """Tell whether each row is a list. A file with nothing but nulls may give them no type."""
    types = [part.type for part in column.parts if not pa.types.is_null(part.type)]
    return bool(types) and all(map(is_list, types))


class ListColumn:
    """A column of lists, cut into chunks by the number of its items. A null list is empty."""

    def __init__(self, column: Column, as_rows: ReadPlan) -> None:
        """``as_rows`` is the plan that would read lists of one length, as rows."""
        self._column, self._as_rows = column, as_rows
        self._item_shape = tuple(map(sum, as_rows.chunks[2:]))
        sizes = [[8 * n for n in part.group_values] for part in column.parts]
        self._batches = batches_by_size(sizes)
        #: Parquet counts each item, and each list that has none.
        self.most_items = sum(sum(part.group_values) for part in column.parts)

    def plan_lengths(self) -> ReadPlan:
        readers: list[Reader] = [
            partial(_read_lengths, self._column.groups(batch)) for batch in self._batches
        ]
        return ReadPlan(
            np.dtype(np.int64), (tuple(map(self._column.rows, self._batches)),), readers
        )

    def plan_items(self, counts: Sequence[int]) -> ReadPlan:
        """Plan to read the items, given how many there are in each chunk of the lengths."""
        convert = partial(columns.to_numpy, as_type=self._column.value_type, shape=self._item_shape)
        readers: list[Reader] = [
            partial(
                _read_items, self._column.groups(batch), convert, (count, *self._item_shape),
                self._as_rows.dtype,
            )
            for batch, count in zip(self._batches, counts, strict=True)
        ]  # fmt: skip
        chunks = (tuple(counts), *self._as_rows.chunks[2:])
        return self._as_rows._replace(chunks=chunks, readers=readers)


def _read_lengths(groups: _Groups, masked: bool) -> np.ndarray:
    pieces = [np.empty(0, np.int64)]
    for part, n in groups:
        for lists in _read_lists(part, n):
            if pa.types.is_null(lists.type):
                pieces.append(np.zeros(len(lists), np.int64))
            else:
                pieces.append(pc.list_value_length(lists).fill_null(0).to_numpy())
    return np.concatenate(pieces)


def _read_items(
    groups: _Groups,
    convert: Callable[[pa.Array], np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    masked: bool,
) -> np.ndarray:
    chunk = np.ma.masked_array(np.empty(shape, dtype), False) if masked else np.empty(shape, dtype)
    end = 0
    for part, n in groups:
        for lists in () if pa.types.is_null(part.type) else _read_lists(part, n):
            if not len(items := lists.flatten()):
                continue
            with in_file(part):
                piece = convert(items)
            if not masked and np.ma.is_masked(piece):
                raise refuse_nulls(f"in {part}")
            if (end := end + len(piece)) <= len(chunk):
                chunk[end - len(piece) : end] = piece
    if end != len(chunk):
        raise ValueError("a file has changed since its lists were counted")
    return chunk


def _read_lists(part: Part, group: int) -> Iterator[pa.Array]:
    """Decode a row group in batches of about ``BATCH`` items."""
    length = math.ceil(part.group_values[group] / max(part.group_rows[group], 1))
    return read_groups(part, [group], "ns", max(BATCH // max(length, 1), 1))
