import math

import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.labelling import draw_labelling
from tests.trials import COMPLEX, REAL, for_all, slow_except

# Each reducer meets float32 and two more dtypes, and each dtype meets some reducer.
MORE_DTYPES = {
    "sum": ["int8", "complex64"],
    "prod": ["int32", "complex128"],
    "mean": ["uint8", "float16"],
    "sqrt_n": ["int32", "float64"],
    "var": ["int16", "float64"],
    "std": ["float16", "float64"],
    "min": ["uint64", "bool"],
    "max": ["int8", "float16"],
    "argmin": ["int64", "float64"],
    "argmax": ["uint32", "bool"],
    "first": ["uint16", "complex64"],
    "last": ["int64", "bool"],
    "any": ["bool", "int64"],
    "all": ["bool", "uint8"],
    "logsumexp": ["int32", "float64"],
    "count": ["int64", "complex64"],
}
ONE_OF_EACH_KIND = ["sum", "mean", "var", "max", "argmax", "last", "logsumexp"]
ROUNDING = {"mean", "sqrt_n", "var", "std", "logsumexp"}
FOR_COMPLEX = {"sum", "prod", "mean", "sqrt_n", "first", "last", "any", "all", "count"}
BOTH_ORDERS = pytest.mark.parametrize("sorted", [False, True])


@pytest.mark.parametrize("reduce", slow_except(oracle.REDUCERS, *ONE_OF_EACH_KIND))
@for_all
def test_equals_the_oracle(trial, reduce):
    case = draw_labelling(trial)
    dtype = trial.dtype(
        ["float32", *MORE_DTYPES[reduce]], REAL + (COMPLEX if reduce in FOR_COMPLEX else [])
    )
    # Integer limits would cancel in floats, and leave only rounding to compare.
    data = trial.numbers(case.shape, dtype, extremes=dtype.kind == "f" or reduce not in ROUNDING)
    options = {"reduce": reduce, "axis": case.axis, "skipna": trial.flag()}
    if trial.flag():
        options["fill_value"] = oracle.cast(7, oracle.result_dtype(reduce, dtype)).item()
    if reduce in ("var", "std"):
        options["ddof"] = trial.integer(0, 2)
    arguments = data, case.ids, case.num_segments
    chunks = trial.pick(None, None, 2, 5)
    assert_close(
        trial.run(dx.segment_reduce, *arguments, **options, **case.promises, chunks=chunks),
        oracle.segment_reduce(*arguments, **options),
    )


@pytest.mark.parametrize("reduce", oracle.REDUCERS)
def test_every_reducer_on_a_few_rows(local, reduce):
    data, ids = np.float32([[2, 0], [3, 1], [2, 5], [0, 1], [4, 5]]), np.array([2, 0, 2, 0, 2])
    assert_close(
        local.run(dx.segment_reduce, data, ids, 4, reduce=reduce),
        oracle.segment_reduce(data, ids, 4, reduce=reduce),
    )


@pytest.mark.parametrize("reduce", oracle.REDUCERS)
def test_result_dtypes(reduce):
    for dtype in REAL + (COMPLEX if reduce in FOR_COMPLEX else []):
        result = dx.segment_reduce(da.ones(2, dtype=dtype), [0, 0], reduce=reduce)
        assert result.dtype == oracle.result_dtype(reduce, dtype), dtype


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "min", "max"])
def test_the_named_forms(local, reduce):
    data, ids = np.array([[2, 3, 5, 7]], "float32"), np.array([2, 0, 2, 9])
    assert_close(
        local.run(getattr(dx, f"segment_{reduce}"), data, ids, 3, axis=1, mode="drop"),
        oracle.segment_reduce(data, ids, 3, axis=1, reduce=reduce),
    )


