"""Jobs on several real workers: what they send each other, and what happens when one dies."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait

import dindex as dx
from dindex._graph.snapshot import budget_for
from tests.asserts import assert_same, raises_at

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
    with dask.config.set({"dindex.max-task-bytes": "600 kB"}):
        rows = dx.gather(table, ids).map_blocks(die_once, meta=TABLE[:0])
        sums = dx.segment_sum(rows, ids, len(TABLE))
    with start(n_workers=2) as cluster, Client(cluster, set_as_default=False) as client:
        result = sums.compute(scheduler=client)
    assert (tmp_path / "died").exists()
    repeats = np.bincount(IDS, minlength=len(TABLE)).astype("float32")
    assert_same(result, TABLE[:, :4] * repeats[:, None])


def test_the_limit_is_an_eighth_of_the_smallest_worker():
    with start(n_workers=1, processes=False, memory_limit="4 GiB") as cluster, Client(cluster):
        assert budget_for(TABLE).limit == 2**29
