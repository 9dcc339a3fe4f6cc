"""What a table costs its workers, and what happens when one is lost."""

import asyncio
import gc
import itertools
import os
import pickle
import signal

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from dindex._table.actor import ShardActor
from dindex._table.peers import Peers, request
from dindex._table.shard import Shard
from tests.asserts import assert_same
from tests.table.reference import (
    OPTIMIZERS,
    computed,
    eventually,
    normal,
    rows_of,
    slow_but,
    threaded_cluster,
    train,
)

pytestmark = pytest.mark.extended

W = normal(23, 4)


def workers_of(client):
    return sorted(client.cluster.workers.values(), key=lambda worker: worker.address)


def test_only_the_batch_moves_and_nothing_stays(three_workers, by_messages, monkeypatch):
    table, scheduler = dx.Table(normal(30_000, 64)), three_workers.cluster.scheduler
    sizes, wrap, transitions = [], Peers.wrap, scheduler.transition_counter

    def measuring(peers, body):
        sizes.append(len(pickle.dumps(body)))
        return wrap(peers, body)

    def moved(method, *args):
        sizes.clear()
        method(*args)
        return sorted(sizes)[-3:], sum(sizes)

    monkeypatch.setattr(Peers, "wrap", measuring)
    busiest, g = np.arange(900), normal(900, 64)
    for largest, total in moved(table.lookup, busiest), moved(table.update, busiest, g):
        assert g.nbytes < total < 1.1 * g.nbytes
        assert largest[0] == largest[-1]
    bags = busiest.reshape(3, 300)
    assert moved(table.bag, bags)[1] < 0.15 * g.nbytes
    assert moved(table.update_bags, bags, None, g[:3])[1] < 0.15 * g.nbytes

    assert scheduler.transition_counter == transitions
    for worker in workers_of(three_workers):
        (actor,) = worker.state.actors.values()
        assert not actor._staged
    del table
    eventually(lambda: not any(worker.state.actors for worker in workers_of(three_workers)))


@pytest.mark.parametrize("processes", slow_but([False, True], False))
def test_a_table_that_tasks_have_used_is_freed_once_it_is_deleted(processes):
    def used_by_tasks():
        table = dx.Table(da.from_array(W, 10))
        client.submit(train, table, [0]).result()
        dask.delayed(lambda: table.steps)().compute()
        assert isinstance(client.submit(dx.Table.lookup, table, [23]).exception(), IndexError)
        return pickle.loads(pickle.dumps(table))

    options = {"n_workers": 1, "threads_per_worker": 1, "silence_logs": "critical"}
    with dx.cluster("cpu", processes=processes, **options) as client:
        unpickled = used_by_tasks()
        gc.collect()
        assert unpickled.steps == 1
        del unpickled
        eventually(lambda: not client.cluster.scheduler.tasks)


@pytest.mark.parametrize("reached", [[0, 1, 2], [2]])
def test_what_a_dead_caller_has_staged_is_dropped(three_workers, by_messages, reached):
    with dx.Table(W) as table:
        actors = [next(iter(worker.state.actors.values())) for worker in workers_of(three_workers)]
        change = request(ShardActor.assignment_of, np.array([0]), W[9:10])
        for k in reached:
            three_workers.sync(actors[k].stage, "orphan", change, 0.01)
        eventually(lambda: not any(actor._staged for actor in actors))
        assert_same(rows_of(table), W)


def test_a_caller_that_outlasts_its_lease_still_updates_once(
    three_workers, by_messages, monkeypatch
):
    async def late(peers, server, requests):
        if requests[0].method is ShardActor.commit and next(commits) == 0:
            while any(actor._staged for actor in actors):
                await asyncio.sleep(0.01)
        return await ask(peers, server, requests)

    ask, commits = Peers.ask, itertools.count()
    monkeypatch.setattr("dindex._table.connection.LEASE_S", 0.02)
    with dx.Table(W) as table:
        actors = [next(iter(worker.state.actors.values())) for worker in workers_of(three_workers)]
        monkeypatch.setattr(Peers, "ask", late)
        table.update(np.arange(23), np.ones_like(W))
        assert next(commits) > 1 and table.steps == 1
        assert_same(rows_of(table), W - 1)


def test_a_table_that_does_not_fit_is_refused_before_it_is_computed(xp):
    def fail(block):
        raise AssertionError("a chunk was computed")

    weights = da.empty((2**40, 64), dtype="f4", chunks=(2**36, 64))
    with pytest.raises(MemoryError, match=r"does not fit.*TiB"):
        dx.Table(weights.map_blocks(fail, meta=xp.empty((0, 0), "f4")))


