"""``dindex run aggregate``: statistics of Parquet columns for each key, as Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.utils import format_bytes

import dindex
from dindex._cli import statistics
from dindex._cli.clobbering import refuse_output_within
from dindex._cli.failures import WrongCall
from dindex._cli.job import Job, can_use_gpus, on_workers
from dindex._cli.memory import HEADROOM, require_memory
from dindex._cli.numbering import labels_at, number
from dindex._cli.statistics import Grouping
from dindex._cli.tables import Field, write_table
from dindex._core.reducers import REDUCERS, ByOrder, Finish, reducers_with
from dindex._dask.budget import chunk_size
from dindex._dask.plans.distinct import OBJECT_BYTES
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.folders import parquet_files
from dindex._io.inputs import Input, locate_input
from dindex._io.job_output import JobOutput
from dindex._io.locations import Location
from dindex._io.parquet import Column, find_columns, shared_batches

if TYPE_CHECKING:
    from distributed import Client

#: These give one of the column's values.
_PICKING = reducers_with(lambda r: r.picks)
#: These need no more of the values than their order, so ids can stand in for strings.
_ORDERING = reducers_with(lambda r: r.takes_dates)
#: Of those, these compare the values.
_COMPARING = reducers_with(lambda r: r.takes_dates and not r.takes_complex)
#: These would be wrong if two values were rounded to one.
_TELLING_APART = reducers_with(
    lambda r: r.finish is Finish.POSITION or r.by_order is ByOrder.DISTINCT
)
#: These give a value in the middle of the others.
_AVERAGING = reducers_with(lambda r: r.finish is Finish.MEAN or r.by_order is ByOrder.MEDIAN)
#: These count, add or multiply, and so have an answer for a group with no values.
_TOTAL = reducers_with(
    lambda r: r.finish is Finish.VALUE and not r.picks and r.by_order is not ByOrder.MEDIAN
)
#: These give a date, time or duration of the column's own type.
_OF_TIMES = (*_PICKING, *_AVERAGING, "sum")
#: Chunks of this size keep all threads busy, and touch less fresh memory than larger ones. They pay
#: only if keys repeat much, as each chunk's distinct keys must be merged.
_SMALL_CHUNK = 32 << 20


class _ColumnPass(NamedTuple):
    """The reducers that share one reading of a column."""

    column: Column
    reducers: tuple[str, ...]
    #: The values, or the integers that stand for times or decimals; none if ids stand for them.
    source: Input | None


class AggregateJob(Job):
    def __init__(
        self, inputs: Sequence[str], by: Sequence[str], aggs: Sequence[str], ddof: int
    ) -> None:
        self._inputs, self._by, self._ddof = inputs, by, ddof
        self._wanted = [pair for agg in aggs for pair in _parse(agg)]
        self._notes: list[str] = []

    def __str__(self) -> str:
        return f"aggregate({', '.join(self._inputs)})"

    def check_call(self, output: JobOutput | None) -> None:
        assert output
        if not output.is_parquet:
            raise WrongCall(f"{output}: the output must end in .parquet or .parquet/")
        self._paths = {}
        for spec in self._inputs:
            with naming(spec):
                self._paths[spec] = locate_input(spec)
            refuse_output_within(spec, self._paths[spec], output)
        names = [*self._by, *map("_".join, self._wanted)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise WrongCall(f"the output would have two columns {twice[0]!r}")

    def open_inputs(self) -> Mapping[str, list[Location]]:
        paths, names = self._paths, {*self._by, *(name for name, _ in self._wanted)}
        found = find_columns([(spec, paths[spec]) for spec in self._inputs], names)
        self._keys = [found[name] for name in self._by]
        for key in self._keys:
            with naming(f"column {key.name}"):
                columns.label_dtype(key.label_type)
                key.require_apart(key.label_type)
        is_small = self.on_local_cpu and _repeat_much(self._keys)
        nbytes = min(chunk_size(), _SMALL_CHUNK) if is_small else chunk_size()
        self._batches = shared_batches(list(found.values()), nbytes)
        values = dict.fromkeys(name for name, _ in self._wanted)
        self._readings = [reading for name in values for reading in self._plan(found[name])]
        self._notes = [f"{name}: {column.note}" for name, column in found.items() if column.note]
        return {spec: parquet_files(path) for spec, path in paths.items()}

    def dry_run(self, destination: JobOutput) -> None:
        for column, reducers, source in self._readings:
            data = da.zeros(1, dtype=source.plan.dtype if source else np.int64)
            with naming(f"column {column.name}"):
                dindex.segment_reduce(data, [0], 1, reduce=cast(Any, reducers), ddof=self._ddof)

    def compute(self, client: Client | None, destination: JobOutput | None) -> str:
        assert destination
        require_memory(client, HEADROOM * sum(map(_working_bytes, self._keys)))
        gpu, keys = can_use_gpus(client), number(client, self._keys, self._batches)
        groups, width = keys.uniques[0].size, len(self._by) + len(self._wanted)
        used = [*self._keys, *(reading.column for reading in self._readings)]
        require_memory(client, HEADROOM * (sum(map(_working_bytes, used)) + 8 * groups * width))
        chunk_rows = max(chunk_size() // (8 * width), 1)
        fields = {
            key.name: Field(x.rechunk(chunk_rows, method="tasks"), key.label_type)
            for key, x in zip(self._keys, keys.uniques, strict=True)
        }
        grouping = Grouping(client, dict(fields), chunk_rows, gpu, self._ddof)
        found: dict[tuple[str, str], Field] = {}
        for reading in self._readings:
            with naming(f"column {reading.column.name}"):
                found |= self._statistics(grouping, reading, keys.ids)
        self._notes += grouping.widened
        fields |= {"_".join(pair): found[pair] for pair in self._wanted}

        nbytes = sum(int(field.values.nbytes) for field in fields.values())
        destination.check_space(nbytes, "the result")
        write_table(client, fields, destination)
        written = destination.written_bytes()
        destination.publish()
        if keys.nulls:
            self._notes.append(f"Left out {_counted(keys.nulls, 'row')} with a null key.")
        return (
            f"Wrote {destination}: {_counted(groups, 'group')} of "
            f"{_counted(keys.ids.size - keys.nulls, 'row')}, {width} columns, "
            f"{format_bytes(written)}, {on_workers(client, gpu)}"
        )

    def notes(self) -> list[str]:
        return self._notes

    def _plan(self, column: Column) -> Iterator[_ColumnPass]:
        reducers = [reducer for name, reducer in self._wanted if name == column.name]
        with naming(f"column {column.name}"):
            if column.has_own_order and (asked := [r for r in reducers if r in _COMPARING]):
                raise TypeError(
                    f"it is an ordered categorical, but {asked[0]} would compare its values: "
                    "store its codes as a column"
                )
            if any(r in _TELLING_APART for r in reducers):
                column.require_apart(column.label_type)
            kind, label = column.label_type, f"column {column.name}"
            if pa.types.is_temporal(kind):
                _require_defined(reducers, kind)
                plan = column.plan_converted(self._batches, partial(columns.to_ticks, as_type=kind))
                yield _ColumnPass(column, tuple(reducers), Input(label, plan=plan))
                return
            is_opaque = columns.needs_ids(kind)
            if by_ids := tuple(r for r in reducers if is_opaque and r in _ORDERING):
                yield _ColumnPass(column, by_ids, None)
            if pa.types.is_decimal(kind) and "sum" in reducers:
                reducers.remove("sum")
                # Limbs are added in 64 bits, which must hold those of all rows.
                limb = np.dtype("u4" if column.row_count < 2**32 else "u2")
                to_limbs = partial(columns.to_limbs, as_type=kind, dtype=limb)
                plan = column.plan_converted(self._batches, to_limbs)
                yield _ColumnPass(column, ("sum",), Input(label, plan=plan))
            if others := tuple(r for r in reducers if r not in by_ids):
                plan = column.plan(self._batches, pa.float64())
                yield _ColumnPass(column, others, Input(label, plan=plan))

    def _statistics(
        self, groups: Grouping, reading: _ColumnPass, ids: da.Array
    ) -> dict[tuple[str, str], Field]:
        (column, reducers, source), labels = reading, None
        name, kind = column.name, column.label_type
        if source is None:
            data, (labels,), _ = number(groups.client, [column], self._batches)
            ids = da.where(data < 0, -1, ids)
        elif source.plan.nullable:
            data, nulls = source.array_and_nulls()
            ids = da.where(nulls, -1, ids)
        else:
            data = source.array()

        if pa.types.is_decimal(kind) and "sum" in reducers:
            return {(name, "sum"): statistics.decimal_sum(groups, name, data, ids, kind)}
        if is_time := pa.types.is_temporal(kind):
            results = statistics.of_times(groups, data, ids, reducers, kind)
        elif data.dtype.kind == "f":
            results = statistics.of_floats(groups, name, data, ids, reducers)
        elif data.dtype.kind in "iu":
            results = statistics.of_integers(groups, data, ids, reducers)
        else:
            results = groups.reduce(data, ids, reducers)

        def field(reducer: str) -> Field:
            x, counts = results[reducer], None if reducer in _TOTAL else results["count"]
            if is_time and reducer == "std":
                return Field(x, pa.duration(kind.unit), counts)
            if reducer not in (_OF_TIMES if is_time else _PICKING) or pa.types.is_null(kind):
                return Field(x, pa.from_numpy_dtype(x.dtype), counts)
            return Field(x if labels is None else labels_at(labels, x), kind, counts)

        return {(name, reducer): field(reducer) for reducer in reducers}


def _working_bytes(column: Column) -> int:
    """Estimate the bytes of a column in memory, where each string may become a Python object."""
    if not columns.needs_ids(column.label_type):
        return 8 * column.row_count
    return OBJECT_BYTES * column.row_count + column.encoded_bytes


def _repeat_much(keys: Sequence[Column]) -> bool:
    """Tell whether a row group has few keys, as two bytes a row are enough to encode them."""
    return sum(key.encoded_bytes for key in keys) <= 2 * keys[0].row_count


def _require_defined(reducers: Sequence[str], kind: pa.DataType) -> None:
    """Refuse the reducers that pandas does not define for such dates, times or durations."""
    defined = {*_ORDERING, *_AVERAGING}
    if pa.types.is_timestamp(kind):
        defined |= {"std"}
    elif pa.types.is_duration(kind):
        defined |= {"std", "sum", *reducers_with(lambda r: r.finish is Finish.TRUTH)}
    if undefined := [r for r in reducers if r not in defined]:
        raise TypeError(
            f"{undefined[0]} is not defined for {kind}; choose from {', '.join(sorted(defined))}"
        )


def _parse(agg: str) -> list[tuple[str, str]]:
    column, _, reducers = agg.rpartition(":")
    if not column:
        raise WrongCall(f"--agg {agg}: write COLUMN:REDUCER, as in amount:mean,max")
    pairs = [(column, reducer.strip()) for reducer in reducers.split(",")]
    if unknown := [reducer for _, reducer in pairs if reducer not in REDUCERS]:
        raise WrongCall(f"--agg {agg}: {unknown[0]!r} is none of {', '.join(REDUCERS)}")
    return pairs


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
