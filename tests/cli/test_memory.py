"""A job whose workers run out of memory ends, and says so."""

import os
from pathlib import Path

import dask
import numpy as np
import pytest

from dindex._cli import memory, operation_job
from dindex._core import dask_compat
from tests.asserts import assert_same, eventually
from tests.cli.files import DATA, IDS, SUMS, save

pytestmark = pytest.mark.extended

LINE = "run segment-sum data.npy ids.npy -o out.npy --num-segments 5 --cluster small.yaml"


@pytest.fixture(autouse=True)
def files(dindex):
    save(data=DATA, ids=IDS)


def assert_failed_with(outcome, words):
    assert outcome.status == 1
    assert words in (last := outcome.err.splitlines()[-1])
    assert "raise memory_limit" in last
    assert sorted(os.listdir()) == ["data.npy", "ids.npy", "small.yaml"]


def test_workers_that_stay_paused(dindex, monkeypatch):
    def await_the_pause(client):
        eventually(lambda: all(worker.is_stuck for worker in dask_compat.worker_loads(client)))
        return False

    monkeypatch.setattr("dindex._cluster.has_gpu_workers", await_the_pause)
    monkeypatch.setattr(memory, "POLL_INTERVAL_S", 0.1)
    Path("small.yaml").write_text("type: cpu\nn_workers: 1\nmemory_limit: 20MB")
    with dask.config.set({"distributed.worker.memory.terminate": False}):
        assert_failed_with(dindex(LINE), "every worker has paused")


def test_workers_that_die(dindex, monkeypatch):
    monkeypatch.setattr(
        operation_job, "write_arrays", lambda *_: dask.delayed(os._exit)(1).compute()
    )
    Path("small.yaml").write_text("type: cpu\nn_workers: 1")
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        assert_failed_with(dindex(LINE), "workers died in")


@pytest.mark.slow
def test_workers_that_do_not_come_back(dindex, monkeypatch):
    def lose_workers(client):
        client.cluster.scale(0)
        eventually(lambda: not client.nthreads())
        return False

    monkeypatch.setattr(memory, "POLL_INTERVAL_S", 0.1)
    monkeypatch.setattr("dindex._cluster.has_gpu_workers", lose_workers)
    Path("small.yaml").write_text("type: cpu\nn_workers: 1")
    assert_failed_with(dindex(LINE), "no worker stays up")


@pytest.mark.slow
def test_a_worker_that_dies_once_is_replaced(dindex, monkeypatch):
    def die_once(mark):
        if not mark.exists():
            mark.touch()
            os._exit(1)

    def write_after_a_death(*args, write=operation_job.write_arrays):
        dask.delayed(die_once)(Path("died").absolute()).compute()
        write(*args)

    monkeypatch.setattr(operation_job, "write_arrays", write_after_a_death)
    Path("small.yaml").write_text("type: cpu\nn_workers: 1\nsilence_logs: error")
    assert dindex(LINE).status == 0
    assert Path("died").exists()
    assert_same(np.load("out.npy"), SUMS)