@pytest.mark.extended
@pytest.mark.parametrize("width", [1, 3, 16, 130])
@pytest.mark.parametrize("num_segments", [1, 40, 30_000])
@BOTH_ORDERS
def test_many_skewed_rows(eager, width, num_segments, sorted):
    """Enough rows to span the tiles and blocks of a kernel, of integers that add exactly."""
    rng = np.random.default_rng(width)
    ids = (num_segments ** rng.random(20_011)).astype(np.int64) - 1
    ids = np.sort(ids) if sorted else ids
    data = rng.integers(-9, 10, (ids.size, width)).astype("float32")
    for reduce, ufunc, start in [("sum", np.add, 0), ("max", np.maximum, -np.inf)]:
        expected = np.full((num_segments, width), start, "float32")
        ufunc.at(expected, ids, data)
        result = eager.run(dx.segment_reduce, data, ids, num_segments, reduce=reduce, sorted=sorted)
        assert_same(result, expected)


@pytest.mark.extended
@pytest.mark.parametrize("reduce", oracle.REDUCERS)
@BOTH_ORDERS
def test_long_segments_of_every_reducer(eager, reduce, sorted):
    rng = np.random.default_rng(0)
    ids = rng.choice([0, 1, 3], 6007, p=[0.8, 0.19, 0.01])
    ids = np.sort(ids) if sorted else ids
    data = (1 + rng.normal(0, 0.01, (ids.size, 2))).astype("float32")
    assert_close(
        eager.run(dx.segment_reduce, data, ids, 5, reduce=reduce, sorted=sorted),
        oracle.segment_reduce(data, ids, 5, reduce=reduce),
        tolerance=1e-4,
    )


@pytest.mark.parametrize("reduce", ["sum", "prod", "min", "max", "var", "logsumexp"])
@BOTH_ORDERS
def test_nan_spreads_wherever_it_stands(local, reduce, sorted):
    data = np.array([np.nan, 1, 1, np.nan, 1, -np.nan, np.inf, np.nan], "float32")
    ids = np.array([0, 0, 1, 1, 2, 2, 3, 3])
    assert np.isnan(local.run(dx.segment_reduce, data, ids, 4, reduce=reduce, sorted=sorted)).all()


def test_fill_value_replaces_only_empty_segments(local):
    data, ids = np.array([-np.inf, np.nan], "float32"), np.array([0, 1])
    assert_close(local.run(dx.segment_max, data, ids, 3, fill_value=7), [-np.inf, np.nan, 7])
    assert_close(
        local.run(dx.segment_max, data, ids, 3, fill_value=7, skipna=True), [-np.inf, 7, 7]
    )


def test_argmax_of_an_empty_segment_is_minus_one(place):
    data, ids = np.array([3, 5, 8], "float32"), np.array([0, 0, 2])
    assert_same(place.run(dx.segment_reduce, data, ids, 3, reduce="argmax"), [1, -1, 2])


def test_argmax_finds_a_value_that_equals_the_empty_answer(local):
    data, ids = np.array([-np.inf, -np.inf, 1, np.nan, np.nan], "float32"), [0, 0, 1, 1, 1]
    assert_same(local.run(dx.segment_reduce, data, ids, 3, reduce="argmax"), [0, 3, -1])


@BOTH_ORDERS
def test_max_of_zeros_is_positive_and_min_is_negative(local, sorted):
    data, ids = np.array([0.0, -0.0, -0.0, 0.0, -0.0, 0.0], "float32"), np.array([0, 0, 1, 1, 2, 3])
    assert_same(local.run(dx.segment_max, data, ids, 4, sorted=sorted), [0.0, 0.0, -0.0, 0.0])
    assert_same(local.run(dx.segment_min, data, ids, 4, sorted=sorted), [-0.0, -0.0, -0.0, 0.0])


@BOTH_ORDERS
@pytest.mark.parametrize("width", [1, 4])
def test_subnormals_are_not_flushed(local, sorted, width):
    tiny = np.finfo("float32").smallest_subnormal
    data, ids = np.array([[1] * width, [2] * width], "float32") * tiny, np.array([0, 0])
    assert_same(local.run(dx.segment_sum, data, ids, 1, sorted=sorted), data[:1] + data[1:])
    assert_same(local.run(dx.segment_max, data, ids, 1, sorted=sorted), data[1:])
    assert local.run(dx.segment_reduce, data, ids, 1, reduce="all", sorted=sorted).all()


