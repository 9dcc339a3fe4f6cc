"""The description of a table, apart from its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dtypes import DType
from dindex._table.optimizers import OPTIMIZERS, Optimizer

#: Whole tables move in pieces of this size: small beside a worker, large beside a message's cost.
PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Schema:
    rows: int
    width: int
    dtype: DType
    optimizer: Optimizer

    def __post_init__(self) -> None:
        if dtypes.kind(self.dtype) != "f" or not dtypes.is_number(self.dtype):
            raise TypeError(
                f"weights must be float16, bfloat16, float32 or float64, not {self.dtype}"
            )
        if self.rows < 1 or self.width < 1:
            raise ValueError(f"a table needs a row and a column, but has shape {self.shape}")
        # No step would follow a subclass's methods, and no load would know its name.
        if type(self.optimizer) not in OPTIMIZERS.values():
            raise TypeError(
                "optimizer must be made from a class of dindex.optim, and no subclass of one; "
                f"got {self.optimizer!r}"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.width

    @property
    def working(self) -> DType:
        """Return the dtype of gradients and states."""
        return dtypes.widened(self.dtype)

    @property
    def arrays(self) -> dict[str, tuple[int, DType]]:
        """Return the columns and dtype of the weights and of each state."""
        states = self.optimizer._rule.states(self.width)
        return {"weights": (self.width, self.dtype)} | {
            name: (columns, self.working) for name, columns in states.items()
        }

    @property
    def row_bytes(self) -> int:
        return sum(columns * dtype.itemsize for columns, dtype in self.arrays.values())

    @property
    def placeholder(self) -> Array:
        """Return an array like the weights that takes no memory, for the checks of the ops."""
        return np.ndarray(self.shape, self.dtype, bytes(self.dtype.itemsize), 0, (0, 0))

    def shard_rows(self, count: int) -> int:
        """Return how many rows the largest of ``count`` shards has."""
        return -(-self.rows // count)

    def shard_arrays(self, arrays: Mapping[str, Array], k: int, count: int) -> dict[str, Array]:
        """Cut arrays with room for the largest of ``count`` shards to the rows of shard ``k``."""
        return {name: x[: len(range(k, self.rows, count))] for name, x in arrays.items()}

    def piece_rows(self, workers: int = 1) -> int:
        """Return how many rows a piece has, such that every worker gets a piece."""
        fitting = max(PIECE_BYTES // (self.width * self.working.itemsize), 1)
        return min(fitting, self.shard_rows(workers))


class Progress(NamedTuple):
    """How far a table has been trained."""

    steps: int
    #: Names this state of the arrays. Only exact copies of that state have the same version.
    version: str


def pieces(rows: int, each: int) -> list[slice]:
    return [slice(start, min(start + each, rows)) for start in range(0, rows, each)]
