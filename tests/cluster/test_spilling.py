"""What a GPU cluster gets for the memory options that its config leaves out."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._cluster import spilling
from dindex._cluster.config import load_config, shipped_configs

SHARED = {"device_memory_limit": 600, "rmm_allocator_external_lib_list": ["cupy"]}
ASYNC = SHARED | {"rmm_async": True}
POOL = SHARED | {"rmm_pool_size": 500, "rmm_maximum_pool_size": 900}


@pytest.fixture
def defaults(monkeypatch):
    def call(options, room=1000, has_async_pool=True, has_rmm=True):
        with monkeypatch.context() as patch:
            patch.setattr(spilling, "_least_room", lambda _: room)
            patch.setattr(spilling, "_has_async_pool", lambda: has_async_pool)
            patch.setattr(importlib.util, "find_spec", lambda _: has_rmm)
            return spilling.spilling_defaults(options)

    return call


@pytest.mark.parametrize(
    ("name", "expected"), [("auto", ASYNC), ("gpu", ASYNC), ("multi-gpu", ASYNC), ("nvlink", POOL)]
)
def test_shipped_configs_have_one_allocator(defaults, name, expected):
    assert defaults(load_config(name)) == expected


@pytest.mark.parametrize("options", [{"rmm_pool_size": "1GiB"}, {"rmm_managed_memory": True}])
def test_a_chosen_allocator_is_shared_and_no_other_is_added(defaults, options):
    assert defaults(options) == SHARED


def test_without_the_asynchronous_pool(defaults):
    assert defaults({"rmm_async": False}) == defaults({}, has_async_pool=False) == POOL


def test_what_cannot_work_is_left_out(defaults):
    assert defaults({}, has_rmm=False) == {"device_memory_limit": 600}
    assert defaults({}, room=None).keys() == {"rmm_allocator_external_lib_list", "rmm_async"}


def worker_flags(path=None):
    path = path or shipped_configs()["multi-node"].with_suffix(".sbatch")
    return re.search(r'^spill=[("](.*)[)"]$', path.read_text(), re.MULTILINE)[1].split()


def test_workers_on_other_machines_spill_as_a_local_cluster_does():
    assert worker_flags() == worker_flags(Path(__file__).parents[2] / "docs" / "clusters.md")
    assert worker_flags()[-2:] == ["--device-memory-limit", str(spilling.RESIDENT)]


def assert_spills(client):
    """A table of 512 MiB, on a worker whose pool holds half of that."""
    import cupy

    assert all(client.run(lambda: "rmm" in repr(cupy.cuda.get_allocator())).values())
    table = da.arange(2**26, chunks=2**20).map_blocks(cupy.asarray).persist()
    wait(table)
    assert sum(client.run(lambda dask_worker: len(dask_worker.data.host_buffer)).values()) > 32
    ids = np.arange(5, 2**26, 2**18)
    assert_array_equal(dx.gather(table, ids).compute().get(), ids)


@pytest.mark.gpu
def test_the_gpu_config_spills():
    with dx.cluster("gpu", rmm_maximum_pool_size="256MiB") as client:
        assert_spills(client)


@pytest.mark.gpu
def test_a_worker_with_the_slurm_scripts_flags_spills():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster) as client:
        line = [sys.executable, "-m", "dask", "cuda", "worker", cluster.scheduler_address]
        line += ["--host", local["host"], "--dashboard-address", local["dashboard_address"]]
        small = ["--rmm-maximum-pool-size", "256MiB", "--device-memory-limit", "150MiB"]
        with subprocess.Popen([*line, *worker_flags(), *small]) as worker:
            try:
                client.wait_for_workers(1, timeout=60)
                assert_spills(client)
            finally:
                worker.terminate()


@pytest.mark.gpu
def test_room_is_what_is_free_within_the_largest_pool():
    import cupy

    taken = cupy.empty(2**30, "uint8")
    total = cupy.cuda.runtime.memGetInfo()[1]
    assert 0 < spilling._least_room({"n_workers": 1}) <= total - taken.nbytes
    assert spilling._least_room({"n_workers": 1, "rmm_maximum_pool_size": "64MiB"}) == 2**26
