"""Tuples of reducers, weights and dates in ``segment_reduce``."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.labelling import draw_labelling
from tests.trials import REAL, for_all, slow_except

pytestmark = pytest.mark.extended

FIVE = ("count", "mean", "std", "min", "max")
WEIGHTED = ("sum", "mean", "var", "std")
FOR_DATES = ("min", "max", "first", "last", "argmin", "argmax", "count")
WIDTHS = {"f4": 1, "f8": 3, "i1": 4, "u8": 2, "f2": 16, "?": 1}
BOTH_ORDERS = pytest.mark.parametrize("sorted", [False, True])


def assert_each(results, names, *arguments, fills=None, tolerance=None, **options):
    assert type(results) is tuple
    for result, name, fill in zip(results, names, fills or [None] * len(names), strict=True):
        expected = oracle.segment_reduce(*arguments, reduce=name, fill_value=fill, **options)
        assert_close(result, expected, tolerance)


@pytest.mark.parametrize("names", slow_except([FIVE, ("sum", "max", "min"), None], FIVE))
@for_all
def test_a_tuple_equals_the_oracle(trial, names):
    case = draw_labelling(trial)
    names = names or tuple(trial.pick(*oracle.REDUCERS) for _ in range(trial.integer(1, 5)))
    dtype = trial.dtype(["float32", "int64", "float64"], REAL)
    arguments = trial.numbers(case.shape, dtype, dtype.kind == "f"), case.ids, case.num_segments
    options = {"axis": case.axis, "skipna": trial.flag(), "ddof": trial.integer(0, 1)}
    fills = tuple(trial.pick(None, None, 1) for _ in names)
    results = trial.run(
        dx.segment_reduce, *arguments, reduce=names, fill_value=fills, **options, **case.promises
    )
    assert_each(results, names, *arguments, fills=fills, **options)


@BOTH_ORDERS
@pytest.mark.parametrize("dtype", slow_except(WIDTHS, "f4"))
def test_a_summary_of_long_and_short_segments(local, sorted, dtype):
    rng, width = np.random.default_rng(0), WIDTHS[dtype]
    ids = (40 ** rng.random(6007)).astype(np.int64)
    ids = np.sort(ids) if sorted else ids
    data = rng.integers(0, 9, (ids.size, width)).astype(dtype)
    for names in FIVE, ("max", "mean", "min"):
        results = local.call(
            dx.segment_reduce, local.put(data, (2500, -1)), ids, 41, reduce=names, sorted=sorted
        )
        assert_each(results, names, data, ids, 41)


def test_a_summary_keeps_infinities_zeros_and_large_integers(local):
    data, ids = np.float32([np.inf, 1, 1, -np.inf, 0.0, -0.0]), np.arange(6) // 2
    assert_each(local.run(dx.segment_reduce, data, ids, 4, reduce=FIVE), FIVE, data, ids, 4)
    least, most = local.run(dx.segment_reduce, data[4:], ids[:2], 1, reduce=("min", "max"))
    assert_same(np.concatenate([least, most]), [-0.0, 0.0])
    names, data = ("sum", "min", "max", "mean"), 2**60 + np.arange(6)
    assert_each(local.run(dx.segment_reduce, data, ids, 4, reduce=names), names, data, ids, 4)


@BOTH_ORDERS
@pytest.mark.parametrize("weighted", slow_except([False, True], False))
def test_a_variance_is_accurate_far_from_zero_and_after_an_outlier(local, sorted, weighted):
    data, ids = 1e9 + np.random.default_rng(0).normal(size=40_000), np.arange(40_000) // 20_000
    data[0] = 0
    _, var = local.call(
        dx.segment_reduce, local.put(data, 15_000), ids, reduce=("max", "var"), sorted=sorted,
        weights=np.full(ids.size, 0.5) if weighted else None,
    )  # fmt: skip
    assert_close(var, [np.var(data[ids == s] - 1e9) for s in range(2)], tolerance=1e-10)


def test_medians_and_distinct_counts_go_by_name(local):
    data, ids = np.array([[1, 7, 2, 2, np.inf, np.nan, 5]]), np.array([0, 0, 0, 0, 0, 1, 1])
    options = {"axis": 1, "reduce": ("median", "count", "nunique")}
    results = local.run(dx.segment_reduce, data, ids, 3, **options)
    for result, expected in zip(results, ([2, np.nan, np.nan], [5, 2, 0], [4, 2, 0]), strict=True):
        assert_close(result, [expected])
    options = {"axis": 1, "reduce": "median", "skipna": True, "fill_value": -1, "dtype": "f4"}
    assert_same(local.run(dx.segment_reduce, data, ids, 3, **options), np.float32([[2, 5, -1]]))


def test_each_reducer_has_its_own_dtype(local):
    data, ids = np.array([2.5, 300.25, 0.1]), np.array([0, 0, 0])
    names, dtypes = ("min", "max", "mean", "var"), ("int16", None, "float32", None)
    results = local.run(dx.segment_reduce, data, ids, 1, reduce=names, dtype=dtypes)
    expected = np.int16(0), data.max(), np.float32(data.mean()), data.var()
    for result, value in zip(results, expected, strict=True):
        assert_close(result, np.array([value]))


def test_results_go_to_their_outs_and_share_no_memory(eager):
    data, ids, out = eager.put(np.float32([1, 2, 4])), [0, 0, 1], eager.xp.empty(4, "f4")
    names, outs = ("max", "count", "count", "sum"), (out[:2], None, None, out[2:])
    results = dx.segment_reduce(data, ids, reduce=names, out=outs)
    assert results[0] is outs[0]
    assert results[3] is outs[3]
    results[1][...] = 0
    assert (out.tolist(), results[2].tolist()) == ([2, 4, 3, 4], [2, 1])
    with pytest.raises(ValueError, match="share memory"):
        dx.segment_reduce(data, ids, reduce=("min", "max"), out=(out[:2], out[1:3]))


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "at least one", {"reduce": ()}),
        (ValueError, "'mode'", {"reduce": ("sum", "mode")}),
        (TypeError, "fill_value must be a tuple", {"reduce": ("sum", "max"), "fill_value": 0}),
        (ValueError, "but has 1", {"reduce": ("sum", "max"), "dtype": ("f4",)}),
        (ValueError, "reproducible", {"reduce": ("min", "max"), "reproducible": True}),
        (ValueError, "weights are for", {"reduce": ("min", "count"), "weights": [1, 1]}),
        (ValueError, "weights has shape", {"reduce": "sum", "weights": [1, 1, 1]}),
        (TypeError, "must be real", {"reduce": "mean", "weights": [1j, 1]}),
        (TypeError, "dtype int64", {"reduce": "sum", "weights": [0.5, 1], "dtype": "i8"}),
    ],
)
def test_bad_options_are_refused_at_the_call(error, words, options):
    with pytest.raises(error, match=words):
        dx.segment_reduce(da.ones(2), [0, 0], **options)


@pytest.mark.slow
def test_a_tuple_on_a_cluster(cluster):
    data, ids, weights = np.arange(12.0), np.arange(12) % 3, np.arange(12.0) % 5
    results = cluster.run(dx.segment_reduce, data, ids, 4, reduce=FIVE, weights=weights)
    assert_each(results, FIVE, data, ids, 4, weights=weights)


def test_a_bad_id_is_named(local):
    with pytest.raises(dx.IndexRangeError, match=r"7 at position 3\b"):
        local.run(dx.segment_reduce, np.ones(4, "f4"), np.array([0, 1, 0, 7]), 2, reduce=FIVE)


@pytest.mark.parametrize("limit", [1 << 20, 256])
def test_one_compute_reads_each_chunk_once_and_shares_the_tasks(lazy, limit):
    reads, ids = Counter(), np.arange(60) % 20

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    plain = lazy.put(np.arange(60, dtype="f4"), 10)
    data = plain.map_blocks(read, meta=da.utils.meta_from_array(plain))
    with dask.config.set({"dindex.max-task-bytes": limit}):
        results = dx.segment_reduce(data, ids, reduce=(*FIVE, "last"))
    dask.compute(*results)
    assert reads == {(k,): 1 for k in range(6)}
    everything = {key for result in results for key in result.dask}
    assert len(everything) == len(results[0].dask) + 5 * results[0].npartitions


@pytest.mark.parametrize("reduce", slow_except(WEIGHTED, "var"))
@for_all
def test_weights_equal_the_oracle(trial, reduce):
    case = draw_labelling(trial)
    dtype = trial.dtype(["float32", "int8", "float64"], REAL)
    weights = trial.numbers(case.ids.shape, trial.dtype(["float32", "uint8"], REAL))
    arguments = trial.numbers(case.shape, dtype, dtype.kind == "f"), case.ids, case.num_segments
    options = {
        "reduce": reduce, "axis": case.axis, "skipna": trial.flag(), "ddof": trial.integer(0, 1),
        "weights": weights if reduce == "sum" else abs(weights), "fill_value": trial.pick(None, 7),
    }  # fmt: skip
    assert_close(
        trial.run(dx.segment_reduce, *arguments, **options, **case.promises),
        oracle.segment_reduce(*arguments, **options),
    )


@pytest.mark.parametrize("dtype", slow_except(["f8", "c16"], "f8"))
def test_whole_weights_repeat_their_rows(local, dtype):
    data = (np.arange(12).reshape(6, 2) ** 2 * (1 + 1j if dtype == "c16" else 1)).astype(dtype)
    data[2, 0], weights, ids = np.nan, np.array([2, 0, 3, 1, 4, 1]), np.array([0, 1, 0, 1, 0, 1])
    results = local.run(
        dx.segment_reduce, data, ids, 2, reduce=(*WEIGHTED, "count"), weights=weights, ddof=1,
        skipna=True,
    )  # fmt: skip
    groups = [data[ids == s].repeat(weights[ids == s], axis=0) for s in range(2)]
    for result, name in zip(results, WEIGHTED, strict=False):
        options = {"ddof": 1} if name in ("var", "std") else {}
        assert_close(result, np.array([getattr(np, f"nan{name}")(x, 0, **options) for x in groups]))
    assert_same(results[-1], [[2, 3], [3, 3]])


def test_a_skipped_value_takes_even_a_nan_weight_with_it(local):
    data, weights = np.array([np.nan, 2, 4, 5]), np.array([np.nan, 3, np.nan, 1])
    total, mean = local.run(
        dx.segment_reduce, data, np.array([0, 0, 1, 1]), 2, reduce=("sum", "mean"), skipna=True,
        weights=weights,
    )  # fmt: skip
    assert_close(np.stack([total, mean]), [[6, np.nan], [2, np.nan]])


@pytest.mark.parametrize("reduce", WEIGHTED[1:])
def test_a_negative_frequency_is_named(local, reduce):
    data, ids, weights = np.ones(4), np.zeros(4, int), np.array([1, 0, 2, -0.5])
    with pytest.raises(ValueError, match=r"position 3 is -0\.5"):
        local.run(dx.segment_reduce, data, ids, 1, reduce=reduce, weights=weights)


def test_weights_are_flat_with_segments(local):
    data, weights = np.arange(4.0).reshape(2, 2), np.array([1.0, 3, 2, 2])
    options = {"reduce": ("mean", "var"), "weights": weights}
    for x, ids in [
        (data, dx.Segments.from_ids([[0, 0], [1, 1]])),
        (data.ravel(), dx.Segments.from_lengths([2, 2])),
    ]:
        results = local.run(dx.segment_reduce, x, ids, **options)
        assert_close(np.stack(results), [[0.75, 2.5], [0.1875, 0.25]])


@pytest.mark.parametrize("skipna", slow_except([False, True], True))
def test_a_weighted_mean_can_be_reproducible(local, skipna):
    rng = np.random.default_rng(0)
    data, weights = (10 ** rng.uniform(-4, 4, (2, 300))).astype("f4")
    ids, order = rng.integers(0, 3, 300), rng.permutation(300)
    data[0] = np.nan
    options = {"reduce": ("sum", "mean", "max"), "reproducible": True, "skipna": skipna}
    whole = dx.segment_reduce(data, ids, 4, weights=weights, **options)
    assert_each(whole, options["reduce"], data, ids, 4, weights=weights, skipna=skipna)
    moved = [local.put(x[order], 70) for x in (data, ids, weights)]
    with dask.config.set({"dindex.max-task-bytes": 2000}):
        results = local.call(dx.segment_reduce, *moved[:2], 4, weights=moved[2], **options)
    assert_same(np.stack(results[:2]), np.stack(whole[:2]))


def reduce_dates(place, dates, ids, size, **options):
    """CuPy holds dates only as a view of integers, and Dask cannot make its chunks of those."""
    if place.xp is np:
        return place.run(dx.segment_reduce, dates, ids, size, **options)
    if place.lazy:
        pytest.skip("CuPy cannot allocate dates")
    data = place.put(dates.view("i8")).view(dates.dtype)
    results = dx.segment_reduce(data, ids, size, **options)
    return [x.view("i8").get().view(x.dtype) for x in results]


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", slow_except(["M8[ns]", "m8[D]"], "M8[ns]"))
def test_dates_behave_as_floats_with_nan(local, dtype, skipna):
    sorted = dtype == "m8[D]"
    ends = [np.iinfo(np.int64).min + 1, -1, 0, 2**53 + 1, np.iinfo(np.int64).max]
    table, rng = np.array([*ends, np.iinfo(np.int64).min]).view(dtype), np.random.default_rng(1)
    ranks, ids = rng.choice([0, 1, 2, 3, 4, np.nan, np.nan], (24, 2)), rng.integers(0, 12, 24)
    ids = np.sort(ids) if sorted else ids

    def dates(ranks):
        return table[np.nan_to_num(ranks, nan=5).astype(int)]

    with dask.config.set({"dindex.max-task-bytes": 2048}):
        results = reduce_dates(
            local, dates(ranks), ids, 13, reduce=FOR_DATES, skipna=skipna, sorted=sorted
        )
    for result, name in zip(results, FOR_DATES, strict=True):
        fill = np.nan if name in FOR_DATES[:4] else None
        expected = oracle.segment_reduce(
            ranks, ids, 13, reduce=name, skipna=skipna, fill_value=fill
        )
        assert_same(result, expected if fill is None else dates(expected))


def test_a_date_can_fill_an_empty_segment(local):
    days = np.array(["2020-01-02", "NaT"], "M8[D]")
    options = {"reduce": ("max",), "fill_value": ("1999-12-31",)}
    (result,) = reduce_dates(local, days, np.array([0, 1]), 3, **options)
    assert_same(result, np.array(["2020-01-02", "NaT", "1999-12-31"], "M8[D]"))


def test_dates_in_any_byte_order_or_from_pandas():
    days = np.array(["2020-01-02", "2019-05-06"], "M8[s]")
    for data in days.astype(">M8[s]"), pd.Series(days):
        assert_same(dx.segment_min(data, [0, 0]), days[1:])


@pytest.mark.parametrize("reduce", ["sum", "mean", "median", ("max", "std")])
def test_dates_have_no_arithmetic(reduce):
    with pytest.raises(TypeError, match="not defined for datetime64"):
        dx.segment_reduce(np.zeros(2, "M8[s]"), [0, 0], reduce=reduce)