def test_a_worker_that_is_too_full_to_run_tasks_refuses_too():
    with threaded_cluster(1, memory_limit="1MB") as client:
        eventually(lambda: not client.cluster.scheduler.running)
        with pytest.raises(MemoryError, match="has room for 0"):
            dx.Table(W)


def test_a_task_can_make_a_table_on_its_own_worker():
    with threaded_cluster(1) as client:
        made = client.submit(lambda: rows_of(dx.Table(da.from_array(W, 10))))
        assert_same(made.result(timeout=30), W)


def test_failures_before_a_step_change_nothing_and_one_within_it_is_loud(
    three_workers, by_messages, monkeypatch
):
    def on_the_last_worker(method):
        def failing(shard, *args):
            if shard is actors[-1]._shard:
                raise MemoryError("no room")
            return method(shard, *args)

        return failing

    table = dx.Table(W)
    actors = [next(iter(worker.state.actors.values())) for worker in workers_of(three_workers)]
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Shard, "to_device", on_the_last_worker(Shard.to_device))
        train(table, [0])
    assert_same(rows_of(table), W)
    assert not any(actor._staged for actor in actors)

    monkeypatch.setattr(Shard, "apply", on_the_last_worker(Shard.apply))
    for call in lambda: train(table, [0]), lambda: table.lookup([0]):
        with pytest.raises(dx.TableLostError, match=r"only some of its rows.*no room.*never saved"):
            call()


@pytest.mark.parametrize("lost", slow_but([0, 2], 0))
def test_every_call_after_a_loss_names_the_last_checkpoint(three_workers, route, tmp_path, lost):
    table = dx.Table(W)
    table.save(tmp_path / "first")
    train(table, [0])
    # Saved as by a task, which this handle does not hear of.
    other = pickle.loads(pickle.dumps(table._rows.for_other_processes()))
    table._storage, own = other, table._storage
    table.save(tmp_path / "second")
    table._storage = own
    three_workers.sync(workers_of(three_workers)[lost].close)
    for call in [
        lambda: table.lookup([1]),
        lambda: table.update([1], W[:1]),
        lambda: table.bag([[1]]),
        lambda: table.assign([1], W[:1]),
        lambda: table.steps,
        lambda: table.save(tmp_path / "second", overwrite=True),
        table.to_dask,
    ]:
        with pytest.raises(dx.TableLostError, match="second, at step 1") as caught:
            call()
    assert pickle.loads(pickle.dumps(caught.value)).checkpoint == str(tmp_path / "second")
    table.close()


def test_a_table_goes_with_its_client():
    with threaded_cluster(1):
        table = dx.Table(W)
    with pytest.raises(dx.TableLostError, match="client is closed"):
        table.lookup([0])
    table.close()


@pytest.mark.slow
def test_a_run_that_resumes_after_a_kill_ends_with_the_same_rows(tmp_path):
    train(whole := dx.Table(W, OPTIMIZERS["Adam"]), range(40))
    with dx.cluster("cpu", n_workers=2, threads_per_worker=1, silence_logs="critical") as client:
        train(table := dx.Table(W, OPTIMIZERS["Adam"]), range(10))
        client.submit(dx.Table.save, table, tmp_path / "saved").result()
        train(table, range(10, 15))
        address, pid = max(client.run(os.getpid).items())
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(dx.TableLostError) as caught:
            train(table, range(15, 40))
        table.close()
        eventually(lambda: address not in client.nthreads())
        client.wait_for_workers(2)
        with dx.Table.load(caught.value.checkpoint) as table:
            train(table, range(table.steps, 40))
            assert_same(computed(table.to_dask()), rows_of(whole))


@pytest.mark.slow
def test_a_table_larger_than_any_worker(tmp_path):
    rows, limit, some = 5_000_000, 1_000_000_000, np.array([0, 1, 2_500_001, 4_999_999])
    weights = da.broadcast_to(da.arange(rows, dtype="f4", chunks=50_000)[:, None], (rows, 64))
    assert weights.nbytes > limit
    with dx.cluster("cpu", n_workers=3, threads_per_worker=1, memory_limit=limit):
        with pytest.raises(MemoryError, match="one of 3"):
            dx.Table(weights, OPTIMIZERS["Adagrad"])
        with dx.Table(weights) as table:
            table.update(some, np.ones((4, 64)))
            table.save(tmp_path / "saved")
        with dx.Table.load(tmp_path / "saved") as table:
            assert_same(table.lookup(some)[:, -1], (some - 1).astype("f4"))
