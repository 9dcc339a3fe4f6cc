"""Jobs on one worker, and on two that share a device, with persisted inputs in 16 chunks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from distributed import WorkerPlugin

import dindex as dx
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster import _clusters, _formulas, _rivals
from benchmarks.cluster._formulas import Composed, Formula, Table, Uniform
from benchmarks.cluster._race import Build, Track

_CHUNKS = 16
_WIDTH = 64


def one_worker(options: Options, stack: ExitStack) -> Iterator[Row]:
    """The table is 2^22 x 64 float32, which is 1 GiB."""
    track = Track(options.device, _clusters.start(stack, options.device), options.peers)
    jobs = _Jobs(track, options.scaled(2**22))
    yield "x + 1, a task per chunk", jobs.add_one
    yield "gather, lazy ids", partial(jobs.gather, {"Dask": 10})
    yield "gather, NumPy ids", partial(jobs.gather, {"Dask": 20}, lazy=False)
    weights, groups = options.scaled(2**26), options.scaled(2**20)
    yield "sum of 2^26 values", partial(jobs.sum_values, weights, groups, {"da.bincount": 0.95})
    yield "sum of rows", partial(jobs.sum_rows, options.scaled(2**16), {"add.at": 1.5}, flox=True)


def two_workers(options: Options, stack: ExitStack, protocol: str) -> Iterator[Row]:
    """The table is 2^21 x 64 float32. Host arrays among the tasks' results are counted."""
    device = options.device
    if protocol == "ucx" and not _clusters.has_ucx(device):
        yield "skipped", lambda: Outcome("needs a GPU and distributed-ucxx")
        return
    client = _clusters.start_pair(stack, device, protocol)
    jobs = _Jobs(Track(device, client, options.peers), options.scaled(2**21))

    def traffic() -> Outcome:
        # One more run, since the plugin would slow the timed ones.
        ids, groups = jobs.persisted(Uniform(jobs.rows), "ids"), options.scaled(2**20)
        labels = jobs.persisted(Uniform(groups, seed=1), "labels")
        client.register_plugin(_HostBytes())
        before = _clusters.bytes_sent(client)
        jobs.track.persist(dx.segment_sum(dx.gather(jobs.table, ids), labels, groups))
        sent = _clusters.bytes_sent(client) - before
        counts = client.run(lambda dask_worker: dask_worker.plugins["host-bytes"].bytes)
        on_host = sum(counts.values())
        return Outcome(
            f"{sent / 2**20:.0f} MiB sent; {on_host:,} bytes of results in NumPy arrays",
            {"sent_bytes": sent, "host_bytes": on_host},
            "some sent, under 0.1% on the host" if device is Device.GPU else "",
            sent > 0 and on_host < jobs.table.nbytes / 1000 if device is Device.GPU else None,
        )

    yield "gather", partial(jobs.gather, {})
    yield "sum of rows", partial(jobs.sum_rows, options.scaled(2**16), {}, flox=False)
    yield "gather, then sum", traffic


class _Jobs:
    def __init__(self, track: Track, rows: int) -> None:
        self.track, self.rows, self._device = track, rows, track.device
        self._formula = Table(track.device, _WIDTH)
        self._inputs: dict[str, Array] = {}
        self.table = self.persisted(self._formula, "table")

    def persisted(self, formula: Formula, name: str, rows: int | None = None) -> Array:
        lazy = _formulas.chunked(self._device, formula, rows or self.rows, _CHUNKS, name)
        if lazy.name not in self._inputs:
            self._inputs[lazy.name] = self.track.persist(lazy)
        return self._inputs[lazy.name]

    def add_one(self) -> Outcome:
        formula = self._formula
        check = partial(_formulas.check, self._device, lambda at: formula(at) + 1, self.rows)
        seconds = self.track.seconds(lambda: self.table + 1, check)
        return Outcome(f"{seconds:.3f} s", {"seconds": seconds})

    def gather(self, targets: dict[str, float], lazy: bool = True) -> Outcome:
        formula = Uniform(self.rows)
        ids = (
            self.persisted(formula, "ids")
            if lazy
            else _formulas.whole(Device.CPU, formula, self.rows)
        )
        return self.track.race(
            partial(dx.gather, self.table, ids),
            {"Dask": lambda: self.table[ids]},
            partial(_formulas.check, self._device, Composed(self._formula, formula), self.rows),
            targets,
        )

    def sum_rows(self, groups: int, targets: dict[str, float], flox: bool) -> Outcome:
        arguments = self.table, self.persisted(Uniform(groups), "groups"), groups
        rivals: dict[str, Build] = {
            "add.at": partial(_rivals.dense_partials, self._device, *arguments)
        }
        if flox:
            rivals["flox"] = partial(_rivals.flox_sum, *arguments)
        check = self._sum_check(self._formula, self.rows, groups)
        return self.track.race(partial(dx.segment_sum, *arguments), rivals, check, targets)

    def sum_values(self, rows: int, groups: int, targets: dict[str, float]) -> Outcome:
        formula = Table(self._device, 1)
        values = self.persisted(formula, "values", rows)
        ids = self.persisted(Uniform(groups), "bins", rows)
        return self.track.race(
            partial(dx.segment_sum, values, ids, groups),
            {"da.bincount": partial(da.bincount, ids, values, groups)},
            self._sum_check(formula, rows, groups),
            targets,
        )

    def _sum_check(self, formula: Formula, rows: int, groups: int) -> Callable[[Array], None]:
        data, ids = (_formulas.whole(self._device, f, rows) for f in (formula, Uniform(groups)))
        answer = _formulas.sums(self._device, data, ids, groups)
        return lambda result: answer.check(result.compute())


class _HostBytes(WorkerPlugin):
    """Adds up the NumPy arrays in every result that the worker computes or receives."""

    name = "host-bytes"

    def setup(self, worker: Any) -> None:
        self.bytes, self._results = 0, worker.data

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish == "memory" and key in self._results:
            self.bytes += _host_bytes(self._results[key])


def _host_bytes(result: object) -> int:
    if isinstance(result, tuple | list):
        return sum(map(_host_bytes, result))
    return result.nbytes if isinstance(result, np.ndarray) else 0
