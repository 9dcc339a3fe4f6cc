"""One table in many threads and tasks."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.table.reference import OPTIMIZERS, Reference, computed, rows_of

ZEROS = np.zeros((64, 512), "f4")


def add_one(table, times=1):
    for _ in range(times):
        table.update(np.arange(64), ZEROS - 1)


@pytest.mark.slow
def test_readers_see_whole_rows_and_whole_steps(make, tmp_path):
    table = make(ZEROS)
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(add_one, table, 25) for _ in range(3)]
        while not all(writer.done() for writer in writers):
            assert not np.ptp(rows_of(table), axis=1).any()
            assert not np.ptp(computed(table.to_dask()))
            table.save(tmp_path / "saved", overwrite=True)
            group = zarr.open_group(tmp_path / "saved")
            assert_same(group["weights"][...], ZEROS + group.attrs["steps"])
    assert table.steps == 75
    assert_same(rows_of(table), ZEROS + 75)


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


def test_a_pickle_refers_to_the_rows_and_never_copies_them(dindex_client, monkeypatch):
    monkeypatch.setattr("dindex._table.spread.current_client", lambda: None)
    table = dx.Table(ZEROS)
    add_one(pickle.loads(pickle.dumps(table)))
    assert table.steps == 1
    with pytest.raises(ValueError, match="only in the process that made it"):
        dindex_client.submit(add_one, table).result()
