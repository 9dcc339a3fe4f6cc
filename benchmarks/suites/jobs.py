"""The command `dindex run` on files in the page cache, on a cluster that has already started.

The statistics are the count, mean, std, min and max of three float64 columns by a sparse int64 key,
from 16 Parquet files to one that is sorted by key, on two threads beside Dask DataFrame and DuckDB.
The other jobs are beside reading and writing their files alone, and take 12 GB of disk.
"""

import contextlib
import io
import multiprocessing
import runpy
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from distributed import Client

import dindex as dx
from benchmarks.harness import Case, Row, Run
from benchmarks.inputs.files import FileJob, ParquetMean, ZarrGather

SHOW_ALL_PEERS = True
THREADS, FILES = 2, 16
COLUMNS, STATISTICS = ["a", "b", "c"], ["count", "mean", "std", "min", "max"]
#: The command starts its own workers with this setting.
HUGE_PAGES = {"distributed.nanny.pre-spawn-environ.GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def dindex_run(client: Client, arguments: list[str], output: Path) -> Path:
    """Run the command in this process, so that the time leaves out Python's start."""
    line = ["dindex", "run", *arguments, "-o", str(output), "--overwrite"]
    line += ["--cluster", client.scheduler.address]
    with (
        mock.patch.object(sys, "argv", line),
        contextlib.redirect_stdout(said := io.StringIO()),
        contextlib.redirect_stderr(said),
    ):
        try:
            runpy.run_module("dindex", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(said.getvalue().strip().rpartition("\n")[2]) from None
    return output


def start(stack: ExitStack, config: str, **options: int) -> tuple[Client, Path]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return stack.enter_context(dx.cluster(config, n_workers=1, **options)), folder


def by_dask(client: Client, log: Path, output: Path, **how: object) -> Path:
    lazy = dd.read_parquet(log).groupby("key").agg(dict.fromkeys(COLUMNS, STATISTICS), **how)
    result = lazy.compute(scheduler=client).sort_index()
    result.columns = result.columns.map("_".join)
    result.reset_index().to_parquet(output, index=False, use_dictionary=False)
    return output


def by_duckdb(log: Path, output: Path) -> Path:
    import duckdb

    names = {"mean": "avg", "std": "stddev_samp"}
    wanted = [f"{names.get(s, s)}({c}) AS {c}_{s}" for c in COLUMNS for s in STATISTICS]
    query = f"SELECT key, {', '.join(wanted)} FROM '{log}/*.parquet' GROUP BY key ORDER BY key"
    with duckdb.connect(config={"threads": THREADS}) as connection:
        connection.execute(f"COPY ({query}) TO '{output}'")
    return output


def statistics(run: Run, keys: int) -> Case:
    client, folder = run.shared(keys, partial(start, config="cpu", threads_per_worker=THREADS))
    rng, rows = np.random.default_rng(run.seed), run.scaled(2 * 10**7 // FILES)
    (log := folder / "log").mkdir()
    for k, key in enumerate(rng.choice(rng.integers(0, 2**62, run.scaled(keys)), (FILES, rows))):
        table = pa.table({"key": key} | {name: rng.normal(size=rows) for name in COLUMNS})
        pq.write_table(table, log / f"part.{k}.parquet")
    dask_job = partial(by_dask, client, log, folder / "peer.parquet")
    peers = {
        "Dask tree": partial(dask_job, split_out=1, split_every=FILES),
        "Dask shuffle": partial(dask_job, split_out=2, shuffle_method="tasks"),
    }
    expected = pd.read_parquet(peers["Dask tree"]())
    if run.wants("duckdb"):
        peers["DuckDB"] = partial(by_duckdb, log, folder / "peer.parquet")
    arguments = ["aggregate", str(log), "--by", "key"]
    arguments += [f"--agg={name}:{','.join(STATISTICS)}" for name in COLUMNS]
    return Case(
        partial(dindex_run, client, arguments, folder / "dindex.parquet"),
        peers,
        check=lambda output: pd.testing.assert_frame_equal(pd.read_parquet(output), expected),
        calls=1,
    )


def from_files(run: Run, kind: type[FileJob], config: str) -> Case:
    def prepare(stack: ExitStack) -> tuple[Client, FileJob]:
        stack.enter_context(dask.config.set(HUGE_PAGES))
        client, folder = start(stack, config)
        pool = ProcessPoolExecutor(CPU_COUNT, multiprocessing.get_context("spawn"))
        return client, kind(folder, stack.enter_context(pool), run.scale)

    client, job = run.shared((kind, config), prepare)
    return Case(
        partial(dindex_run, client, job.arguments, job.output),
        baselines={"the files alone": job.read_and_write},
        check=lambda _: job.check(),
        calls=1,
        reset=partial(shutil.rmtree, job.output, ignore_errors=True),
    )


def rows(run: Run) -> Iterator[Row]:
    for keys in () if run.gpu else (10**3, 10**5, 10**6):
        name, targets = (
            f"statistics of 20M rows, {keys:,} keys",
            {"Dask tree": 1, "Dask shuffle": 1},
        )
        yield Row(name, partial(statistics, run, keys), targets)
    for config in dict.fromkeys([run.device.value, "cpu"]):
        for name, kind in ("mean of 400M rows", ParquetMean), ("gather of 4 GiB", ZarrGather):
            make = partial(from_files, run, kind, config)
            yield Row(f"{name}, --cluster {config}", make, {"the files alone": 1 / 1.3})
