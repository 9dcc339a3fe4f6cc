"""A task updates once for each time that it is submitted, and never reads stale rows."""

import os
import signal
import uuid
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from dask.tokenize import tokenize
from distributed import Worker, wait

import dindex as dx
from dindex._table.reruns import UpdateLog
from tests.asserts import assert_same
from tests.table.reference import eventually, rows_of, threaded_cluster

pytestmark = pytest.mark.extended

ZEROS = np.zeros((4, 1))


def add(table, row):
    table.update([row], [[-1.0]])
    return row


def assert_counts(table, counts):
    assert (table.steps, rows_of(table)[:, 0].tolist()) == (sum(counts), counts)


class Model:
    def __init__(self, table):
        self.table = table

    def step(self, row):
        return add(self.table, row)


FUNCTIONS = {
    "closure": lambda table: lambda row: add(table, row),
    "global": lambda table: eval("lambda row: add(table, row)", {"add": add, "table": table}),
    "attribute": lambda table: partial(Model.step, SimpleNamespace(table=table)),
    "method": lambda table: Model(table).step,
    "partial": lambda table: partial(add, table),
}


@pytest.fixture(scope="module")
def client():
    with threaded_cluster(2) as client:
        # It would drop copies of a scattered table, and may leave the last on a spare worker.
        client.amm.stop()
        yield client


@pytest.fixture
def table(client):
    with dx.Table(ZEROS) as table:
        yield table


@contextmanager
def spare_worker(client):
    """A worker that holds no rows, and is gone after the block with all that it computed."""

    async def start():
        return await Worker(client.scheduler.address, nthreads=1, memory_limit=0)

    worker = client.sync(start)
    try:
        yield {"workers": worker.address, "allow_other_workers": True}
    finally:
        client.sync(worker.close)
        eventually(lambda: worker.address not in client.nthreads())


def recomputed(client, futures):
    tasks = client.cluster.scheduler.tasks
    eventually(lambda: all(tasks[future.key].state == "memory" for future in futures))


@pytest.mark.parametrize("form", FUNCTIONS)
def test_every_submission_runs(client, table, form):
    function = FUNCTIONS[form](table)
    futures = [future for _ in range(2) for future in client.map(function, range(4))]
    futures += [client.submit(function, 0) for _ in range(2)]
    futures += [client.compute(dask.delayed(function, pure=True)(1)) for _ in range(3)]
    futures += [client.compute(db.from_sequence([2]).map(function)) for _ in range(4)]
    client.gather(futures)
    assert_counts(table, [4, 5, 6, 2])


def test_every_submission_with_a_scattered_table_runs(client, table):
    scattered, other = client.scatter(table), client.scatter(np.ones(2))
    client.gather([client.map(add, [scattered] * 4, range(4)) for _ in range(5)])
    assert_counts(table, [5] * 4)
    assert tokenize(other) == tokenize(other)


@pytest.mark.parametrize("local", [False, True])
def test_lazy_lookups_are_fresh(client, monkeypatch, local):
    def lazy():
        return da.arange(4, chunks=2).map_blocks(lambda ids: table.lookup(ids)[:, 0], dtype=float)

    if local:
        monkeypatch.setattr("dindex._table.deadlocks.current_client", lambda: None)
    with dx.Table(ZEROS) as table, dask.config.set(scheduler="threads" if local else client):
        before = lazy().persist()
        before.compute()
        add(table, 2)
        assert_same((lazy() - before).compute(), np.array([0.0, 0, 1, 0]))


def test_the_blocks_that_dask_makes_up_are_no_updates(table):
    def step(ids):
        table.update(ids, -np.ones((len(ids), 1)))
        table.update_bags(ids[None], None, [[0.0]])
        return ids

    ids = da.arange(4, chunks=2)
    lazy = [ids.map_blocks(step), ids.map_blocks(step, dtype=int)]
    assert table.steps == 0
    dask.compute(lazy)
    assert table.steps == 8
    assert_same(rows_of(table), ZEROS + 2)


@pytest.mark.slow
def test_nor_are_those_of_xarray(table):
    def step(ids):
        table.update(ids.values, -np.ones((len(ids), 1)))
        return ids

    pytest.importorskip("xarray").DataArray(da.arange(4, chunks=2)).map_blocks(step).compute()
    assert table.steps == 2


