"""One table in many threads and tasks."""

import asyncio
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.table.reference import OPTIMIZERS, Reference, computed, rows_of, threaded_cluster

ZEROS = np.zeros((64, 512), "f4")


def add_one(table, times=1):
    for _ in range(times):
        table.update(np.arange(64), ZEROS - 1)


@pytest.mark.slow
def test_readers_see_whole_rows_and_whole_steps(make, tmp_path, monkeypatch):
    def write():
        count = 0
        while not done.is_set():
            add_one(table)
            count += 1
        return count

    monkeypatch.setattr("dindex._table.schema.PIECE_BYTES", ZEROS.nbytes // 4)
    table, done = make(ZEROS), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write) for _ in range(2)]
        try:
            for _ in range(5):
                assert not any(np.ptp(rows_of(table), axis=1).any() for _ in range(20))
                assert not np.ptp(computed(table.to_dask()))
                table.save(tmp_path / "saved", overwrite=True)
                group = zarr.open_group(tmp_path / "saved")
                assert_same(group["weights"][...], ZEROS + group.attrs["steps"])
        finally:
            done.set()
    assert table.steps == sum(writer.result() for writer in writers) > 0
    assert_same(rows_of(table), ZEROS + table.steps)


def test_all_rows_take_the_updates_in_one_order(make):
    """Adam's answer depends on the order, so equal rows stay equal only if they share it."""
    table = make(ZEROS, OPTIMIZERS["Adam"])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: table.update(np.arange(64), ZEROS + (-2) ** (k % 4)), range(60)))
    assert not np.ptp(rows_of(table), axis=0).any()


def test_each_task_updates_once(dindex_client):
    table, reference = dx.Table(ZEROS, OPTIMIZERS["Adam"]), Reference(ZEROS, OPTIMIZERS["Adam"])
    dindex_client.gather([dindex_client.submit(add_one, table, 2) for _ in range(5)])
    add_one(reference, 10)
    assert dindex_client.submit(getattr, table, "steps").result() == 10
    assert_close(dindex_client.submit(rows_of, table).result(), reference.weights)
    dindex_client.submit(dx.Table.close, table).result()
    with pytest.raises(ValueError, match="closed"):
        table.lookup([0])


@pytest.mark.slow
def test_the_threads_of_a_task_share_its_table():
    def in_threads(table):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_one, [table] * 4))
        return computed(table.to_dask())

    with dx.cluster("cpu", n_workers=1, threads_per_worker=2) as client, dx.Table(ZEROS) as table:
        assert_same(client.submit(in_threads, table).result(), ZEROS + 4)


def test_a_pickle_refers_to_the_rows_and_never_copies_them(dindex_client, monkeypatch):
    monkeypatch.setattr("dindex._table.deadlocks.current_client", lambda: None)
    table = dx.Table(ZEROS)
    add_one(pickle.loads(pickle.dumps(table)))
    assert table.steps == 1
    with pytest.raises(ValueError, match="only in the process that made it"):
        dindex_client.submit(add_one, table).result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_neither_trains_a_copy_nor_waits_for_ever(monkeypatch):
    def refused():
        for table in here, sharded, pickle.loads(pickle.dumps(sharded)):
            with pytest.raises((ValueError, RuntimeError), match=r"only in the process|forked"):
                table.lookup([0])
        with pytest.raises(RuntimeError, match="forked"):
            dx.Table(ZEROS)

    with monkeypatch.context() as patch:
        patch.setattr("dindex._table.deadlocks.current_client", lambda: None)
        here = dx.Table(ZEROS)
    with threaded_cluster(1), dx.Table(ZEROS) as sharded:
        (child := multiprocessing.get_context("fork").Process(target=refused)).start()
        child.join(30)
        child.kill()
        assert child.exitcode == 0
        assert_same(rows_of(sharded), ZEROS)


def test_only_the_event_loops_of_dask_cannot_call_a_table(dindex_client):
    async def as_in_a_notebook():
        add_one(table)

    with dx.Table(ZEROS) as table:
        for run in dindex_client.run, dindex_client.run_on_scheduler:
            with pytest.raises(RuntimeError, match="event loop"):
                run(add_one, table)
        asyncio.run(as_in_a_notebook())
        assert table.steps == 1
