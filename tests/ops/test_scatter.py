import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops import indexing
from tests.trials import FLOATS, INTEGERS, NUMERIC, for_all

WAYS = {
    "scatter": (indexing.by_axis, oracle.gather),
    "scatter_nd": (indexing.by_points, oracle.gather_nd),
    "scatter_along_axis": (indexing.along_axis, oracle.take_along_axis),
}


def updates_shape(trial, name, case):
    """The shape of the matching gather, or one that broadcasts to it."""
    gather = WAYS[name][1]
    shape = gather(np.zeros(case.shape), case.indices, **case.options, mode="fill").shape
    if trial.pick(True, True, False):
        return shape
    return tuple(trial.pick(n, 1) for n in shape[trial.integer(0, len(shape)) :])


@pytest.mark.parametrize("name", WAYS)
@for_all
def test_set_equals_the_oracle(trial, name):
    mode = trial.pick("raise", "drop")
    case = WAYS[name][0](trial, mode)
    dtype = trial.dtype(["float32", "uint8", "int64", "complex128"], NUMERIC)
    x, updates = trial.bits(case.shape, dtype), trial.bits(updates_shape(trial, name, case), dtype)
    options = case.options | {"mode": mode, "wrap_negative": mode == "raise" or trial.flag()}
    assert_same(
        trial.run(getattr(dx, name), x, case.indices, updates, **options),
        getattr(oracle, name)(x, case.indices, updates, **options),
    )


@pytest.mark.parametrize("name", WAYS)
@for_all
def test_reducing_equals_the_oracle(trial, name):
    mode = trial.pick("raise", "drop")
    case = WAYS[name][0](trial, mode)
    reduce = trial.pick("sum", "prod", "min", "max", "mean")
    dtype = trial.dtype(["float32", "int32"], INTEGERS + FLOATS)
    extremes = reduce != "mean" or dtype.kind == "f"
    x = trial.numbers(case.shape, dtype, extremes)
    updates = trial.numbers(updates_shape(trial, name, case), dtype, extremes)
    options = case.options | {"reduce": reduce, "mode": mode}
    options["wrap_negative"] = mode == "raise" or trial.flag()
    assert_close(
        trial.run(getattr(dx, name), x, case.indices, updates, **options),
        getattr(oracle, name)(x, case.indices, updates, **options),
    )


@pytest.mark.parametrize("name", WAYS)
@for_all
def test_a_bad_index_is_named(trial, name):
    case = WAYS[name][0](trial, "raise", empty=False)
    indices, value, position = indexing.spoil(trial, case)
    x, reduce = np.zeros(case.shape, "float32"), trial.pick("set", "sum")
    with raises_at(dx.IndexRangeError, value, position):
        trial.run(getattr(dx, name), x, indices, 1.0, reduce=reduce, **case.options)


def test_rows_are_assigned_into_chunks(place):
    rows = np.array([[1.0, 2.0], [3.0, 4.0]])
    result = place.run(dx.scatter, np.zeros((3, 2)), np.array([2, 0]), rows)
    assert_same(result, [[3, 4], [0, 0], [1, 2]])


def test_the_last_of_very_many_duplicates_wins_with_its_whole_row(place):
    n = 60_000
    indices = np.arange(n) % 3 - 4 * (np.arange(n) % 2)
    rows = np.arange(n).repeat(5).reshape(n, 5)
    x = place.put(np.full((4, 5), -1))
    result = place.call(dx.scatter, x, place.put(indices, 17_000), place.put(rows, 25_000))
    assert_same(result, [[value] * 5 for value in (n - 3, n - 2, n - 1, -1)])


def test_an_integer_mean_counts_the_old_value_and_rounds_down(local):
    x, updates = np.array([1, -1, 7], "int32"), np.array([2, -2], "int32")
    assert_same(local.run(dx.scatter, x, [0, 1], updates, reduce="mean"), [1, -2, 7])


@pytest.mark.parametrize(("dtype", "value"), [("int8", 127), ("int64", 2**60 + 1)])
def test_an_integer_mean_neither_wraps_nor_goes_through_floats(local, dtype, value):
    x = np.full(2, value, dtype)
    assert_same(local.run(dx.scatter, x, [0, 0], x, reduce="mean"), x)


def test_half_floats_accumulate_in_float32(local):
    x, indices = local.put(np.zeros(1, "float16")), local.put(np.zeros(4096, np.int64), 3000)
    assert_same(local.call(dx.scatter, x, indices, 1.0, reduce="sum"), [4096])


def test_rows_that_no_index_names_keep_their_bits(local):
    x = np.array([-0.0, np.nan, 1.0], "float32")
    for reduce in ("sum", "prod", "min", "max", "mean"):
        assert_same(local.run(dx.scatter, x, [2], 1.0, reduce=reduce)[:2], x[:2])


def test_updates_cast_within_their_kind(local):
    x = np.zeros(3, "float32")
    assert_same(local.run(dx.scatter, x, [1], np.array([0.1])), np.array([0, 0.1, 0], "float32"))
    assert_same(local.run(dx.scatter, x, [1], np.array([2])), np.array([0, 2, 0], "float32"))
    assert_same(local.run(dx.scatter, x, [1, 0], [3, 4]), np.array([4, 3, 0], "float32"))
    assert_same(local.run(dx.scatter, x.astype("uint8"), 1, 5), np.array([0, 5, 0], "uint8"))
    for updates in (0.5, np.array([0.5])):
        with pytest.raises(TypeError):
            local.run(dx.scatter, np.zeros(3, "int32"), [1], updates)


def test_no_indices_give_a_copy(eager):
    x = eager.put(np.arange(3.0))
    result = dx.scatter(x, [], 0.0)
    assert_same(eager.get(result), [0, 1, 2])
    assert not eager.xp.may_share_memory(result, x)


def test_updates_broadcast_to_an_empty_axis(local):
    x = np.zeros((2, 3, 0))
    assert_same(local.run(dx.scatter, x, [0], np.ones((1, 1, 1))), x)
