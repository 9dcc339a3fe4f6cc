"""Jobs on two threads of one process, with the same data in few and in many chunks."""

import dataclasses
import importlib.util
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Literal

import dask.array as da
import numpy as np
import psutil

import dindex as dx
from benchmarks._answer import Answer
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster import _formulas, _rivals
from benchmarks.cluster._formulas import Formula, Table, Uniform
from benchmarks.cluster._race import Build, Track

_LEVEL = 0.95


def gathers_and_sums(options: Options, stack: ExitStack) -> Iterator[Row]:
    """A 2M x 32 table read by 2M ids; 20M values summed into 1M groups."""
    yield "gather, 20 chunks", partial(_gather, options, 20, _LEVEL)
    yield "gather, 200 chunks", partial(_gather, options, 200, 10)
    yield "sum, 20 chunks", partial(_sum, options, 20, 2)
    yield "sum, 200 chunks", partial(_sum, options, 200, 4)


def many_chunks(options: Options, stack: ExitStack) -> Iterator[Row]:
    """Jobs whose cost could grow as chunks times segments."""
    yield "100 rows into 100 chunks", partial(_assignment, options)
    for reduce in "first", "last":
        yield f"{reduce}, 1,000 chunks", partial(_pick, options, reduce)


def graph_step(options: Options, stack: ExitStack, chunks: int) -> Iterator[Row]:
    """Each of 500k nodes sums 32 features over 4M edges. Memory is the whole process's."""
    nodes, edges, track = options.scaled(500_000), options.scaled(4_000_000), Track()
    x, lazy_x = _both(Table(Device.CPU, 32), nodes, chunks, "features")
    sources, lazy_sources = _both(Uniform(nodes), edges, chunks, "sources")
    targets, lazy_targets = _both(Uniform(nodes, seed=1), edges, chunks, "targets")

    def scipy() -> Array:
        from scipy.sparse import coo_array

        return coo_array((np.ones(edges, "float32"), (targets, sources)), (nodes, nodes)) @ x

    columns = [np.bincount(targets, column[sources], nodes).astype(x.dtype) for column in x.T]
    check = _checker(Answer(np.stack(columns, axis=1)))
    del columns

    def ours() -> Outcome:
        build = partial(dx.embedding_bag, lazy_x, lazy_sources, lazy_targets, nodes)
        before, peak = psutil.Process().memory_info().rss, _peak_resident_bytes(track, build)
        race = Track(peers=options.peers).race(build, {"SciPy": scipy}, check, {"SciPy": 0.5})
        return dataclasses.replace(
            race,
            text=f"{race.text}; peak {peak / 1e9:.2f} GB, from {before / 1e9:.2f} GB",
            figures={**race.figures, "peak_resident_bytes": peak, "resident_bytes": before},
            target=f"{race.target}, 1 GB",
            met=peak < 1e9 and race.met,
        )

    def theirs() -> Outcome:
        def build() -> Array:
            return _rivals.flox_sum(lazy_x[lazy_sources], lazy_targets, nodes)

        peak, seconds = _peak_resident_bytes(track, build), track.seconds(build, check)
        figures = {"seconds": seconds, "peak_resident_bytes": peak}
        return Outcome(f"{seconds:.3f} s; peak {peak / 1e9:.2f} GB", figures)

    yield "embedding_bag", ours
    # In 200 chunks, flox's dense partials alone come to 13 GB.
    if options.peers and chunks <= 20 and importlib.util.find_spec("flox"):
        yield "x[sources], then flox", theirs


