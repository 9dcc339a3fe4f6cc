"""The segment ops that give a value for every row: softmax and cumsum."""

import numpy as np

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops.labelling import draw_labelling
from tests.trials import NUMERIC, REAL, for_all


@for_all
def test_softmax_equals_the_oracle(trial):
    case = draw_labelling(trial)
    data = trial.numbers(case.shape, trial.dtype(["float32", "float64"], REAL))
    arguments = data, case.ids, case.num_segments
    assert_close(
        trial.run(dx.segment_softmax, *arguments, axis=case.axis, **case.promises),
        oracle.segment_softmax(*arguments, axis=case.axis),
    )


def test_softmax_of_large_masked_and_dropped_scores(local):
    data = np.array([1e6, 1e6, -1e6, -np.inf, np.nan, 1, np.nan, np.inf], "float32")
    ids = np.array([0, 0, 1, 1, 2, 2, -1, 3])
    result = local.run(dx.segment_softmax, data, ids, 3, mode="drop")
    assert_close(result, [0.5, 0.5, 1, 0, np.nan, np.nan, 0, 0])


@for_all
def test_cumsum_equals_the_oracle(trial):
    case = draw_labelling(trial, mode="raise", sorted=True)
    dtype = trial.dtype(["float32", "int8", "float64"], NUMERIC)
    data = trial.numbers(case.shape, dtype, extremes=True)
    assert_close(
        trial.run(dx.segment_cumsum, data, case.ids, axis=case.axis),
        oracle.segment_cumsum(data, case.ids, axis=case.axis),
    )


def test_cumsum_of_long_runs(local):
    rng = np.random.default_rng(0)
    ids = np.sort(rng.choice([0, 1, 5, 6], 20_011, p=[0.001, 0.9, 0.001, 0.098]))
    data = rng.integers(-9, 10, (ids.size, 3)).astype("float32")
    result = local.call(dx.segment_cumsum, local.put(data, 3000), local.put(ids, 7000))
    assert_same(result, np.concatenate([data[ids == s].cumsum(0) for s in range(7)]))


def test_cumsum_carries_nothing_from_one_segment_into_the_next(local):
    data = np.array([1e30, 1, 2, np.nan, 3, np.inf, 4], "float32")
    result = local.run(dx.segment_cumsum, data, np.array([0, 1, 1, 2, 3, 4, 10**12]))
    assert_close(result, [1e30, 1, 3, np.nan, 3, np.inf, 4])


def test_cumsum_of_half_floats_accumulates_in_float32(local):
    data = local.put(np.ones(4096, "float16"), 2049)
    result = local.call(dx.segment_cumsum, data, np.zeros(4096, np.int64))
    assert_same(result, np.arange(1, 4097).astype("float16"))


def test_cumsum_checks_its_ids(place):
    data = np.ones(4, "float32")
    with raises_at(dx.UnsortedIdsError, 3, 2):
        place.run(dx.segment_cumsum, data, np.array([0, 5, 3, 6]))
    with raises_at(dx.IndexRangeError, -1, 0):
        place.run(dx.segment_cumsum, data, np.array([-1, 0, 0, 1]))
