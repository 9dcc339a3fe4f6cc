"""A table outlives an idle timeout, adaptive scaling and dropped connections, and works on TLS."""

import asyncio
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import zict
from distributed import Security
from distributed.comm import CommClosedError
from distributed.core import Status

import dindex as dx
from dindex._core import dask_compat
from dindex._table.actor import ShardActor
from tests.asserts import assert_close, assert_same
from tests.table.reference import (
    OPTIMIZERS,
    Reference,
    batch,
    eventually,
    normal,
    rows_of,
    threaded_cluster,
    train,
)

pytestmark = pytest.mark.extended

W = normal(23, 4)


@pytest.mark.slow
def test_a_cluster_is_idle_only_once_its_tables_are_closed():
    with threaded_cluster(1) as client:
        scheduler = client.cluster.scheduler
        with dx.Table(W):
            scheduler.idle_timeout = 0.5
            client.sync(asyncio.sleep, 1.2)
            assert scheduler.status == Status.running
        eventually(lambda: scheduler.status != Status.running)


def test_adaptive_scaling_retires_only_workers_without_rows():
    with threaded_cluster(2) as client, dx.Table(W) as table:
        holding, cluster = client.nthreads().keys(), client.cluster
        cluster.scale(3)
        client.wait_for_workers(3)
        cluster.adapt(minimum=0, maximum=3, interval="20ms", wait_count=1)
        eventually(lambda: len(client.nthreads()) < 3)
        assert client.nthreads().keys() == holding
        assert_same(rows_of(table), W)
        table.close()
        eventually(lambda: not client.nthreads())


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_every_message_may_lose_its_connection(
    three_workers, by_messages, monkeypatch, tmp_path, when
):
    async def dropping_once(server, address, key, name, message):
        call = call_actor(server, address, key, name, message)
        if (key, message.body.id) in dropped:
            return await call
        dropped.add((key, message.body.id))
        if when == "before":
            call.close()
        elif when == "during":
            under_way.append(asyncio.ensure_future(call))
        else:
            await call
        raise CommClosedError("dropped")

    call_actor, dropped, under_way = dask_compat.call_actor, set(), []
    monkeypatch.setattr(dask_compat, "call_actor", dropping_once)
    reference = Reference(W, OPTIMIZERS["Adam"])
    with dx.Table(W, OPTIMIZERS["Adam"]) as table:
        train(table, range(2))
        table.save(tmp_path / "saved")
    for step in range(2):
        reference.update(*batch(step, *W.shape))
    with dx.Table.load(tmp_path / "saved") as table:
        assert table.steps == 2
        assert_close(rows_of(table), reference.weights)


def test_a_step_that_could_not_reach_a_live_worker_is_finished_later(three_workers, monkeypatch):
    async def cut_off(server, address, key, name, message):
        if message.body.method is ShardActor.apply and address == last:
            raise CommClosedError("dropped")
        return await call_actor(server, address, key, name, message)

    last = max(three_workers.nthreads())
    call_actor, reference = dask_compat.call_actor, Reference(W, OPTIMIZERS["Adam"])
    with dx.Table(W, OPTIMIZERS["Adam"]) as table:
        with monkeypatch.context() as patch, pytest.raises(dx.TableLostError, match="be reached"):
            patch.setattr("dindex._table.mappings.map_table", lambda *args: None)
            patch.setattr("dindex._table.peers.RETRY_TIMEOUT_S", 0.02)
            patch.setattr(dask_compat, "call_actor", cut_off)
            train(table, [0])
        train(table, [1])
        for step in range(2):
            reference.update(*batch(step, *W.shape))
        assert table.steps == 2
        assert_close(rows_of(table), reference.weights)


def test_reserved_device_memory_makes_chunks_spill():
    buffer = zict.Buffer({}, {}, 80, weight=lambda key, value: value)
    worker = SimpleNamespace(data=SimpleNamespace(device_buffer=buffer))
    buffer.update(a=20, b=20)
    dask_compat.reserve_device_memory(worker, 55)
    assert (list(buffer.slow), dask_compat.device_memory_limit(worker)) == (["a"], 25)
    dask_compat.reserve_device_memory(worker, -55)
    assert dask_compat.device_memory_limit(worker) == 80


JOIN_BY_NAME = """
import pickle, sys
from distributed import Client

address, security, pickled = pickle.load(sys.stdin.buffer)
table = pickle.loads(pickled)
try:
    table.steps
except RuntimeError as error:
    print(error)
with Client(address.replace("127.0.0.1", "localhost"), security=security):
    print(table.steps, len(table.to_dask().compute()))
"""


@pytest.mark.slow
def test_on_tls_a_process_uses_the_client_that_it_has_or_is_told_to_make_one():
    pytest.importorskip("cryptography")
    security = Security.temporary()
    with threaded_cluster(1, security=security) as client, dx.Table(W) as table:
        train(table, [0])
        given = pickle.dumps((client.scheduler.address, security, pickle.dumps(table)))
        line = [sys.executable, "-c", JOIN_BY_NAME]
        done = subprocess.run(line, input=given, stdout=subprocess.PIPE, timeout=120, check=True)
    told, result = done.stdout.decode().splitlines()
    assert "security=Security(" in told
    assert result == "1 23"
