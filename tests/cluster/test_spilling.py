"""What a GPU cluster gets for the memory options that its config leaves out."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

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
    def call(options, free=1000, has_async_pool=True, has_rmm=True):
        with monkeypatch.context() as patch:
            patch.setattr(spilling, "_least_free_bytes", lambda _: free)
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
    assert defaults({}, free=None).keys() == {"rmm_allocator_external_lib_list", "rmm_async"}


GIB = 2**30
#: The memory of four cards, the third of which is cut into two slices. All of it is free.
MEMORY = {0: 9, 1: 11, 2: 81, 3: 41, "MIG-a": 21, "MIG-b": 6}


@pytest.fixture
def machine(monkeypatch):
    def slice_at(card, index):
        if index not in (1, 4):
            raise LookupError
        return "MIG-a" if index == 1 else "MIG-b"

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetHandleByUUID=bytes.decode,
        nvmlDeviceGetMigMode=lambda card: [card == 2] * 2,
        nvmlDeviceGetMaxMigDeviceCount=lambda card: 7,
        nvmlDeviceGetMigDeviceHandleByIndex=slice_at,
        nvmlDeviceGetMemoryInfo=lambda h: SimpleNamespace(
            free=MEMORY[h] * GIB, total=MEMORY[h] * GIB
        ),
    )
    utils = SimpleNamespace(
        cuda_visible_devices=lambda first, names: ",".join(names),
        parse_cuda_visible_device=lambda name: int(name) if name.isdigit() else name,
        parse_device_bytes=lambda size: size,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(utils=utils))
    monkeypatch.setitem(sys.modules, "dask_cuda.utils", utils)


@pytest.mark.parametrize(
    ("visible", "workers", "gib"),
    [("3,1", 1, 10), ("3,1", None, 10), ("3", 1, 40), ("MIG-a", 1, 20), ("2", 1, 5)],
)
def test_the_limit_is_from_the_gpus_or_slices_that_get_workers(machine, visible, workers, gib):
    options = {"CUDA_VISIBLE_DEVICES": visible, "n_workers": workers}
    assert spilling._least_free_bytes(options) == gib * GIB


def test_a_fraction_is_of_the_slice_and_not_of_its_card(machine):
    sizes = {"device_memory_limit": 0.5, "rmm_pool_size": "1GiB"}
    assert spilling.fractions_of_slices(sizes | {"CUDA_VISIBLE_DEVICES": "3"}) == {}
    assert spilling.fractions_of_slices(sizes | {"CUDA_VISIBLE_DEVICES": "MIG-b"}) == {
        "device_memory_limit": 3 * GIB,
        "rmm_pool_size": "1GiB",
    }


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
def test_a_worker_gets_what_is_free_within_the_largest_pool():
    import cupy

    taken = cupy.empty(2**30, "uint8")
    total = cupy.cuda.runtime.memGetInfo()[1]
    assert 0 < spilling._least_free_bytes({"n_workers": 1}) <= total - taken.nbytes
    assert spilling._least_free_bytes({"n_workers": 1, "rmm_maximum_pool_size": "64MiB"}) == 2**26
