"""A job starts a cluster only if it needs one, and reads its metadata while that starts."""

import os
import platform
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pandas as pd
import psutil
import pytest

from dindex._cli import aggregate, memory, operation_job
from dindex._cli.imports import unused_packages_hidden
from dindex._cluster import gpus
from tests.asserts import assert_same
from tests.cli.files import DATA, IDS, SUMS, save, save_parquet

pytestmark = pytest.mark.extended

SUM = "run segment-sum data.npy ids.npy -o out.npy"


@pytest.fixture
def started(dindex, dindex_client, monkeypatch):
    """The clusters that jobs ask for. The suite's own stands in for each."""
    asked = []

    @contextmanager
    def cluster(config, set_as_default, **options):
        asked.append((config, options))
        yield dindex_client

    monkeypatch.setattr("dindex._cluster.cluster", cluster)
    monkeypatch.setattr(gpus, "cuda_cluster_problem", lambda: "no GPU")
    save(data=DATA, ids=IDS)
    return asked


def limit_container(monkeypatch, name, limit):
    Path("cgroup/memory").mkdir(parents=True)
    Path("cgroup/memory.high").write_text("max\n")
    Path("cgroup", name).write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "CGROUP", Path("cgroup"))


@pytest.mark.parametrize("config", ["cpu", "auto"])
def test_a_small_job_on_the_cpu_has_no_cluster(dindex, started, config):
    outcome = dindex(f"{SUM} --cluster {config}")
    assert (outcome.status, started) == (0, [])
    assert "Dashboard" not in outcome.err
    assert_same(np.load("out.npy"), SUMS)


def test_a_gpu_and_a_yaml_file_always_get_their_cluster(dindex, started, monkeypatch):
    monkeypatch.setattr(gpus, "cuda_cluster_problem", lambda: None)
    Path("mine.yaml").write_text("type: cpu")
    for config in "auto", "mine.yaml":
        assert "Dashboard" in dindex(f"{SUM} --overwrite --cluster {config}").err
    assert started == [("auto", {}), ("mine.yaml", {})]


def test_a_report_needs_a_cluster(dindex, started):
    assert dindex(f"{SUM} --report report.html").status == 0
    assert started == [("cpu", {"n_workers": 1})]
    assert Path("report.html").stat().st_size


@pytest.mark.parametrize(("limit", "stray"), [(1000, 4), (100_000, 3000)])
def test_large_inputs_or_results_get_a_worker(dindex, started, monkeypatch, limit, stray):
    limit_container(monkeypatch, "memory.max", limit)
    save(data=np.append(DATA, DATA[:1] * 0, axis=0), ids=np.append(IDS, stray))
    outcome = dindex(SUM, chunk_size="1MB")
    assert started == [("cpu", {"n_workers": 1})]
    assert outcome.err.count("A first pass") == 1
    assert_same(np.load("out.npy"), np.pad(SUMS, [(0, stray - 4), (0, 0)]))


@pytest.mark.skipif(sys.platform != "linux", reason="psutil has these limits on Linux")
def test_the_limit_of_a_batch_system_counts(dindex, started, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (1000, 1000))
    assert dindex(SUM).status == 0
    assert started == [("cpu", {"n_workers": 1})]


@pytest.mark.parametrize(("groups", "clusters"), [(2, 0), (1000, 1)])
def test_aggregate_moves_to_a_worker_once_it_has_found_many_groups(
    dindex, started, monkeypatch, groups, clusters
):
    limit_container(monkeypatch, "memory/memory.limit_in_bytes", 100_000)
    save_parquet("log.parquet", key=np.arange(1000) % groups, x=np.arange(1000.0))
    dindex("run aggregate log.parquet --by key --agg x:min,max -o out.parquet", chunk_size="1MB")
    assert len(started) == clusters
    expected = pd.read_parquet("log.parquet").groupby("key").x.agg(x_min="min", x_max="max")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected.reset_index())


