"""Order within segments by each route, with segments and runs of ties that span many tasks."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from dindex._blocks import records, shares
from dindex._graph.plans.sort import RECORD_BYTES
from dindex._spec.dtypes import INT64
from dindex._spec.segments import SegmentIndex
from tests.asserts import assert_close, assert_same, raises_at
from tests.places import hide_sizes

ROWS, SIZE, CHUNK = 120, 40, 13
#: The records that a task takes, and the most parts of a stage.
ROUTES = {"one task": (10**6, 12), "one stage": (45, 100), "stages": (13, 2)}
DRAWS = {
    "one segment": lambda rng: np.full(ROWS, 7),
    "skewed": lambda rng: (SIZE ** rng.random(ROWS)).astype(int) - 1,
    "some dropped": lambda rng: rng.integers(-3, SIZE + 20, ROWS) // 4 * 4,
}


@pytest.fixture(params=ROUTES)
def route(request):
    most, fan_out = ROUTES[request.param]
    settings = {"dindex.max-task-bytes": most * RECORD_BYTES, "dindex.max-fan-out": fan_out}
    with dask.config.set(settings):
        yield request.param


@pytest.fixture(params=DRAWS)
def ids(request):
    return DRAWS[request.param](np.random.default_rng(0))


def values(*row, nans=0.02):
    """With many ties."""
    rng = np.random.default_rng(1)
    x = rng.integers(-9, 9, (ROWS, *row)).astype(float)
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
    said = {"one task": "1 equal shares,", "one stage": "3 equal shares,", "stages": "in stages"}
    assert said[route] in caplog.text


@pytest.mark.parametrize(
    ("row", "skipna", "nans"), [((), False, 0), ((2,), False, 0.004), ((), True, 0.2)]
)
def test_quantiles(lazy, route, ids, row, skipna, nans):
    x = values(*row, nans=nans) + np.random.default_rng(2).integers(0, 2, (ROWS, *row)) / 3
    # Every rank of the longest segment is asked for, and so every border between tasks.
    q = np.linspace(0, 1, ROWS if route != "one task" and not row else 4)[::-1]

    def expected(own, _):
        own = own[~np.isnan(own)] if skipna else own
        return np.quantile(own, q) if own.size else np.full(len(q), -1.0)

    with dask.config.set({"array.chunk-size": "4 KiB"}):
        found = run(
            lazy, dx.segment_quantile, x, ids, q=q[:: len(q) // 4], skipna=skipna, fill_value=-1
        )
    assert_close(found, each(expected, x, ids).swapaxes(0, 1)[:: len(q) // 4])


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
@pytest.mark.parametrize(("reduce", "reverse"), [*zip(SCANS, [False, True] * 2, strict=True)])
def test_scans(lazy, ids, way, reduce, reverse, caplog):
    size, step = 5 if way == "few segments" else SIZE, -1 if reverse else 1
    x, ids = values(nans=0.3), np.sort(ids) if way == "sorted" else ids % (size + 1)
    expected = np.zeros(ROWS, int if reduce == "count" else float)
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


def test_a_pool_that_would_fill_a_worker_stops_the_job(lazy, monkeypatch):
    """Each pool takes every third batch, and here those all belong to one third of the order."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 0}))
    ids = lazy.put(np.arange(169 * 8) // 8 % 13, 8)
    with dask.config.set({"dindex.max-task-bytes": 8 * RECORD_BYTES, "dindex.max-fan-out": 13}):
        result = dx.segment_quantile(ids, ids, 13, q=0.5)
    with pytest.raises(MemoryError, match="max-fan-out"):
        result.compute()


def test_positions_past_32_bits(eager):
    first, xp = 2**32 + 5, eager.xp
    chunk = SegmentIndex(xp.asarray([1, 0, 1, 1]), 2), first, xp.asarray([3.0, 1.0, 2.0, 2.0])
    own = records.read([chunk], records.Reading(), INT64)
    ends = np.zeros(2, shares.ENDS)
    ends["total"][0] = 2**33
    places, found = shares.positions(own, shares.Neighbours(ends, 1))
    assert places.tolist() == [2**33 + k for k in range(4)]
    assert found.tolist() == [first + k for k in (1, 2, 3, 0)]