def _both(formula: Formula, rows: int, chunks: int, name: str) -> tuple[Array, Array]:
    """Return an array, and the same in chunks."""
    x = _formulas.whole(Device.CPU, formula, rows)
    lazy = da.from_array(x, (-(-rows // chunks), *x.shape[1:]), name=f"{name}-{chunks}")
    return x, lazy.persist()


def _checker(answer: Answer) -> Callable[[Array], None]:
    return lambda result: answer.check(np.asarray(result))


def _gather(options: Options, chunks: int, target: float) -> Outcome:
    rows = options.scaled(2_000_000)
    x, lazy_x = _both(Table(Device.CPU, 32), rows, chunks, "table")
    ids, lazy_ids = _both(Uniform(rows), rows, chunks, "ids")
    return Track(peers=options.peers).race(
        partial(dx.gather, lazy_x, lazy_ids),
        {"Dask": lambda: lazy_x[lazy_ids], "NumPy": partial(np.take, x, ids, 0)},
        _checker(Answer(x[ids])),
        {"Dask": target},
    )


def _sum(options: Options, chunks: int, target: float) -> Outcome:
    rows, groups = options.scaled(20_000_000), options.scaled(1_000_000)
    x, lazy_x = _both(Table(Device.CPU, 1), rows, chunks, "values")
    ids, lazy_ids = _both(Uniform(groups), rows, chunks, "groups")
    rivals: dict[str, Build] = {
        "flox": partial(_rivals.flox_sum, lazy_x, lazy_ids, groups),
        "flox, NumPy ids": partial(_rivals.flox_sum, lazy_x, ids, groups),
        "da.bincount": partial(da.bincount, lazy_ids, lazy_x, groups),
        "NumPy": partial(np.bincount, ids, x, groups),
    }
    targets = {"flox": target, "flox, NumPy ids": target, "da.bincount": _LEVEL}
    if chunks > 20:  # This is flox's slower form by far, and would take minutes.
        del rivals["flox, NumPy ids"], targets["flox, NumPy ids"]
    return Track(peers=options.peers).race(
        partial(dx.segment_sum, lazy_x, lazy_ids, groups),
        rivals,
        _checker(_formulas.sums(Device.CPU, x, ids, groups)),
        targets,
    )


def _assignment(options: Options) -> Outcome:
    rows = options.scaled(2_000_000)
    x, lazy_x = _both(Table(Device.CPU, 32), rows, 100, "table")
    ids = np.random.default_rng(0).permutation(rows)[:100]

    def assigned(table: Array) -> Array:
        table = table.copy()
        table[ids] = -x[ids]
        return table

    return Track(peers=options.peers).race(
        partial(dx.scatter, lazy_x, ids, -x[ids]),
        {"Dask": partial(assigned, lazy_x)},
        _checker(Answer(assigned(x))),
        {"Dask": _LEVEL},
    )


def _pick(options: Options, reduce: Literal["first", "last"]) -> Outcome:
    """10M rows of 4 values in 1M groups, beside their sum."""
    rows, groups, track = options.scaled(10_000_000), options.scaled(1_000_000), Track()
    x, lazy_x = _both(Table(Device.CPU, 4), rows, 1000, "values")
    ids, lazy_ids = _both(Uniform(groups), rows, 1000, "groups")
    picked, way = np.zeros((groups, 4), x.dtype), -1 if reduce == "first" else 1
    picked[ids[::way]] = x[::way]
    picks = partial(dx.segment_reduce, lazy_x, lazy_ids, groups, reduce=reduce, fill_value=0)
    sums = partial(dx.segment_sum, lazy_x, lazy_ids, groups)
    seconds = track.seconds(picks, _checker(Answer(picked)))
    unit = track.seconds(sums, _checker(_formulas.sums(Device.CPU, x, ids, groups)))
    text = f"{seconds:.3f} s = {seconds / unit:.1f} sums of {unit:.3f} s"
    return Outcome(text, {"seconds": seconds, "sum_seconds": unit}, "3 sums", seconds <= 3 * unit)


def _peak_resident_bytes(track: Track, build: Build) -> int:
    """Sample the process's memory during an untimed run."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        track.persist(build())
    finally:
        done.set()
        sampler.join()
    return int(max(samples))
