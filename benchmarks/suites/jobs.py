"""The command `dindex run` on files in the page cache, as a process from its start to its exit.

The mean of 1,000 values is beside a script that imports Dask and makes the same call. The
statistics are the count, mean, std, min and max of a float64 column by a sparse int64 key, from 16
Parquet files to one that is sorted by key, beside scripts for DuckDB and Dask DataFrame. The other
jobs are beside reading and writing their files alone, and take 12 GB of disk. The first call of a
row fills the caches of compiled kernels and of bytecode, which an installed package has. With
--alone, one more call is checked and timed, and nothing beside it.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT

from benchmarks.harness import Case, Row, Run
from benchmarks.inputs.files import FileJob, ParquetMean, ZarrGather

SHOW_ALL_PEERS = True
FILES = 16
STATISTICS = ["count", "mean", "std", "min", "max"]

SAME_CALL = """
import sys, dask.array as da, numpy as np, dindex as dx
data, ids = (da.from_array(np.load(path)) for path in sys.argv[1:3])
np.save(sys.argv[3], dx.segment_mean(data, ids, 10).compute())
"""
DUCKDB = """
import sys, duckdb
duckdb.execute(
    "COPY (SELECT key, count(x) x_count, avg(x) x_mean, stddev_samp(x) x_std, min(x) x_min, "
    f"max(x) x_max FROM '{sys.argv[1]}/*.parquet' GROUP BY key ORDER BY key) TO '{sys.argv[2]}'"
)
"""
DASK = f"""
import sys, dask.dataframe as dd
result = dd.read_parquet(sys.argv[1]).groupby("key").x.agg({STATISTICS}).compute()
result.sort_index().add_prefix("x_").reset_index().to_parquet(sys.argv[2], use_dictionary=False)
"""


def python(*arguments: object) -> Path:
    """Run a new interpreter to its exit, and return its last argument, which is its output."""
    line = [sys.executable, "-P", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return Path(line[-1])


def dindex_run(config: str, arguments: list[str], output: Path) -> Path:
    options = ["--cluster", config, "--overwrite", "-o", output]
    return python("-m", "dindex", "run", *arguments, *options)


def new_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def tiny_mean(run: Run, config: str) -> Case:
    folder, rng = run.shared(("tiny", config), new_folder), np.random.default_rng(run.seed)
    data, ids = rng.random(1000), rng.permutation(1000) % 10
    np.save(data_file := folder / "data.npy", data)
    np.save(ids_file := folder / "ids.npy", ids)
    arguments = ["segment-mean", str(data_file), str(ids_file)]
    expected = np.bincount(ids, data) / np.bincount(ids)
    return Case(
        partial(dindex_run, config, arguments, folder / "dindex.npy"),
        {"a script": partial(python, "-c", SAME_CALL, data_file, ids_file, folder / "peer.npy")},
        check=lambda output: np.testing.assert_allclose(np.load(output), expected),
        calls=1,
    )


def statistics(run: Run, keys: int, config: str) -> Case:
    folder = run.shared((keys, config), new_folder)
    rng, rows = np.random.default_rng(run.seed), run.scaled(2 * 10**7 // FILES)
    (log := folder / "log").mkdir()
    for k, key in enumerate(rng.choice(rng.integers(0, 2**62, run.scaled(keys)), (FILES, rows))):
        table = pa.table({"key": key, "x": rng.normal(size=rows)})
        pq.write_table(table, log / f"part.{k}.parquet")
    scripts = {"Dask": DASK} | ({"DuckDB": DUCKDB} if run.wants("duckdb") else {})
    expected = pd.read_parquet(log).groupby("key").x.agg(STATISTICS).add_prefix("x_").reset_index()
    arguments = ["aggregate", str(log), "--by", "key", f"--agg=x:{','.join(STATISTICS)}"]
    return Case(
        partial(dindex_run, config, arguments, folder / "dindex.parquet"),
        {n: partial(python, "-c", x, log, folder / "peer.parquet") for n, x in scripts.items()},
        check=lambda output: pd.testing.assert_frame_equal(pd.read_parquet(output), expected),
        calls=1,
    )


def from_files(run: Run, kind: type[FileJob], share: float, config: str) -> Case:
    def prepare(stack: ExitStack) -> FileJob:
        folder = new_folder(stack)
        pool = ProcessPoolExecutor(CPU_COUNT, multiprocessing.get_context("spawn"))
        return kind(folder, stack.enter_context(pool), run.scale * share)

    job = run.shared((kind, share), prepare)
    return Case(
        partial(dindex_run, config, job.arguments, job.output),
        baselines={"the files alone": job.read_and_write},
        check=lambda _: job.check(),
        calls=1,
        reset=partial(shutil.rmtree, job.output, ignore_errors=True),
    )


def timed_once(make: Callable[[], Case]) -> Case:
    (case := make()).dindex()
    return replace(case, baselines={}, once=True)


def rows(run: Run) -> Iterator[Row]:
    for row in compared_rows(run):
        yield Row(row.name, partial(timed_once, row.make)) if run.alone else row


def compared_rows(run: Run) -> Iterator[Row]:
    config = run.device.value
    targets = {} if run.gpu else {"a script": 1 / 1.5}
    yield Row("mean of 1,000 values", partial(tiny_mean, run, config), targets)
    for keys in 10**3, 10**5, 10**6:
        targets = {} if run.gpu else {"DuckDB": 1 / 3, "Dask": 1}
        name = f"statistics of 20M rows, {keys:,} keys"
        yield Row(name, partial(statistics, run, keys, config), targets)
    # The start is much of this job, so it has no target.
    yield Row("gather of 1 GiB", partial(from_files, run, ZarrGather, 1 / 4, config))
    for name, kind in ("mean of 400M rows", ParquetMean), ("gather of 4 GiB", ZarrGather):
        for own in dict.fromkeys([config, "cpu"]):
            make = partial(from_files, run, kind, 1, own)
            yield Row(f"{name}, --cluster {own}", make, {"the files alone": 1 / 1.3})
