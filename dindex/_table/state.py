"""Copy, restore and compare the whole state of a table, for the front ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from dindex._core.arrays import Array
from dindex._table.table import Table

if TYPE_CHECKING:
    from dindex._table.local import LocalRows


def is_local(table: Table) -> bool:
    """Return whether the rows live in this process. A closed table raises ``ValueError``."""
    return table._rows.pid is not None


def identity(table: Table) -> str:
    """Return a name that all handles and pickles of one table share, in any process."""
    return table._name


def version(table: Table) -> str:
    """Return a token of the table's present state.

    Every update and import changes it. A clone, or a table loaded from a checkpoint of this state,
    has the same token until then.
    """
    return table._rows.progress().version


def export_state(table: Table) -> tuple[dict[str, Array], int]:
    """Return copies of a local table's arrays, by their names in a checkpoint, and its steps.

    The copies are taken between two steps, and are on the table's device.
    """
    return _local_rows(table).export_state()


def import_state(table: Table, arrays: Mapping[str, Array], steps: int) -> None:
    """Replace a local table's state with one from ``export_state``, whole or not at all.

    The arrays may be on any device. Wrong names, shapes, dtypes or steps raise ``ValueError``.
    """
    rows, schema = _local_rows(table), table._schema
    if arrays.keys() != schema.arrays.keys():
        raise ValueError(
            f"the state has the arrays {sorted(arrays)}, but a table with "
            f"{type(schema.optimizer).__name__} has {sorted(schema.arrays)}"
        )
    for name, (columns, dtype) in schema.arrays.items():
        given, shape = arrays[name], (schema.rows, columns)
        if (given.shape, given.dtype) != (shape, dtype):
            raise ValueError(
                f"the state's {name} has shape {given.shape} and dtype {given.dtype}, "
                f"but the table's has shape {shape} and dtype {dtype}"
            )
    if type(steps) is not int or not 0 <= steps < 2**63:
        raise ValueError(f"the state's steps must be an int of 0 or more, not {steps!r}")
    rows.import_state(arrays, steps)


def clone(table: Table) -> Table:
    """Return an independent table with the same state, in the same process or on the same workers.

    Raises ``MemoryError`` if there is no room for it there.
    """
    copy = Table.__new__(Table)
    copy._own(table._schema, table._rows.clone())
    return copy


def _local_rows(table: Table) -> LocalRows:
    if not is_local(table):
        raise ValueError("the table's rows are on workers: use Table.save and Table.load")
    return cast("LocalRows", table._rows)
