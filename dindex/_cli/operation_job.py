"""The job of an operation of the registry: size its result, call it, and write its arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
from dask.utils import format_bytes

from dindex._cli.clobbering import refuse_output_within
from dindex._cli.copies import to_gpu, to_host
from dindex._cli.dimensions import meta_of, named, result_dims
from dindex._cli.failures import WrongCall
from dindex._cli.footprint import peak_bytes
from dindex._cli.job import Job, can_use_gpus, on_workers
from dindex._cli.memory import require_memory
from dindex._cli.nulls import without_nulls
from dindex._cli.operations import Operation
from dindex._cli.scheduling import persisted
from dindex._cli.session import say, without_plan_logs
from dindex._core.errors import UNBOUNDED
from dindex._core.opdef import ArrayMeta, Unknown
from dindex._io.errors import JobError, naming
from dindex._io.inputs import MORE, Input, is_labels, paths_of, split_input
from dindex._io.job_output import JobOutput
from dindex._io.layout import Dims, Result
from dindex._io.locations import Location
from dindex._io.outputs import write_arrays

if TYPE_CHECKING:
    from distributed import Client

# A missing size is the maximum of this input, plus 0 or 1.
_FOUND_FROM = {"num_segments": ("ids", 1), "maxlen": ("lengths", 0)}
_NO_LIMITS = dict.fromkeys(["array.chunk-size", "dindex.max-task-bytes"], 2**200)


class OperationJob(Job):
    def __init__(self, operation: Operation, arguments: dict[str, Any], raw: bool) -> None:
        self.operation = operation
        self.raw = raw
        self.files = {n: arguments[n] for n in operation.inputs if arguments[n] is not None}
        self._more = {f"{MORE}{k}": spec for k, spec in enumerate(arguments.pop("more", ()))}
        self.files |= self._more
        self.inputs: dict[str, Input] = {}
        self.arguments = arguments
        self._typed = {k: v for k, v in arguments.items() if k not in operation.inputs}
        # Bags with no ids are as many as the rows of their indices.
        self.size = None if {*operation.inputs} - {*self.files} >= {"ids"} else operation.size

    def __str__(self) -> str:
        return f"{self.operation.name}({', '.join(f'{k}={v}' for k, v in self.files.items())})"

    def command(self) -> dict[str, object]:
        options = {f"--{name.replace('_', '-')}": value for name, value in self._typed.items()}
        return {**super().command(), **options, "--raw": self.raw}

    def check_call(self, output: JobOutput | None) -> None:
        if output and not (output.is_zarr or output.is_npy or output.is_parquet):
            raise WrongCall(f"{output}: the output must end in .zarr, .npy, .parquet or .parquet/")
        if output and output.is_npy and len(names := self.operation.result_names) > 1:
            raise WrongCall(f"{output}: {' and '.join(names)} need a .zarr output, as a group")
        if output and output.resume and not output.is_zarr:
            raise WrongCall(f"{output}: --resume needs a .zarr output")
        for spec in self.files.values() if output and output.is_parquet else ():
            with naming(spec):
                path, column = split_input(spec)
            if output and column:
                refuse_output_within(spec, path, output)
        if self._lacks_size() and self.arguments.get("mode") == "drop":
            raise WrongCall("--mode drop needs --num-segments, to know which ids to drop")

    def open_inputs(self) -> dict[str, list[Location]]:
        self.inputs = {
            name: Input(spec, self.raw, as_labels=is_labels(name))
            for name, spec in self.files.items()
        }
        self._require_same_time_units()
        self.arguments |= {name: source.array() for name, source in self.inputs.items()}
        return {spec: paths_of(spec) for spec in self.files.values()}

    def dry_run(self, destination: JobOutput) -> None:
        if self.size and destination.resume and self.size in destination.resume.found:
            self.arguments[self.size] = destination.resume.found[self.size]
        self._call_on_placeholders()
        self._check_size(destination)

    def notes(self) -> list[str]:
        return list({f"{x.spec}: {x.plan.note}": 0 for x in self.inputs.values() if x.plan.note})

    def compute(self, client: Client | None, destination: JobOutput | None) -> str:
        if destination and self._lacks_size():
            self._find_size()
            if self.size and destination.resume:
                destination.resume.found[self.size] = self.arguments[self.size]
            if "g" in self.files:
                with without_plan_logs():
                    self._call_on_placeholders()
            self._check_size(destination)
        require_memory(client, self._peak_bytes())
        odd = (x.spec for x in self.inputs.values() if x.plan.dtype.kind not in "biufc")
        gpu = can_use_gpus(client, odd)
        call, restore = without_nulls(self.operation.name, self.inputs, self.arguments)
        if gpu:
            call = call | {n: to_gpu(x) for n, x in call.items() if isinstance(x, da.Array)}
        results, where = self._call(**call), on_workers(client, gpu)
        if not destination:
            return f"{self} passed {where}"

        if gpu:
            results = [to_host(x) for x in results]
        results = restore(results)
        if any(math.isnan(x.size) for x in results):
            results = [x.compute_chunk_sizes() for x in persisted(client, results)]
        nbytes = _nbytes(results)
        destination.check_space(nbytes, "the result")
        if destination.is_parquet:
            from dindex._cli.tables import write_results

            write_results(client, self._described(results, destination), destination)
        else:
            write_arrays(self._described(results, destination), destination)
        destination.publish()
        shapes = " and ".join(f"{x.dtype} {tuple(map(int, x.shape))}" for x in results)
        return f"Wrote {destination}: {shapes}, {format_bytes(nbytes)}, {where}"

    def _require_same_time_units(self) -> None:
        """Refuse to compare or combine encoded times whose numbers mean different things."""
        for pair in ("labels", "vocabulary"), ("x", "updates"):
            sources = [self.inputs[name] for name in pair if name in self.inputs]
            if len({x.plan.time_units for x in sources} - {None}) > 1:
                a, b = (f"{x.spec} counts {x.plan.time_units}" for x in sources)
                raise JobError(
                    f"{a}, but {b}: write both with the same units, "
                    "or pass --raw to use the stored numbers"
                )

    def _dims(self) -> dict[str, Dims]:
        return {name: source.plan.dims for name, source in self.inputs.items()}

    def _described(self, results: list[da.Array], destination: JobOutput) -> dict[str, Result]:
        """Return the results by name, with what they keep of the inputs' metadata."""
        names = self.operation.result_names if len(results) > 1 else ["result"]
        if self._more:
            names = [names[0], *(f"{names[1]}_{k}" for k in range(len(results) - 1))]
        dims = result_dims(self._result_metas(), results)
        zone = next((x.plan.zone for x in self.inputs.values() if x.plan.zone), None)
        zones = [zone if x.dtype.kind == "M" else None for x in results]
        if self._more:
            zones = [None, *(x.plan.zone for x in self.inputs.values())]
        if any(zones) and destination.is_npy:
            say(
                f"Warning: .npy cannot keep the time zone {zone}, as .zarr does; the dates are UTC."
            )
        return dict(zip(names, map(Result, results, dims, zones), strict=True))

    def _call(self, **overrides: Any) -> list[da.Array]:
        call = self.arguments | overrides
        # Further arrays have no names, so that before them cannot be passed by name either.
        more = [call.pop(name) for name in list(call) if name.startswith(MORE)]
        first = call.pop(self.operation.inputs[0])
        return _flat(self.operation.function(first, *more, **call))

    def _lacks_size(self) -> bool:
        return self.size is not None and self.arguments[self.size] is None

    def _find_size(self) -> None:
        assert self.size
        source, extra = _FOUND_FROM[self.size]
        values = self.arguments[source]
        found = max(int(values.max().compute()) + extra, 0) if values.size else 0
        self.arguments[self.size] = found
        flag = f"--{self.size.replace('_', '-')}"
        say(f"A first pass over {self.files[source]} found {self.size} = {found}; {flag} skips it.")

    def _call_on_placeholders(self) -> None:
        """Refuse bad inputs and options before any work is done.

        It builds a graph in which each array is one chunk, which is quick at any size. A gradient
        must agree with its size, so it waits until that is known.
        """
        if self._lacks_size() and "g" in self.files:
            return
        call: dict[str, Any] = {self.size: 1} if self.size and "g" not in self.files else {}
        for name, dims in self._dims().items():
            x = self.arguments[name]
            call[name] = named(da.empty(x.shape, dtype=x.dtype, chunks=-1), dims)
        if "chunks" in self.arguments:
            call["chunks"] = None
        with naming(self), dask.config.set(_NO_LIMITS):
            self._call(**call)

    def _result_metas(self) -> Sequence[ArrayMeta]:
        metas = {name: meta_of(self.arguments[name], dims) for name, dims in self._dims().items()}
        more = [metas.pop(name) for name in self._more]
        return self.operation.op.result_metas(self.arguments | metas | {"more": more})

    def _peak_bytes(self) -> int:
        inputs = {name: self.arguments[name] for name in self.inputs}
        results = self._sized_results() if self.operation.returns_arrays else []
        segments = self.arguments[self.size] or 0 if self.size else 0
        return peak_bytes(self.operation.name, self.arguments, inputs, results, segments)

    def _sized_results(self) -> list[ArrayMeta]:
        """Describe the results whose sizes do not depend on the values."""
        with naming(self):
            metas = self._result_metas()
        return [x for x in metas if not any(isinstance(n, Unknown) for n in x.shape)]

    def _check_size(self, destination: JobOutput) -> None:
        """Refuse a result that is too large, before a graph of that size is built."""
        if self._lacks_size():
            return
        size = self.arguments[self.size] if self.size and "g" not in self.files else None
        # Where the result does not grow with the size, as in a softmax, a table behind it does.
        nbytes = 8 * (size or 0)
        if nbytes <= UNBOUNDED:
            known = self._sized_results()
            nbytes = max(nbytes, sum(math.prod(x.shape) * x.dtype.itemsize for x in known))
        destination.check_space(nbytes, f"{self} with {self.size} = {size}" if size else str(self))
        if destination.is_parquet:
            from dindex._io.parquet_output import require_columns

            with naming(destination):
                require_columns(self._result_metas())


def _flat(result: Any) -> list[da.Array]:
    return [x for part in result for x in _flat(part)] if isinstance(result, tuple) else [result]


def _nbytes(results: list[da.Array]) -> int:
    return sum(int(x.nbytes) for x in results)
