"""Copy weights into new rows, a piece at a time, so that no process holds them all."""

from dataclasses import dataclass
from typing import Any

from dindex._core.arrays import Array, is_lazy, native
from dindex._core.dtypes import DType
from dindex._eager.context import as_declared
from dindex._table.schema import pieces


@dataclass(frozen=True)
class StoreTarget:
    """Takes the chunks of ``da.store``. A chunk that is stored twice does no harm."""

    table: Any
    dtype: DType

    def __setitem__(self, at: tuple[slice, slice], block: Array) -> None:
        (rows, columns), storage = at, self.table._rows
        shape = rows.stop - rows.start, columns.stop - columns.start
        block = as_declared(block, self.dtype)
        if block.shape != shape:
            raise ValueError(f"a chunk of weights has shape {block.shape}, but declares {shape}")
        for part in pieces(len(block), storage.piece_rows):
            where = slice(rows.start + part.start, rows.start + part.stop)
            storage.write(where, columns, native(block[part]))


def fill(table: Any, weights: Any) -> None:
    target: Any = StoreTarget(table, weights.dtype)
    if is_lazy(weights):
        import dask.array as da

        da.store(weights, target, lock=False, scheduler=table._rows.scheduler)
    else:
        target[slice(0, weights.shape[0]), slice(0, weights.shape[1])] = weights
