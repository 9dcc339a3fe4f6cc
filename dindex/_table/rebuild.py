"""Make a local table anew from an exported state, as a pickle of a PyTorch module does."""

from collections.abc import Mapping

from dindex._core.arrays import Array, on_gpu
from dindex._table.local import LocalRows
from dindex._table.optimizers import Optimizer
from dindex._table.schema import Schema
from dindex._table.state import _local_rows, import_state
from dindex._table.table import Table


def array_names(table: Table) -> list[str]:
    """Return the names of the arrays that ``export_state`` gives."""
    return list(table._schema.arrays)


def is_on_gpu(table: Table) -> bool:
    """Return whether a local table's rows are on a GPU."""
    return on_gpu(_local_rows(table)._shard.device)


def from_state(arrays: Mapping[str, Array], steps: int, optimizer: Optimizer, gpu: bool) -> Table:
    """Return a table with an exported state, in this process even if there is a Dask client."""
    weights, table = arrays["weights"], Table.__new__(Table)
    schema = Schema(len(weights), weights.shape[1], weights.dtype, optimizer)
    table._own(schema, LocalRows(schema, gpu))
    import_state(table, arrays, steps)
    return table
