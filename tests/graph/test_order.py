"""Order within segments by each route, with segments and runs of ties that span many tasks."""

import logging
import math
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from dindex._core.dtypes import INT64
from dindex._core.segments import SegmentIndex
from dindex._dask.builder import Graph, call
from dindex._dask.plans.base import Budget, ChunkLayout
from dindex._dask.plans.sort import RECORD_BYTES, SortJob, plan_sort
from dindex._dask.sort import RecordReader
from dindex._eager.records import Reading
from dindex._ops.order import partitions
from tests.asserts import assert_close, assert_same, raises_at
from tests.places import hide_sizes
from tests.trials import slow_except

ROWS, SIZE, CHUNK = 120, 40, 13
#: The records that a task takes, and the most parts of a stage.
ROUTES = {"one stage": (45, 100), "stages": (13, 2)}
DRAWS = {
    "one segment": lambda rng: np.full(ROWS, 7),
    "skewed": lambda rng: (SIZE ** rng.random(ROWS)).astype(int) - 1,
    "some dropped": lambda rng: rng.integers(-3, SIZE + 20, ROWS) // 4 * 4,
}


@pytest.fixture(params=slow_except(ROUTES, "stages"))
def route(request):
    most, fan_out = ROUTES[request.param]
    settings = {"dindex.max-task-bytes": most * RECORD_BYTES, "dindex.max-fan-out": fan_out}
    with dask.config.set(settings):
        yield request.param


@pytest.fixture(params=slow_except(DRAWS, "skewed"))
def ids(request):
    return DRAWS[request.param](np.random.default_rng(0))


def values(*row, nans=0.02):
    """With many ties. Each size of key compiles its own loops, so most tests share this one."""
    rng = np.random.default_rng(1)
    x = rng.integers(-9, 9, (ROWS, *row)).astype("f4")
    return np.where(rng.random(x.shape) < nans, np.nan, x)


def each(function, x, ids):
    """``function`` of each segment's values and their positions, column by column."""
    rows = [np.flatnonzero(ids == s) for s in range(SIZE)]
    if x.ndim == 1:
        return np.array([function(x[own], own) for own in rows])
    return np.stack([each(function, column, ids) for column in x.T], axis=-1)


def run(lazy, function, x, ids, **options):
    x, ids = lazy.put(x, CHUNK), lazy.put(ids, CHUNK)
    return lazy.call(function, x, ids, SIZE, mode="drop", **options)


def test_the_routes_are_what_they_are_called(route, caplog):
    with caplog.at_level(logging.INFO, "dindex"):
        dx.segment_argsort(da.ones(ROWS, chunks=CHUNK), np.arange(ROWS))
    said = {"one stage": "3 equal partitions,", "stages": "in stages"}
    assert said[route] in caplog.text


@pytest.mark.parametrize(
    ("row", "skipna", "nans"), [((), False, 0), ((2,), False, 0.004), ((), True, 0.2)]
)
def test_quantiles(lazy, route, ids, row, skipna, nans):
    x = values(*row, nans=nans)
    x += np.random.default_rng(2).integers(0, 2, x.shape) / 3
    q = [0.4] if row else [1, 0, 0.5]

    def expected(own, _):
        own = own[~np.isnan(own)] if skipna else own
        return np.quantile(own.astype(float), q) if own.size else np.full(len(q), -1.0)

    with dask.config.set({"array.chunk-size": "4 KiB"}):
        found = run(lazy, dx.segment_quantile, x, ids, q=q, skipna=skipna, fill_value=-1)
    assert_close(found, each(expected, x, ids).swapaxes(0, 1).astype("f4"))


@pytest.fixture
def by_digits(monkeypatch, caplog):
    """Tasks of 1,000 records, whose quantiles are found by counting a few bits at a time."""
    monkeypatch.setattr("dindex._dask.plans.sort.FEWEST_BITS", 1)
    settings = {"dindex.max-task-bytes": 1000 * RECORD_BYTES, "dindex.max-fan-out": 2}
    with dask.config.set(settings), caplog.at_level(logging.INFO, "dindex"):
        yield
    assert "counting" in caplog.get_records("call")[0].getMessage()


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", slow_except(["float64", "float32", "int8"], "float64"))
def test_quantiles_by_digits(lazy, by_digits, dtype, skipna):
    rng, q = np.random.default_rng(0), [0.37, 1, 0]
    x, ids = rng.normal(0, 30, (1500, 2)).astype(dtype), rng.choice([-1, 0, 2], 1500)
    x[:, 1] = x[:, 1] // 20 if dtype == "int8" else 1 + x[:, 1] * np.finfo(dtype).eps
    x[np.argmax(ids == 2), 0] = 127 if dtype == "int8" else np.nan
    given = lazy.put(x, 300), lazy.put(ids, 300), 3
    options = {"q": q, "skipna": skipna, "mode": "drop", "fill_value": -1, "chunks": 2}
    found = lazy.call(dx.segment_quantile, *given, **options)
    quantile = np.nanquantile if skipna else np.quantile
    for segment in (0, 2):
        expected = quantile(x[ids == segment].astype(float), q, axis=0)
        assert_same(found[:, segment], expected.astype(found.dtype))
    assert (found[:, 1] == -1).all()


