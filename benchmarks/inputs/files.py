"""Two jobs from files: their inputs, their check, and their reading and writing alone.

Each of those is shared out among a pool of processes, one for each core.
"""

from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.codecs import ZstdCodec

from benchmarks.harness import Array

#: The codec that ``dindex run`` writes with.
COMPRESSOR = ZstdCodec(level=1)
_PARTS = 32
_WIDTH = 64
#: The mean of one group in this many is checked.
_SAMPLE = 1024


class FileJob(Protocol):
    """Making one writes its inputs."""

    arguments: list[str]
    output: Path

    def read_and_write(self) -> None:
        """Decode every input, and write an output with the job's size, layout and codec."""

    def check(self) -> None:
        """Raise if the job's output is wrong."""


class ParquetMean:
    """400M rows of a float32 and an int64 id, in 32 files, are averaged into 5M groups."""

    def __init__(self, folder: Path, pool: Executor, scale: float) -> None:
        rows, groups = max(int(400e6 * scale) // _PARTS, 1), max(int(5e6 * scale), 1)
        (log := folder / "log").mkdir(parents=True)
        self.arguments = ["segment-mean", f"{log}:amount", f"{log}:user"]
        self.arguments += ["--num-segments", str(groups)]
        self.output, self._pool = folder / "out.zarr", pool
        self._files = [log / f"part.{k}.parquet" for k in range(_PARTS)]
        sums, counts = sum(pool.map(partial(_write_log, rows, groups), self._files, range(_PARTS)))
        self._means = sums / counts
        self._result = np.random.default_rng(0).random(groups, "float32")

    def read_and_write(self) -> None:
        list(self._pool.map(_read_log, self._files))
        shape = self._result.shape
        zarr.create_array(self.output, data=self._result, chunks=shape, compressors=COMPRESSOR)

    def check(self) -> None:
        np.testing.assert_allclose(zarr.open_array(self.output)[::_SAMPLE], self._means, 1e-5)


class ZarrGather:
    """2^24 int64 ids read a table of 2^24 x 64 float32, which is 4 GiB, from Zarr to Zarr."""

    def __init__(self, folder: Path, pool: Executor, scale: float) -> None:
        stored = max(int(2**17 * scale), 1)
        self._step, self._pool = 4 * stored, pool
        rows, self._stores = _PARTS * self._step, (folder / "table.zarr", folder / "ids.zarr")
        self.arguments, self.output = ["gather", *map(str, self._stores)], folder / "out.zarr"
        self._parts = [slice(k, k + self._step) for k in range(0, rows, self._step)]
        _create_table(self._stores[0], rows, stored)
        zarr.create_array(self._stores[1], shape=(rows,), chunks=(self._step,), dtype="int64")
        list(pool.map(partial(_write_table, *self._stores), self._parts))

    def read_and_write(self) -> None:
        _create_table(self.output, _PARTS * self._step, self._step)
        list(self._pool.map(partial(_copy_table, *self._stores, self.output), self._parts))

    def check(self) -> None:
        list(self._pool.map(partial(_check_rows, self._stores[1], self.output), self._parts[::5]))


def _write_log(rows: int, groups: int, file: Path, seed: int) -> Array:
    """Return the sums and the counts of the groups that are checked."""
    rng = np.random.default_rng(seed)
    amount, user = rng.random(rows, "float32"), rng.integers(groups, size=rows)
    pq.write_table(pa.table({"amount": amount, "user": user}), file)
    kept = user % _SAMPLE == 0
    count = partial(np.bincount, user[kept] // _SAMPLE, minlength=-(-groups // _SAMPLE))
    return np.stack([count(amount[kept]), count()])


def _read_log(file: Path) -> None:
    pq.ParquetFile(file).read(use_threads=False)


def _create_table(path: Path, rows: int, chunk: int) -> None:
    shape, chunks = (rows, _WIDTH), (chunk, _WIDTH)
    zarr.create_array(path, shape=shape, chunks=chunks, dtype="float32", compressors=COMPRESSOR)


def _write_table(table: Path, ids: Path, part: slice) -> None:
    """The values are random, but for the first of each row, which is its number."""
    rng, array = np.random.default_rng(part.start), zarr.open_array(table)
    rows = rng.random((part.stop - part.start, _WIDTH), "float32")
    rows[:, 0] = np.arange(part.start, part.stop)
    array[part] = rows
    zarr.open_array(ids)[part] = rng.integers(array.shape[0], size=len(rows))


def _copy_table(table: Path, ids: Path, output: Path, part: slice) -> None:
    zarr.open_array(ids)[part]
    zarr.open_array(output)[part] = zarr.open_array(table)[part]


def _check_rows(ids: Path, output: Path, part: slice) -> None:
    expected = np.asarray(zarr.open_array(ids)[part], "float32")
    np.testing.assert_array_equal(zarr.open_array(output)[part, 0], expected)
