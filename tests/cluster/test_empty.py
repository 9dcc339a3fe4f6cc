"""Clusters that have no worker when a graph is built or a job starts."""

import asyncio
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._cli import main
from dindex._cluster import joining
from dindex._dask.snapshot import budget_for

LOCAL = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


def empty_cluster(**options):
    return LocalCluster(n_workers=0, threads_per_worker=1, **LOCAL, **options)


@pytest.fixture
def adaptive():
    with empty_cluster(processes=False) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        yield cluster


@pytest.mark.slow
def test_a_job_makes_an_adaptive_cluster_start_a_worker(adaptive, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "JOIN_TIMEOUT_S", 0.3)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(6.0))
    np.save("ids.npy", np.array([5, 0, 2]))
    line = f"run gather x.npy ids.npy -o rows.npy --cluster {adaptive.scheduler_address}"
    main(line.split(), standalone_mode=False)
    assert np.load("rows.npy").tolist() == [5, 0, 2]


def test_waiting_for_a_worker_makes_an_adaptive_cluster_start_one(adaptive):
    dx.cluster(adaptive.scheduler_address, n_workers=1, worker_timeout="30s").close()
    deadline = time.monotonic() + 30
    while adaptive.workers:
        assert time.monotonic() < deadline, "something still keeps the worker"
        time.sleep(0.02)


def test_the_budget_is_the_same_before_and_after_the_workers_join():
    with empty_cluster(processes=False, memory_limit="8GB") as cluster, Client(cluster) as client:
        before = budget_for(np.ones(1))
        cluster.scale(1)
        client.wait_for_workers(1)
        assert before == budget_for(np.ones(1))
    assert before.limit == 10**9


def test_an_asynchronous_client_plans_for_the_workers_that_are_specified():
    async def limit():
        async with (
            empty_cluster(processes=False, memory_limit="8GB", asynchronous=True) as cluster,
            Client(cluster, asynchronous=True),
        ):
            return budget_for(np.ones(1)).limit

    assert asyncio.run(limit()) == 10**9


def test_workers_of_an_unknown_size_get_small_tasks():
    with empty_cluster(processes=False) as cluster, Client(cluster.scheduler_address):
        budget = budget_for(np.ones(1))
    assert budget.limit == 2**25
    assert budget.may_spill(2**26)


@pytest.mark.slow
@pytest.mark.parametrize("by_address", [False, True], ids=["specified", "unknown"])
def test_a_graph_that_is_built_early_fits_a_small_worker(by_address):
    rows, step = 2**21, 1_000_003  # A table of 512 MiB, and a permutation of its rows.
    with (
        empty_cluster(memory_limit="700MB") as cluster,
        Client(cluster.scheduler_address if by_address else cluster) as client,
    ):
        numbers = da.arange(rows, chunks=2**16)
        table = numbers[:, None] + np.zeros(32, "int64")
        ends = dx.gather(table, numbers * step % rows).map_blocks(
            lambda block: block[:, -1].copy(), drop_axis=1, dtype="int64"
        )
        cluster.scale(1)
        client.wait_for_workers(1)
        before = client.nthreads()
        assert_array_equal(ends.compute(), np.arange(rows) * step % rows)
        assert client.nthreads() == before