@pytest.mark.parametrize(("groups", "parts"), [(2, 4), (4000, 1)])
def test_threads_take_small_chunks_only_where_keys_repeat(dindex, monkeypatch, groups, parts):
    def number(client, keys, batches, original=aggregate.number):
        assert len(batches) == parts
        return original(client, keys, batches)

    monkeypatch.setattr(aggregate, "_SMALL_CHUNK", 20_000)
    monkeypatch.setattr(aggregate, "number", number)
    log = pd.DataFrame({"key": np.arange(4000) % groups, "x": np.arange(4000.0)})
    log.to_parquet("log.parquet", row_group_size=1000)
    line = "run aggregate log.parquet --by key --agg x:sum -o out.parquet --cluster cpu"
    assert dindex(line, chunk_size="1MB").status == 0
    expected = log.groupby("key").x.agg(x_sum="sum").reset_index()
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_inputs_are_opened_while_the_cluster_starts(dindex, dindex_client, monkeypatch):
    both, events = threading.Barrier(2, timeout=60), []

    @contextmanager
    def cluster(*_, **__):
        both.wait()
        events.append(dask.config.get("array.chunk-size"))
        try:
            yield dindex_client
        finally:
            events.append("closed")

    def open_inputs(job, original=operation_job.OperationJob.open_inputs):
        both.wait()
        return original(job)

    monkeypatch.setattr("dindex._cluster.cluster", cluster)
    monkeypatch.setattr(operation_job.OperationJob, "open_inputs", open_inputs)
    Path("mine.yaml").write_text("type: cpu")
    save(data=DATA)
    assert "ids.npy: no such file" in dindex(f"{SUM} --cluster mine.yaml").err
    assert sorted(os.listdir()) == ["data.npy", "mine.yaml"]
    save(ids=IDS)
    assert dindex(f"{SUM} --cluster mine.yaml").status == 0
    assert events == ["256B", "closed"] * 2


def test_only_code_that_does_without_scipy_is_denied_it(tmp_path, monkeypatch):
    (tmp_path / "scipy.py").write_text("found = True")
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules), unused_packages_hidden("cpu"):
        sys.modules.pop("scipy", None)
        with pytest.raises(ModuleNotFoundError):
            exec("import scipy", {"__name__": "dask.array.fft"})
        exec("import scipy", codec := {"__name__": "some_codec"})
    assert codec["scipy"].found


#: Prints a byte of a large new buffer after one was filled and freed, in the block and after it.
REUSE = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
from dindex._cli.allocator import reusing_memory, share_one_arena

def left_over():
    np.empty(80 << 20, "u1")[40 << 20 :][: 1 << 16] = 7
    print(np.empty(80 << 20, "u1")[(40 << 20) + (1 << 15)])

share_one_arena()
with reusing_memory():
    ThreadPoolExecutor(1).submit(left_over).result()
left_over()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_threads_reuse_freed_memory_until_the_job_ends(pytestconfig):
    command = [sys.executable, "-c", REUSE]
    shown = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300)
    assert shown.split() == ["7", "0"]


#: Prints the MiB that the block takes of a limit, which the stacks of threads must share.
LIMITED = """
import resource, sys, numpy, psutil
from dindex._cli.allocator import reusing_memory

limit, process = getattr(resource, sys.argv[1]), psutil.Process()
hard, before = resource.getrlimit(limit)[1], process.memory_info().vms
resource.setrlimit(limit, (1 << 40 if hard < 0 else hard, hard))
with reusing_memory():
    print(process.memory_info().vms - before >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_no_heap_is_set_aside_under_a_limit(pytestconfig, limit):
    command = [sys.executable, "-c", LIMITED, limit]
    assert int(subprocess.check_output(command, cwd=pytestconfig.rootpath, timeout=300)) < 64


#: Runs the command with so much free memory, and then lists the packages that it has loaded.
PROGRAM = """
import atexit, sys, psutil
from dindex.__main__ import main
memory = psutil.virtual_memory()._replace(available={limit})
psutil.virtual_memory = lambda: memory
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("limit", [2**40, 1], ids=["threads", "a worker"])
def test_a_job_loads_only_the_packages_that_it_uses(tmp_path, monkeypatch, pytestconfig, limit):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(pytestconfig.rootpath), *sys.path]))
    when = pd.date_range("2020-01-01", periods=40, freq="1001ns", tz="Europe/Oslo")
    name = [None if k == 3 else "abc"[k % 3] for k in range(40)]
    log = pd.DataFrame({"name": name, "when": when, "wait": when - when[0], "x": DATA[:, 0]})
    log.to_parquet("log.parquet")
    line = "run aggregate log.parquet --by name --agg when:max --agg wait:sum --agg x:min"
    command = [sys.executable, "-c", PROGRAM.format(limit=limit), *line.split()]
    command += ["-o", "out.parquet", "--cluster", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    wanted = {"when_max": ("when", "max"), "wait_sum": ("wait", "sum"), "x_min": ("x", "min")}
    expected = log.groupby("name").agg(**wanted).reset_index()
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    assert ("Dashboard" in done.stderr) == (limit == 1)
    if limit > 1:
        assert not {"pandas", "scipy", "distributed", "xarray", "zarr"} & {*done.stdout.split()}
