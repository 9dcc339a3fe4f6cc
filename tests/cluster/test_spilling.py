"""What a GPU cluster gets for the memory options that its config leaves out."""

import importlib.util

import pytest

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


def test_the_slurm_script_spills_as_a_local_cluster_does():
    flags = "--rmm-async --set-rmm-allocator-for-libs cupy --device-memory-limit"
    script = shipped_configs()["multi-node"].with_suffix(".sbatch").read_text()
    assert f"({flags} {spilling.RESIDENT})" in script


@pytest.mark.gpu
def test_room_is_what_is_free_within_the_largest_pool():
    import cupy

    taken = cupy.empty(2**30, "uint8")
    total = cupy.cuda.runtime.memGetInfo()[1]
    assert 0 < spilling._least_room({"n_workers": 1}) <= total - taken.nbytes
    assert spilling._least_room({"n_workers": 1, "rmm_maximum_pool_size": "64MiB"}) == 2**26