@pytest.mark.slow
def test_a_data_frame_can_use_a_table(client, table):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    rows = dd.from_pandas(pd.DataFrame({"row": range(4)}), npartitions=2)
    lazy = [rows.map_partitions(lambda part: part.row.map(partial(add, table))) for _ in range(3)]
    kept = [wait(each.persist()) for each in lazy[:2]]
    assert (lazy[2] + 1).sum().compute() == 10
    assert all(len(each.done) == 2 for each in kept)
    assert_counts(table, [3] * 4)


@pytest.mark.parametrize("scatter", [False, True])
def test_a_recomputed_task_does_not_update_again(client, table, tmp_path, scatter):
    def step(first, second, row):
        (tmp_path / uuid.uuid4().hex).touch()
        add(first, row)
        add(second, row)
        first.update_bags([[row]], None, [[-1.0]])

    with dx.Table(ZEROS) as second:
        given = client.scatter(table, broadcast=True) if scatter else table
        with spare_worker(client) as there:
            wait(future := client.submit(step, given, second, 1, **there))
        recomputed(client, [future])
        assert len(list(tmp_path.iterdir())) == 2
        assert_counts(table, [0, 2, 0, 0])
        assert_counts(second, [0, 1, 0, 0])


def test_nor_does_it_on_a_table_of_the_workers_own_process(client, monkeypatch):
    monkeypatch.setattr("dindex._table.deadlocks.current_client", lambda: None)
    table = dx.Table(ZEROS)
    with spare_worker(client) as there:
        wait(futures := client.map(partial(add, table), range(4), **there))
    recomputed(client, futures)
    assert_counts(table, [1] * 4)


def test_a_key_that_is_submitted_again_updates_again(client, table):
    scattered, tasks = client.scatter(table), client.cluster.scheduler.tasks
    for _ in range(3):
        client.submit(add, scattered, 0, key="again").result()
        eventually(lambda: "again" not in tasks)
    # A result that depends on the key keeps the scheduler from forgetting it.
    wait(dependent := client.submit(str, client.submit(add, scattered, 1, key="again")))
    eventually(lambda: tasks["again"].state == "released")
    client.submit(add, scattered, 1, key="again").result()
    assert dependent.result() == "1"
    assert_counts(table, [3, 2, 0, 0])


@pytest.mark.parametrize(
    ("runs", "counts"),
    [([[0, 1], [0], [0, 1, 2]], [1, 1, 1, 0]), ([[0, 1], [2], [3, 3]], [1, 1, 1, 2])],
    ids=["starts over", "goes on"],
)
def test_a_retry_makes_only_the_updates_that_are_missing(client, table, tmp_path, runs, counts):
    def flaky():
        run = len(list(tmp_path.iterdir()))
        (tmp_path / str(run)).touch()
        for row in runs[run]:
            add(table, row)
        assert run == 2

    client.submit(flaky, retries=2).result()
    assert_counts(table, counts)


def test_every_call_of_an_actor_updates(client, table):
    actor = client.submit(Model, table, actor=True).result()
    for _ in range(3):
        actor.step(0).result()
    assert_counts(table, [3, 0, 0, 0])


def test_a_record_goes_with_its_task(client, table):
    wait(futures := client.map(lambda row: [add(table, row) for _ in range(3)], range(4)))
    records = client.cluster.scheduler.plugins[UpdateLog.name].records
    assert [len(records[future.key].claims) for future in futures] == [1] * 4
    del futures
    eventually(lambda: not records)


@pytest.mark.slow
def test_a_task_that_is_killed_midway_makes_each_update_once(tmp_path):
    def fragile():
        for row in range(4):
            table.update([row], [[-1.0]])
            if row == 1 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    with (
        dx.cluster("cpu", n_workers=1, threads_per_worker=1, silence_logs="critical") as client,
        dx.Table(ZEROS) as table,
    ):
        actors = set(client.nthreads())
        client.cluster.scale(2)
        client.wait_for_workers(2)
        there = {"workers": list(client.nthreads().keys() - actors), "allow_other_workers": True}
        wait(finished := client.submit(lambda: table.update([3], [[-1.0]]), **there))
        client.submit(fragile, **there).result()
        recomputed(client, [finished])
        assert_counts(table, [1, 1, 1, 2])
