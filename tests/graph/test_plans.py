"""Every plan, forced on small inputs, gives the plain answer."""

import logging
from itertools import cycle, islice

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from dindex._dask import notices
from dindex._dask.budget import FAN_OUT
from dindex._dask.plans.base import Budget, ChunkLayout
from tests import oracle
from tests.asserts import assert_same, raises_at

pytestmark = pytest.mark.extended

ROWS, SEGMENTS = 240, 150
RNG = np.random.default_rng(0)
DATA = RNG.integers(-9, 10, (ROWS, 6)).astype("float32")
EVEN = RNG.integers(0, SEGMENTS, ROWS)
IDS = {
    "even": EVEN,
    "half are one id": np.where(np.arange(ROWS) % 2, 77, EVEN),
    "sorted": np.sort(EVEN),
    "a segment across many chunks": np.sort(np.where(np.arange(ROWS) < 170, 77, EVEN)),
}

ROOMY, TIGHT = 2**30, 1000


def budget(limit, fan_out=32, workers=2, memory=ROOMY):
    return Budget(limit, fan_out, workers, max(workers, 2), memory, ROOMY)


# The budget that forces each plan, and words of the log that say that it was taken.
GATHERS = {
    "joined": (budget(ROOMY, workers=1), "joining"),
    "direct": (budget(TIGHT, workers=1), "routing"),
    "cut keys": (budget(TIGHT, workers=3), "routing"),
    "sweep": (budget(TIGHT, memory=8 * TIGHT), "sweeping"),
    "staged": (budget(TIGHT // 2, 2, workers=1), "in stages"),
    "staged sweep": (budget(TIGHT // 2, 2, memory=8 * TIGHT), "in stages"),
}
REDUCTIONS = {
    "dense": (budget(ROOMY, workers=1), "dense partial"),
    "routed": (budget(TIGHT), "routing"),
    "routed at once": (budget(TIGHT, memory=8 * TIGHT), "routing"),
    "staged": (budget(TIGHT, 2), "in stages"),
}


@pytest.fixture
def force(monkeypatch, caplog):
    """Plan for a made-up cluster, on which the chunks are dealt out in turn."""

    def apply(budget, words):
        def placed(arrays):
            locations = cycle(f"worker {k}" for k in range(budget.workers))
            return {
                x.name: ChunkLayout(x.chunks[0], tuple(islice(locations, x.numblocks[0])))
                for x in arrays
            }

        monkeypatch.setattr("dindex._dask.snapshot.budget_for", lambda _: budget)
        monkeypatch.setattr("dindex._dask.snapshot._placed", placed)
        expected.append(words)

    expected = []
    with caplog.at_level(logging.INFO, "dindex"):
        yield apply
    log = " ".join(record.getMessage() for record in caplog.get_records("call"))
    assert all(words in log for words in expected), log


@pytest.mark.parametrize("plan", GATHERS)
def test_gather(lazy, force, plan):
    force(*GATHERS[plan])
    table = lazy.put(DATA, (10, 4))
    for ids in IDS.values():
        for given in (lazy.put(ids, 7), ids):
            assert_same(lazy.call(dx.gather, table, given), DATA[ids])
    with raises_at(dx.IndexRangeError, ROWS, 201):
        lazy.call(dx.gather, table, lazy.put(np.insert(EVEN, 201, ROWS), 7))


@pytest.mark.parametrize("plan", REDUCTIONS)
@pytest.mark.parametrize("reduce", ["sum", "argmax", "last"])
def test_reduce(lazy, force, plan, reduce):
    force(*REDUCTIONS[plan])
    for ids in IDS.values():
        options = {"reduce": reduce, "sorted": bool((np.diff(ids) >= 0).all())}
        expected = oracle.segment_reduce(DATA, ids, SEGMENTS, reduce=reduce)
        given = ids if reduce == "last" else lazy.put(ids, 30)
        result = lazy.call(dx.segment_reduce, lazy.put(DATA, (20, 6)), given, SEGMENTS, **options)
        assert_same(result, expected)


@pytest.mark.parametrize("plan", REDUCTIONS)
def test_ranges(lazy, force, plan):
    force(*REDUCTIONS[plan])
    for ids in IDS.values():
        starts, lengths = lazy.call(dx.segment_ranges, lazy.put(ids, 10), SEGMENTS)
        assert_same(np.stack([starts, lengths]), np.stack(oracle.segment_ranges(ids, SEGMENTS)))
    with raises_at(dx.UnsortedIdsError, 0, 120):
        lazy.call(dx.segment_ranges, lazy.put(np.arange(ROWS) % 120, 10), SEGMENTS, sorted=True)


@pytest.mark.parametrize("plan", ["routed", "staged"])
def test_bags_of_a_sharded_table(lazy, force, plan):
    force(REDUCTIONS[plan][0], "gathering each batch")
    weights = RNG.integers(1, 4, ROWS).astype("float32")
    for ids in IDS["half are one id"], IDS["sorted"]:
        result = lazy.call(
            dx.embedding_bag, lazy.put(DATA, (20, 6)), lazy.put(EVEN, 30), ids, weights=weights
        )
        assert_same(result, oracle.embedding_bag(DATA, EVEN, ids, ids.max() + 1, weights=weights))


@pytest.mark.parametrize("plan", ["cut keys", "staged"])
def test_factorize(lazy, force, plan):
    force(GATHERS[plan][0], "owners")
    labels = IDS["half are one id"] * 10**12
    for actual, expected in zip(
        lazy.call(dx.factorize, lazy.put(labels, 10)), oracle.factorize(labels), strict=True
    ):
        assert_same(actual, expected)


def large_gather():
    """Of 4 GiB by as many rows, in 16 chunks each: gives the number of its tasks."""
    x, ids = (
        da.empty((2**24, 64), dtype="f4", chunks=(2**20, 64)),
        da.zeros(2**24, dtype="i8", chunks=2**20),
    )
    return len(dx.gather(x, ids).dask) - len(x.dask) - len(ids.dask)


@pytest.mark.parametrize("gpu", [False, True])
def test_a_gather_of_16_chunks_on_two_large_workers_takes_at_most_64_tasks(force, gpu):
    force(Budget(2**32, FAN_OUT, 2, 2, 2**36, 2**35, gpu, direct=gpu), "routing")
    assert large_gather() <= 64


@pytest.mark.parametrize(
    ("gpu", "direct", "count"), [(1, 0, 1), (1, 0.2, 1), (1, 0.9, 0), (1, 1, 0), (0, 0, 0)]
)
def test_moving_much_between_gpus_over_tcp_warns_once(force, recwarn, gpu, direct, count):
    force(Budget(2**32, FAN_OUT, 2, 2, 2**36, 2**35, gpu, direct), "routing")
    notices._warned.cache_clear()
    for _ in range(2):
        large_gather()
    assert ["over TCP" in str(w.message) for w in recwarn] == [True] * count


@pytest.mark.parametrize("op", ["gather", "sum"])
def test_ids_that_crowd_a_stage_are_refused_with_a_way_out(force, op):
    x = np.arange(4000.0).repeat(8).reshape(-1, 8)
    ids = np.random.default_rng(0).integers(3200, len(x), len(x))

    def run(fan_out):
        force(Budget(2**14, fan_out, 1, 1, ROOMY, 2**16), "routing")
        lazy = da.from_array(x, (200, 8)), da.from_array(ids, 200)
        result = dx.gather(*lazy) if op == "gather" else dx.segment_sum(*lazy, len(x))
        return result.compute(scheduler="synchronous")

    with pytest.raises(MemoryError, match=r"crowd.*max-fan-out"):
        run(6)
    np.add.at(sums := np.zeros_like(x), ids, x)
    assert_same(run(1000), x[ids] if op == "gather" else sums)


def test_a_tree_merges_many_dense_partial_results(lazy, caplog):
    ids = np.arange(ROWS) % 3
    settings = {"dindex.max-task-bytes": "400 B", "dindex.max-fan-out": 3}
    with dask.config.set(settings), caplog.at_level(logging.INFO, "dindex"):
        result = lazy.call(dx.segment_sum, lazy.put(DATA, (10, 6)), lazy.put(ids, 10), 3)
    assert "merging 24 dense partial results" in caplog.text
    assert_same(result, oracle.segment_reduce(DATA, ids, 3, reduce="sum"))


@pytest.mark.parametrize(
    ("name", "value"), [("max-task-bytes", 0), ("max-task-bytes", "much"), ("max-fan-out", 1)]
)
def test_a_bad_setting_is_named(lazy, name, value):
    with dask.config.set({f"dindex.{name}": value}), pytest.raises(ValueError, match=name):
        dx.gather(lazy.put(DATA), [0])
