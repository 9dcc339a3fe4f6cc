"""The job of ``embedding-bag`` or its gradient, which takes a Parquet column of lists as bags."""

from __future__ import annotations

from typing import TYPE_CHECKING

import dask
import dask.array as da
import numpy as np

from dindex._cli.memory import require_memory
from dindex._cli.operation_job import OperationJob
from dindex._cli.scheduling import persisted
from dindex._io.errors import JobError
from dindex._io.inputs import Input
from dindex._io.job_output import JobOutput
from dindex._io.layout import ReadPlan
from dindex._io.locations import Location

if TYPE_CHECKING:
    from distributed import Client

    from dindex._io.lists import ListColumn


class BagJob(OperationJob):
    """The lists' items become flat indices and weights, with their rows' numbers as sorted ids.

    Parquet does not record how many items there are, so a first pass reads the lengths.
    """

    def open_inputs(self) -> dict[str, list[Location]]:
        files = super().open_inputs()
        self._lists = self._find_lists()
        if not self._lists:
            return files
        rows = {name: len(self.arguments[name]) for name in self._lists}
        if (bags := rows["indices"]) != rows.get("weights", bags):
            raise JobError(f"{self}: indices has {bags} lists, but weights has {rows['weights']}")
        if (given := self.arguments["num_segments"]) not in (None, bags):
            raise JobError(f"{self}: num_segments={given}, but indices has {bags} rows")
        self.arguments |= {"num_segments": bags, "sorted": True}
        # Until the first pass, the checks see arrays of the most entries that there can be.
        entries = self._lists["indices"].most_items
        plans = {name: self.inputs[name].plan for name in self._lists}
        plans["ids"] = ReadPlan(np.dtype(np.int32 if bags < 2**31 else np.int64), (), ())
        for name, plan in plans.items():
            self.inputs[name] = Input(self.files.get(name, ""), plan=plan)
            shape = entries, *map(sum, plan.chunks[2:])
            self.arguments[name] = da.empty(shape, dtype=plan.dtype, chunks=-1)
        return files

    def compute(self, client: Client | None, destination: JobOutput | None) -> str:
        if self._lists:
            require_memory(client, self._peak_bytes())
            self._flatten_lists(client)
        return super().compute(client, destination)

    def _find_lists(self) -> dict[str, ListColumn]:
        """Return the indices and weights if they are lists that stand for bags."""
        plans = {n: self.inputs[n].plan for n in ("indices", "weights") if n in self.inputs}
        columns = {name: plan.column for name, plan in plans.items() if plan.column}
        # The gradient of the weights has their shape, so it needs lists of one length.
        is_dense = "ids" in self.files or self.arguments.get("wrt") == "weights"
        if is_dense or len(columns) < len(plans) or len(plans["indices"].chunks) != 2:
            return {}
        from dindex._io.lists import ListColumn, holds_lists

        if not all(map(holds_lists, columns.values())):
            return {}
        return {name: ListColumn(column, plans[name]) for name, column in columns.items()}

    def _flatten_lists(self, client: Client | None) -> None:
        lazy = [Input(self.files[n], plan=x.plan_lengths()).array() for n, x in self._lists.items()]
        lengths = persisted(client, lazy)
        if lengths[1:]:
            self._require_same_lengths(*lengths)
        totals = [x.map_blocks(np.sum, keepdims=True, chunks=(1,), dtype=np.int64) for x in lengths]
        for (name, lists), counts in zip(self._lists.items(), dask.compute(*totals), strict=True):
            self.inputs[name] = Input(self.files[name], plan=lists.plan_items(counts.tolist()))
            self.arguments[name] = self.inputs[name].array()
        dtype = self.inputs["ids"].plan.dtype
        rows = da.arange(lengths[0].size, chunks=lengths[0].chunks, dtype=dtype)
        self.arguments["ids"] = da.map_blocks(
            np.repeat, rows, lengths[0], chunks=self.arguments["indices"].chunks, dtype=dtype
        )

    def _require_same_lengths(self, of_indices: da.Array, of_weights: da.Array) -> None:
        differs = of_indices != of_weights.rechunk(of_indices.chunks, method="tasks")
        if differs.size and differs.any().compute():
            row = int(differs.argmax().compute())
            indices, weights = dask.compute(of_indices[row], of_weights[row])
            raise ValueError(
                f"the lists in row {row} differ in length: {indices} indices, {weights} weights"
            )
