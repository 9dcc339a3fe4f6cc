"""A GPU worker has one thread, yet reads, copies and writes several chunks at once."""

import threading
import time
from functools import cache

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._cli import copies
from dindex._eager import pinned
from dindex._io import inputs, npy, overlap, zarr_output
from tests.cli.files import DATA, IDS, SUMS, save

pytestmark = pytest.mark.extended


class Crowd:
    """Counts the calls that run at once. The first ones stay until ``expected`` have come."""

    def __init__(self, function, expected):
        self.function, self.expected = function, expected
        self.inside, self.most, self.full = set(), 0, threading.Event()
        self.lock = threading.Lock()

    def __call__(self, *args):
        with self.lock:
            self.inside.add(threading.get_ident())
            self.most = max(self.most, len(self.inside))
        if self.most >= self.expected:
            time.sleep(0.05)  # One too many would come now.
            self.full.set()
        assert self.full.wait(120)
        self.inside.remove(threading.get_ident())
        return self.function(*args)


#: Tasks are pickled, so they reach the one in this process through a function of this module.
crowd = None


def in_the_crowd(*args):
    return crowd(*args)


@pytest.fixture
def worker(monkeypatch):
    """A worker in this process, with one thread, eight cores and room for six tasks."""
    monkeypatch.setattr("dindex._cluster.is_gpu_worker", lambda _: True)
    monkeypatch.setattr(overlap, "cpu_count", lambda: 8)
    monkeypatch.setattr(overlap, "ROOM", 2**34 // 6)
    monkeypatch.setattr(overlap, "_turns", cache(overlap._turns.__wrapped__))
    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": 2**34}
    with dx.cluster("cpu", processes=False, dashboard_address=None, **options) as client:
        yield client


def watch(monkeypatch, function, expected):
    monkeypatch.setitem(globals(), "crowd", Crowd(function, expected))
    return crowd


@pytest.mark.parametrize(("module", "name"), [(npy, "_read_file"), (zarr_output, "_write_chunk")])
def test_as_many_files_at_once_as_fit_in_memory(dindex, worker, monkeypatch, module, name):
    seen = watch(monkeypatch, getattr(module, name), 6)
    monkeypatch.setattr(module, name, in_the_crowd)
    save(data=DATA, ids=IDS)
    line = "run segment-sum data.npy ids.npy -o out.zarr --num-segments 20 --chunks 1"
    outcome = dindex(f"{line} --cluster {worker.scheduler.address}", chunk_size="32B")
    assert outcome.status == 0, outcome.err
    assert seen.most == 6
    assert_array_equal(inputs.Input("out.zarr").array()[:5].compute(scheduler="sync"), SUMS)


def test_few_copies_at_once(worker, monkeypatch):
    seen = watch(monkeypatch, np.negative, overlap.COPIES)
    x = overlap.map_copies("copy", in_the_crowd, da.arange(12, chunks=1), np.empty(0, int))
    assert_array_equal(x.compute(), -np.arange(12))
    assert seen.most == overlap.COPIES


def test_work_between_copies_keeps_the_workers_thread(worker, monkeypatch):
    seen = watch(monkeypatch, np.negative, 1)
    x = overlap.map_copies("there", np.copy, da.arange(6, chunks=1), np.empty(0, int))
    x = overlap.map_copies("back", np.copy, x.map_blocks(in_the_crowd, meta=x), np.empty(0, int))
    assert_array_equal(x.compute(), -np.arange(6))
    assert seen.most == 1


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
@pytest.mark.parametrize("dtype", ["bool", "float16", "complex128"])
def test_copies_in_several_pieces(monkeypatch, shape, dtype):
    monkeypatch.setattr(pinned, "STAGING_BYTES", 24)
    x = np.random.default_rng(0).integers(0, 5, shape).astype(dtype)
    on_gpu = copies.to_gpu(da.from_array(x).T)
    assert_array_equal(on_gpu.compute(scheduler="sync").get(), x.T, strict=True)
    assert_array_equal(copies.to_host(on_gpu.T).compute(scheduler="sync"), x, strict=True)