@pytest.mark.slow
def test_every_rank_of_a_segment_that_spans_tasks(lazy):
    x, q = np.random.default_rng(0).permutation(40) ** 2, np.linspace(0, 1, 79)
    with dask.config.set({"dindex.max-task-bytes": 80 * RECORD_BYTES}):
        # Chunks of unknown size are taken to be large, so each gets an owner.
        data, ids = (hide_sizes(lazy.put(a, 5)) for a in (x, np.zeros(40, int)))
        assert_close(lazy.call(dx.segment_quantile, data, ids, 1, q=q)[:, 0], np.quantile(x, q))


@pytest.mark.parametrize(("row", "skipna"), [((), False), ((2,), True)])
def test_distinct_counts(lazy, route, ids, row, skipna):
    x = values(*row, nans=0.2)

    def expected(own, _):
        return len(np.unique(own[~np.isnan(own)] if skipna else own)) or -1

    found = run(lazy, dx.segment_reduce, x, ids, reduce="nunique", skipna=skipna, fill_value=-1)
    assert_same(found, each(expected, x, ids))


@pytest.mark.parametrize(("row", "k", "largest"), [((), 30, True), ((2,), 2, False)])
def test_topk(lazy, route, ids, row, k, largest):
    x = values(*row)

    def expected(own, positions):
        own = np.where(np.isnan(own), np.inf, own)
        best = positions[np.argsort(-own if largest else own, kind="stable")[:k]]
        return np.pad(best, (0, k - len(best)), constant_values=-1)

    found = run(lazy, dx.segment_topk, x, ids, k=k, largest=largest, fill_value=99)
    assert_same(found[1], positions := each(expected, x, ids))
    picked = x[positions, np.arange(*row)] if row else x[positions]
    assert_same(found[0], np.where(positions < 0, 99, picked))


@pytest.mark.parametrize("descending", [False, True])
def test_argsort(lazy, route, ids, descending):
    x, kept = values(), (ids >= 0) & (ids < SIZE)
    by = np.where(np.isnan(x), np.inf, x) * (-1 if descending else 1)
    expected = np.lexsort([np.where(kept, by, 0), np.where(kept, ids, SIZE)])
    assert_same(run(lazy, dx.segment_argsort, x, ids, descending=descending), expected)


@pytest.mark.parametrize("keep", ["first", "last"])
def test_pad(lazy, route, ids, keep):
    x, places, ids = values(2), 20, ids % SIZE

    def expected(own, _):
        own = own[:places] if keep == "first" else own[-places:]
        return np.pad(own, (0, places - len(own)))

    segments = dx.Segments.from_ids(lazy.put(ids, CHUNK), SIZE)
    found = lazy.call(dx.pad, lazy.put(x, CHUNK), segments, places, keep=keep)
    assert_same(found, each(expected, x, ids))


def filled_forward(own):
    return own[np.maximum.accumulate(np.where(np.isnan(own), 0, np.arange(len(own))))]


SCANS = {
    "sum": np.nancumsum,
    "max": lambda own: np.maximum.accumulate(np.where(np.isnan(own), -np.inf, own)),
    "count": lambda own: np.cumsum(~np.isnan(own)),
    "last": filled_forward,
}


@pytest.mark.parametrize("way", ["sorting", "few segments", "sorted"])
@pytest.mark.parametrize("reduce", slow_except(SCANS, "sum", "last"))
def test_scans(lazy, ids, way, reduce, caplog):
    reverse = reduce in ("max", "last")
    size, step = 5 if way == "few segments" else SIZE, -1 if reverse else 1
    x, ids = values(nans=0.3), np.sort(ids) if way == "sorted" else ids % (size + 1)
    expected = np.zeros(ROWS, int if reduce == "count" else "f4")
    for segment in range(size):
        own = np.flatnonzero(ids == segment)[::step]
        expected[own] = SCANS[reduce](x[own])
    options = {"reduce": reduce, "reverse": reverse, "skipna": True, "sorted": way == "sorted"}
    settings = {"dindex.max-task-bytes": 2 * CHUNK * RECORD_BYTES, "dindex.max-fan-out": 3}
    with dask.config.set(settings), caplog.at_level(logging.INFO, "dindex"):
        given = lazy.put(x, CHUNK), lazy.put(ids, CHUNK), size
        assert_close(lazy.call(dx.segment_scan, *given, mode="drop", **options), expected)
    assert ("sorting" in caplog.text) == (way == "sorting")


