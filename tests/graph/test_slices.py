"""A slice of a result reads only the chunks that it needs, where concrete ids say which."""

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from dindex._dask.plans.base import SMALL
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops import ordering
from tests.trials import slow_except

ROWS, CHUNK = 200, 10
RNG = np.random.default_rng(0)
DATA = RNG.integers(-9, 10, (ROWS, 3)).astype("float32")
ALL = np.arange(ROWS)


def chunks_read(function, part, data=DATA):
    """Return a part of ``function(data)``, and the chunks of the data that computing it reads."""

    def read(block, block_id):
        seen.add(block_id[0])
        return block

    seen = set()
    x = da.from_array(data, (CHUNK, *data.shape[1:])).map_blocks(read, meta=data[:0])
    return function(x)[part].compute(scheduler="sync"), seen


GATHERS = {
    "all": ALL,
    "shifted": ALL[7:],
    "reversed": ALL[::-1],
    "from the end": ALL - ROWS,
    "strided": ALL[::3],
    "repeated": ALL.repeat(3),
    "rolled": np.roll(ALL, 33),
    "twice": np.tile(ALL, 2),
    "sorted": np.sort(RNG.integers(0, ROWS, 150)),
    "blocks in any order": RNG.permutation(ALL.reshape(-1, CHUNK)).ravel(),
}
NEARLY_LOCAL = {
    "windows": ALL[:-4, None] + np.arange(5),
    "interleaved": ALL.reshape(2, -1).T.ravel(),
    "jittered": (ALL + RNG.integers(-4, 5, ROWS)).clip(0, ROWS - 1),
}


