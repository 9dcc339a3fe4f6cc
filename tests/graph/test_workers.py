"""Jobs on several real workers: what they send each other, and what happens when one dies."""

import os
import signal
import time
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, fire_and_forget, futures_of, wait

import dindex as dx
from dindex._dask.snapshot import budget_for
from tests.asserts import assert_same, raises_at

pytestmark = pytest.mark.extended

RNG = np.random.default_rng(0)
TABLE = RNG.integers(0, 9, (100_000, 64)).astype("float32")
IDS = RNG.integers(0, len(TABLE), len(TABLE))


def start(**options):
    return LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        protocol="tcp",
        **options,
    )


def persisted(client, x):
    """``x`` in 16 chunks, dealt out to the workers in turn."""
    workers, rows = sorted(client.nthreads()), len(x) // 16
    blocks = [x[k * rows : (k + 1) * rows] for k in range(16)]
    futures = [
        client.scatter(block, workers=workers[k % len(workers)], hash=False)
        for k, block in enumerate(blocks)
    ]
    parts = [da.from_delayed(f, b.shape, b.dtype) for f, b in zip(futures, blocks, strict=True)]
    whole = client.persist(da.concatenate(parts))
    wait(whole)
    return whole


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@pytest.fixture(scope="module")
def four():
    with start(n_workers=4, processes=False) as cluster, Client(cluster, set_as_default=False) as c:
        yield c


def test_a_gather_moves_little_more_than_its_output(four):
    with four.as_current():
        table, ids = persisted(four, TABLE), persisted(four, IDS)
        before = bytes_sent(four)
        result = four.persist(dx.gather(table, ids))
        wait(result)
        assert bytes_sent(four) - before <= 1.1 * (result.nbytes + ids.nbytes)
        assert_same(result.compute(), TABLE[IDS])


def homes(client, x):
    holders = client.who_has(futures_of(x))
    return [sorted(holders[key]) for key in sorted(holders)]


@pytest.mark.parametrize("waits", [True, False], ids=["waiting", "running ahead"])
@pytest.mark.parametrize("lazy_batch", [True, False], ids=["lazy", "concrete"])
def test_a_batch_moves_at_most_thrice_its_bytes_and_the_table_stays(four, lazy_batch, waits):
    expected, batches = TABLE.copy(), IDS[:1500].reshape(3, -1)
    given = partial(da.from_array, chunks=-1) if lazy_batch else np.asarray
    with four.as_current():
        table = persisted(four, TABLE)
        first_homes, before, reads = homes(four, table), bytes_sent(four), []
        for ids in batches:
            # A backlog tempts the scheduler to take the chunks elsewhere.
            fire_and_forget(four.submit(time.sleep, 0.2, workers=first_homes[0], pure=False))
            reads.append((four.persist(dx.gather(table, given(ids))), expected[ids]))
            table = four.persist(dx.scatter(table, given(ids), given(TABLE[ids]), reduce="sum"))
            np.add.at(expected, ids, TABLE[ids])
            if waits:
                wait(table)
        wait([table, *(rows for rows, _ in reads)])
        batch_bytes = batches.nbytes + TABLE[batches].nbytes
        assert bytes_sent(four) - before <= 3 * batch_bytes
        assert homes(four, table) == first_homes
        for result, wanted in [*reads, (table, expected)]:
            assert_same(result.compute(), wanted)


def test_a_bad_id_deep_in_a_job_reaches_the_client_and_the_next_job_runs(four):
    table, bad = da.from_array(TABLE[:, 0], 10_000), IDS.copy()
    bad[76_543] = 2**40
    with dask.config.set({"dindex.max-task-bytes": "300 kB", "scheduler": four}):
        for job in (dx.gather, lambda x, ids: dx.segment_sum(x, ids, len(x))):
            with raises_at(dx.IndexRangeError, 2**40, 76_543):
                job(table, da.from_array(bad, 10_000)).compute()
            assert_same(job(table, da.from_array(IDS, 10_000)).compute(), job(TABLE[:, 0], IDS))


@pytest.mark.slow
def test_a_worker_killed_in_mid_job_changes_no_answer(tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    table, ids = da.from_array(TABLE[:, :4], (10_000, 4)), da.from_array(IDS, 10_000)
    with start(n_workers=2) as cluster, Client(cluster) as client:
        # Persisted chunks pin the tasks to the worker that dies.
        table, ids = client.persist([table, ids])
        wait([table, ids])
        with dask.config.set({"dindex.max-task-bytes": "600 kB"}):
            rows = dx.gather(table, ids).map_blocks(die_once, meta=TABLE[:0])
            result = dx.segment_sum(rows, ids, len(TABLE)).compute()
    assert (tmp_path / "died").exists()
    repeats = np.bincount(IDS, minlength=len(TABLE)).astype("float32")
    assert_same(result, TABLE[:, :4] * repeats[:, None])


def test_a_new_client_sees_its_workers_and_an_eighth_of_their_memory_is_the_limit(monkeypatch):
    with start(n_workers=2, processes=False, memory_limit="4 GiB") as cluster, Client(cluster):
        # What some versions answer just after a client has started.
        monkeypatch.setattr(Client, "scheduler_info", lambda *_, **__: {"workers": {}})
        budget = budget_for(TABLE)
    assert (budget.workers, budget.limit) == (2, 2**29)