@BOTH_ORDERS
def test_a_long_float32_sum_does_not_stall(local, sorted):
    n = 2**25
    data, ids = local.put(np.ones(n, "float32"), -1), local.put(np.zeros(n, np.int8), -1)
    assert local.call(dx.segment_sum, data, ids, 1, sorted=sorted) == pytest.approx([n], rel=1e-5)


def test_half_floats_accumulate_in_float32(local):
    data, ids = local.put(np.full(5000, 100, "float16"), 2000), np.zeros(5000, np.int64)
    assert_same(local.call(dx.segment_mean, data, ids), np.array([100], "float16"))


@BOTH_ORDERS
def test_var_is_accurate_far_from_zero(local, sorted):
    data = 1e9 + np.random.default_rng(0).normal(size=1000)
    ids = np.arange(1000) // 400
    result = local.call(dx.segment_reduce, local.put(data, 300), ids, reduce="var", sorted=sorted)
    assert_close(result, [np.var(data[ids == s] - 1e9) for s in range(3)], tolerance=1e-6)


def test_logsumexp_neither_overflows_nor_underflows(local):
    data, ids = np.array([1e4, 1e4, -1e4, -1e4, -np.inf, -np.inf]), np.array([0, 0, 1, 1, 2, 2])
    result = local.run(dx.segment_reduce, data, ids, 3, reduce="logsumexp")
    assert_close(result, [1e4 + math.log(2), -1e4 + math.log(2), -np.inf])


def test_integer_sums_are_exact_and_wrap_but_means_do_not(local):
    data, ids = np.array([2**62 + 1] * 3), np.array([0, 0, 0])
    assert_same(local.run(dx.segment_sum, data, ids, 1), data.sum(keepdims=True))
    assert_close(local.run(dx.segment_mean, data, ids, 1), [2.0**62])


def test_dtype_sets_the_result_and_the_precision(local):
    ids = np.array([0, 0, 0])
    result = local.run(dx.segment_sum, np.array([2**24, 1, 0], "float32"), ids, 1, dtype="float64")
    assert_same(result, np.array([2.0**24 + 1]))
    result = local.run(dx.segment_sum, np.array([100, 100, 100], "int8"), ids, 1, dtype="int8")
    assert_same(result, np.array([44], "int8"))
    result = local.run(dx.segment_mean, np.array([1, 2, 2], "uint8"), ids, 1, dtype="float32")
    assert_close(result, np.array([5 / 3], "float32"))


@pytest.mark.parametrize("reduce", ["min", "max", "argmin", "argmax"])
def test_complex_numbers_have_no_order(local, reduce):
    with pytest.raises(TypeError, match="complex"):
        dx.segment_reduce(local.put(np.ones(2, complex)), [0, 0], reduce=reduce)


@pytest.mark.parametrize("width", [1, 8])
def test_a_float32_product_may_pass_its_range_on_the_way(local, width):
    data = np.float32([[1e30], [1e30], [0]]).repeat(width, axis=1)
    assert_same(local.run(dx.segment_prod, data, [0, 0, 0]), data[2:])


def test_the_order_of_dropped_ids_past_int64_is_checked(local):
    ids = np.array([0, 1, 2**63 + 5, 2**63 + 1], np.uint64)
    with pytest.raises(dx.UnsortedIdsError):
        local.run(dx.segment_sum, np.ones(4), ids, 2, sorted=True, mode="drop")


def test_many_small_chunks_do_not_add_up_to_one_long_float32_chain(lazy):
    data, ids = np.full(200_000, 0.1, "float32"), np.zeros(200_000, np.int32)
    result = lazy.call(dx.segment_sum, lazy.put(data, 2000), lazy.put(ids, 2000), 100_000)
    assert result[0] == pytest.approx(data.sum(dtype="float64"), rel=1e-6)


def test_a_float32_sum_that_skips_nan_does_not_drift(eager):
    data, ids = np.full(40_000, 0.1, "float32"), np.zeros(40_000, np.int32)
    result = eager.run(dx.segment_sum, data, ids, 100_000, skipna=True)
    assert result[0] == pytest.approx(data.sum(dtype="float64"), rel=1e-6)