def test_a_total_that_is_nan_is_not_skipped(lazy):
    x, ids = np.array([np.inf, -np.inf, 1, np.nan, 1]), np.zeros(5, int)
    assert_close(lazy.run(dx.segment_scan, x, ids, 1, skipna=True), [np.inf] + [np.nan] * 4)


CALLS = {
    "quantile": lambda x, ids, **more: dx.segment_quantile(x, ids, SIZE, q=0.3, **more),
    "nunique": lambda x, ids, **more: dx.segment_reduce(x, ids, SIZE, reduce="nunique", **more),
    "topk": lambda x, ids, **more: dx.segment_topk(x, ids, SIZE, k=2, **more)[1],
    "argsort": lambda x, ids, **more: dx.segment_argsort(x, ids, SIZE, **more),
    "scan": lambda x, ids, **more: dx.segment_scan(x, ids, SIZE, **more),
}


@pytest.mark.parametrize("name", CALLS)
def test_bad_ids_are_named(lazy, route, name):
    ids = np.arange(ROWS) // 3
    ids[6 * CHUNK :] -= 5
    x, unsorted = lazy.put(values(), CHUNK), lazy.put(ids.copy(), CHUNK)
    with raises_at(dx.UnsortedIdsError, ids[6 * CHUNK], 6 * CHUNK):
        lazy.call(CALLS[name], x, unsorted, sorted=True)
    ids[100] = SIZE
    with raises_at(dx.IndexRangeError, SIZE, 100):
        lazy.call(CALLS[name], x, lazy.put(ids, CHUNK))


def test_no_period_crowds_a_pool():
    """As when each file is sorted, and has that many chunks."""
    budget = Budget(RECORD_BYTES, 12, 1, 1, 2**40, 2**40)
    job = SortJob(ChunkLayout.unplaced([1] * 144), RECORD_BYTES, math.inf, [1])
    pools = plan_sort(job, budget).route[0].pools
    assert len(pools) == 12
    for period in (12, 24, 36):
        assert max(max(Counter(k % period for k in pool).values()) for pool in pools) <= 5


@pytest.mark.slow
def test_a_pool_that_would_fill_a_worker_stops_the_job(lazy, monkeypatch):
    budget = Budget(8 * RECORD_BYTES, 12, 1, 1, 0, 0)
    monkeypatch.setattr("dindex._dask.snapshot.budget_for", lambda _: budget)
    job = SortJob(ChunkLayout.unplaced([8] * 144), RECORD_BYTES, math.inf, [1])
    # The batches of one pool have all the rows that come first.
    ids = ~np.isin(np.arange(144 * 8) // 8, plan_sort(job, budget).route[0].pools[0])
    ids = lazy.put(ids.astype(int), 8)
    with pytest.raises(MemoryError, match="max-fan-out"):
        lazy.call(dx.segment_quantile, ids, ids, 2, q=0.5)


@pytest.mark.slow
def test_more_segments_than_32_bits_hold(lazy):
    ids, x = np.array([2**32 + 1, 1, 2**32 + 1, 2**33, 1]), np.array([5, 4, 3, 2, 1])
    assert_same(lazy.run(dx.segment_argsort, x, ids, 2**34), [4, 1, 2, 0, 3])
    assert_same(lazy.run(dx.segment_scan, x, ids, 2**34), [5, 4, 8, 2, 5])


@pytest.mark.slow
def test_positions_past_32_bits(lazy):
    """Only the last chunk is read, by an owner that has 2^33 records before it."""
    first, xp = 2**32 + 5, lazy.xp
    before = da.zeros_like(lazy.put(np.zeros(1, int)), shape=first, chunks=first)
    x, ids = (
        da.concatenate([before, lazy.put(np.array(a), 4)]) for a in ([3, 1, 2, 2], [1, 0, 1, 1])
    )
    graph, ends = Graph("test", x, ids), np.zeros(2, partitions.ENDS)
    (own,) = RecordReader(graph, x, ids, SegmentIndex(ids, 2), Reading(), ((1,),)).batches(())
    ends["total"][0] = 2**33
    answer = call(xp.stack, call(partitions.positions, own, partitions.Neighbours(ends, 1)))
    places, found = lazy.get(graph.array("", ((2,), (4,)), x, INT64, lambda *_: answer))
    assert_same(places, [2**33 + k for k in range(4)])
    assert_same(found, [first + k for k in (1, 2, 3, 0)])