@pytest.mark.parametrize("name", GATHERS | NEARLY_LOCAL)
def test_a_slice_of_a_gather_reads_its_own_chunks(lazy, name):
    ids = (GATHERS | NEARLY_LOCAL)[name]
    assert_same(lazy.call(dx.gather, lazy.put(DATA, (CHUNK, 2)), lazy.xp.asarray(ids)), DATA[ids])
    for part in slice(3), slice(41, 52), slice(-2, None):
        result, seen = chunks_read(lambda x: dx.gather(x, ids), part)
        assert_same(result, DATA[ids][part])
        needed = set((ALL[ids[part]] // CHUNK).flat)
        assert seen == needed if name in GATHERS else len(seen) <= len(needed) + 3


def test_a_few_ids_read_their_own_chunks_of_a_small_table():
    result, seen = chunks_read(lambda x: dx.gather(x, [5, -5, 77, 6]), ...)
    assert_same(result, DATA[[5, -5, 77, 6]])
    assert seen == {0, 7, 19}


@pytest.mark.parametrize("mode", ["fill", "clip", "wrap"])
@pytest.mark.parametrize("name", ["all", "interleaved"])
def test_runs_of_ids_with_some_out_of_range(lazy, mode, name):
    ids = np.insert((GATHERS | NEARLY_LOCAL)[name], [0, 0, 55, 200], [999, -999, 200, 201])
    table = lazy.put(DATA, ((0, 13, 0, *[17] * 11, 0), 3))
    options = {"mode": mode} | ({"fill_value": 77} if mode == "fill" else {})
    assert_same(lazy.call(dx.gather, table, ids, **options), oracle.gather(DATA, ids, **options))


LENGTHS = np.array([0, 3, 4, 0, 3, 31, 1, 0, 0, 28, 30, 2, 2, 2, 2, 2, 90, 0])
IDS, OFFSETS = np.arange(len(LENGTHS)).repeat(LENGTHS), np.append(0, LENGTHS.cumsum())
FORMS = {
    "ids": lambda xp: xp.asarray(IDS),
    "prepared ids": lambda xp: dx.Segments.from_ids(xp.asarray(IDS), len(LENGTHS)),
    "lengths": lambda xp: dx.Segments.from_lengths(xp.asarray(LENGTHS)),
    "offsets": lambda xp: dx.Segments.from_offsets(xp.asarray(OFFSETS)),
}


@pytest.mark.parametrize(
    ("form", "reduce"), [*((form, "sum") for form in FORMS), ("ids", "median")]
)
def test_each_segment_reads_its_own_chunks(form, reduce):
    def function(x):
        return dx.segment_reduce(x, FORMS[form](np), len(LENGTHS), reduce=reduce)

    for segment in 1, 5, 6, 10, 13, 16:
        result, seen = chunks_read(function, segment)
        assert_close(result, getattr(np, reduce)(DATA[segment == IDS], axis=0))
        assert seen == set(ALL[segment == IDS] // CHUNK)


@pytest.mark.parametrize("which", [0, 1], ids=["values", "positions"])
def test_a_slice_of_a_top_k_reads_its_own_chunks(which):
    expected = ordering.segment_topk(DATA, IDS, len(LENGTHS), k=3, fill_value=77)[which]
    for segment in 0, 5, 6, 13:
        result, seen = chunks_read(
            lambda x: dx.segment_topk(x, IDS, len(LENGTHS), k=3, fill_value=77)[which], segment
        )
        assert_same(result, expected[segment])
        assert seen == set(ALL[segment == IDS] // CHUNK) | ({0} if segment == 0 else set())


@pytest.mark.parametrize(("k", "chunks"), [(0, None), (2, None), (2, 5)])
def test_a_top_k_of_runs_gives_the_plain_answers(lazy, k, chunks):
    x, options = lazy.put(DATA, ((0, 7, 0, *[48] * 4, 1, 0), 2)), {"k": k, "fill_value": 77}
    results = lazy.call(dx.segment_topk, x, IDS - 2, 15, mode="drop", chunks=chunks, **options)
    expected = ordering.segment_topk(DATA, IDS - 2, 15, **options)
    for pair in zip(results, expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("reduce", ["sum", "argmax", "median"])
def test_many_small_chunks_are_taken_a_few_at_a_time(reduce):
    data = np.tile(DATA, (13, 1))
    ids = np.arange(len(data)) // 13

    def function(x):
        result = dx.segment_reduce(x, ids, reduce=reduce)
        assert result.npartitions == 65
        return result

    expected = getattr(np, reduce)(data.reshape(-1, 13, 3), axis=1)
    starts = 13 * np.arange(len(expected))[:, None] if reduce == "argmax" else 0
    assert_same(chunks_read(function, ..., data)[0], expected + starts)
    assert chunks_read(function, 0, data)[1] == {0, 1, 2, 3}


def test_a_segment_between_two_large_chunks_in_memory_is_alone():
    for width, cuts in (SMALL // 40, 2), (SMALL // 40 + 1, 3):
        x = da.from_array(np.zeros((20, width), "float32"), (10, width), name=False)
        assert dx.segment_sum(x, np.arange(20) // 3).numblocks[0] == cuts


@pytest.mark.parametrize("reduce", ["sum", "argmax"])
def test_a_whole_reduction_takes_a_task_for_each_chunk_in_memory(reduce):
    ids, x = ALL // 3, da.from_array(DATA, (CHUNK, 3)).persist(scheduler="sync")
    result = dx.segment_reduce(x, ids, reduce=reduce)
    assert len(result.dask) - len(x.dask) == x.npartitions
    expected = oracle.segment_reduce(DATA, ids, ids[-1] + 1, reduce=reduce)
    assert_same(result.compute(scheduler="sync"), expected)


@pytest.mark.parametrize("length", [2, 40])
def test_ascending_ids_that_start_and_end_out_of_range(length):
    ids, size = ALL // length - 1, ROWS // length - 2
    result, seen = chunks_read(lambda x: dx.segment_sum(x, ids, size, mode="drop"), ...)
    assert_same(result, oracle.segment_reduce(DATA, ids, size, reduce="sum"))
    assert seen == set(ALL[length:-length] // CHUNK)


@pytest.mark.parametrize("limit", slow_except(["1 GiB", 200, 800], "1 GiB"))
@pytest.mark.parametrize("chunks", [None, 5])
def test_runs_give_the_plain_answers(lazy, limit, chunks):
    x, size = lazy.put(DATA, ((0, 7, 0, *[16] * 12, 1, 0), 2)), len(LENGTHS)
    reducers = "sum", "argmax", "last"
    with dask.config.set({"dindex.max-task-bytes": limit}):
        segments = FORMS["offsets"](lazy.xp)
        results = lazy.call(dx.segment_reduce, x, segments, reduce=reducers, chunks=chunks)
        alone = lazy.call(dx.segment_reduce, x, segments, reduce="argmin", chunks=chunks)
    for reduce, result in zip((*reducers, "argmin"), (*results, alone), strict=True):
        assert_same(result, oracle.segment_reduce(DATA, IDS, size, reduce=reduce))


def test_runs_with_weights_and_dropped_rows(lazy):
    ids, weights = IDS - 3, RNG.integers(1, 4, ROWS).astype("float32")
    x = lazy.put(DATA, (CHUNK, 3))
    result = lazy.call(
        dx.segment_reduce, x, ids, 9, reduce="sum", mode="drop", weights=lazy.put(weights, 33)
    )
    assert_same(result, oracle.segment_reduce(DATA * weights[:, None], ids, 9, reduce="sum"))


def test_bad_ids_outside_a_slice_are_still_found():
    with raises_at(dx.IndexRangeError, ROWS, ROWS - 1):
        chunks_read(lambda x: dx.gather(x, ALL + 1), slice(3))
    with raises_at(dx.IndexRangeError, 16, 110):
        chunks_read(lambda x: dx.segment_sum(x, IDS, 16), 1)
    with raises_at(dx.UnsortedIdsError, 0, ROWS - 1):
        chunks_read(lambda x: dx.segment_sum(x, np.append(IDS[1:], 0), sorted=True), 1)
