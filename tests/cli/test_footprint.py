"""The memory that a job is expected to take on threads, beside what its tasks do hold."""

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from dask.callbacks import Callback
from dask.sizeof import sizeof

from dindex._cli import footprint, operation_job
from tests.cli.files import save

ROWS = 1 << 16
slow = pytest.mark.slow


@pytest.fixture
def measure(dindex, monkeypatch):
    """Run a job on one thread, and return the most bytes that were held, and their estimate."""
    rng = np.random.default_rng(0)
    ids = rng.integers(4, size=ROWS)
    save(x=rng.random(ROWS), ids=ids)
    zarr.create_array("columns.zarr", data=np.ones((ROWS, 2)), chunks=(2048, 1))
    nullable = {"x": pa.array(ids, mask=ids == 1), "k": pa.array(np.sort(ids), mask=ids == 2)}
    pq.write_table(pa.table(nullable), "log.parquet", row_group_size=2000)
    held, estimates = [], []
    monkeypatch.setattr(footprint, "CPU_COUNT", 1)
    monkeypatch.setattr("dindex._cli.scheduling.CPU_COUNT", 1)
    monkeypatch.setattr(operation_job, "require_memory", lambda _, n: estimates.append(n))

    def record(key, result, graph, state, worker):
        held.append(sum({id(x): sizeof(x) for x in state["cache"].values()}.values()))

    def call(line):
        with dask.config.set({"dindex.max-task-bytes": "64KiB"}), Callback(posttask=record):
            outcome = dindex(f"run {line} -o out.zarr --cluster cpu", chunk_size="16KiB")
        assert outcome.status == 0, outcome.err
        return max(held), *estimates

    return call


@pytest.mark.parametrize(
    "line",
    [
        "segment-mean x.npy ids.npy",
        pytest.param("segment-reduce x.npy ids.npy --reduce var --weights x.npy", marks=slow),
        pytest.param("segment-sum log.parquet:x ids.npy --skipna", marks=slow),
    ],
)
def test_a_reduction_needs_less_than_its_inputs(measure, line):
    held, estimate = measure(f"{line} --num-segments 4")
    assert held <= estimate < 8 * ROWS


@slow
@pytest.mark.parametrize(
    "line",
    [
        "segment-reduce x.npy ids.npy --reduce median",
        "segment-sum columns.zarr ids.npy",
        "segment-sum x.npy log.parquet:k --sorted --mode drop",
    ],
)
def test_a_reduction_that_may_keep_its_rows_counts_them(measure, line):
    held, estimate = measure(f"{line} --num-segments 4")
    assert max(held, 16 * ROWS) <= estimate
