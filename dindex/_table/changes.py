"""The two ways to change rows, and how each acts on the arrays of one shard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from dindex._core.arrays import Array, contiguous, namespace
from dindex._core.indexing import Lookup, along
from dindex._core.optimizers import Gradient, Position
from dindex._core.reducers import Reduction
from dindex._kernels import backend_of
from dindex._ops.scatter.eager import scatter
from dindex._table.optimizers import Optimizer

#: The weights and the optimizer's states, by their names in a checkpoint.
Arrays: TypeAlias = Mapping[str, Array]


class Step(NamedTuple):
    """One step of the optimizer, on rows of the whole table. Each shard takes its own."""

    gradient: Gradient
    lr: float

    @property
    def rows(self) -> Array:
        return self.gradient.rows

    def apply(
        self, optimizer: Optimizer, arrays: Arrays, position: Position, counter: Array
    ) -> None:
        """Change the rows, and set ``counter`` to the step's number in the same loop or kernel."""
        rows, sums, leaders = self.gradient
        if not len(rows):
            counter[...] = position.step
            return
        gradient = Gradient(contiguous(rows), contiguous(sums), leaders)
        rule, by = optimizer._rule, optimizer._coefficients(self.lr, position.step)
        backend_of(rows).optimizer_step(rule, by, position, gradient, counter, **arrays)


class Assignment(NamedTuple):
    """New values for some rows. The last of equal rows wins, and one out of range is skipped."""

    rows: Array
    values: Arrays

    def apply(self, arrays: Arrays) -> None:
        for name, values in self.values.items():
            x, skipping = arrays[name], Lookup("fill", signed=False)
            layout = along(x.shape, self.rows.shape, 0)
            scatter(x, self.rows, values, layout, skipping, Reduction("last", x.dtype), x, True)

    def split(self, numbers: Array) -> list[Assignment]:
        """Return each shard's part, without moving a value or waiting for a GPU.

        ``numbers`` is a column of the shards' numbers, on the device of the rows.
        """
        places = self.rows // len(numbers)
        masked = namespace(places).where(self.rows - places * len(numbers) == numbers, places, -1)
        return [Assignment(masked[k], self.values) for k in range(len(numbers))]


Change: TypeAlias = Step | Assignment
