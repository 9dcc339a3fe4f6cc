import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, names, raises_at
from tests.trials import INTEGERS, NUMERIC, REAL, for_all, slow_except


@for_all
def test_mask_equals_the_oracle(trial):
    maxlen = trial.rows()
    lengths = trial.ids(trial.ids_shape() if trial.flag() else trial.shape(), -2, maxlen + 3)
    dtype = trial.dtype(["bool", "float32", "float16", "int64", "complex128"], NUMERIC)
    assert_same(
        trial.run(dx.sequence_mask, lengths, maxlen, dtype=dtype),
        oracle.sequence_mask(lengths, maxlen, dtype=dtype),
    )


@pytest.mark.parametrize("dtype", slow_except(INTEGERS, "int8", "uint64"))
def test_lengths_and_labels_of_every_integer_type(local, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, 0, 127, limits.max], dtype)
    assert_same(local.run(dx.sequence_mask, values, 300), oracle.sequence_mask(values, 300))
    assert_same(local.run(dx.one_hot, values, 300, mode="fill"), oracle.one_hot(values, 300))


@pytest.mark.parametrize("width", [1, 7, 16, 61, 515])
def test_many_rows_of_many_widths(eager, width):
    values = np.random.default_rng(width).integers(0, width, 2003)
    assert_same(eager.run(dx.sequence_mask, values, width), np.arange(width) < values[:, None])
    rows = np.eye(width, dtype="float32")[values]
    assert_same(eager.run(dx.one_hot, values, width), rows)
    assert_same(eager.run(dx.one_hot_to_index, rows), values)


@pytest.mark.parametrize(("lengths", "maxlen"), [([1, 3, -1], 3), ([-2], 0), ([], 0)])
def test_maxlen_is_the_longest_length(eager, lengths, maxlen):
    lengths = np.array(lengths, np.int64)
    assert_same(eager.run(dx.sequence_mask, lengths), oracle.sequence_mask(lengths, maxlen))


def test_lists_and_scalars_give_numpy():
    assert_same(dx.sequence_mask([1, 2]), np.array([[True, False], [True, True]]))
    assert_same(dx.sequence_mask([], 2), np.zeros((0, 2), bool))
    assert_same(dx.one_hot(1, 3), np.array([0, 1, 0], "float32"))
    assert_same(dx.one_hot_to_index([[0, 1], [1, 0]]), np.array([1, 0]))


@for_all
def test_one_hot_equals_the_oracle(trial):
    mode = trial.pick("raise", "fill")
    depth = trial.rows(empty=mode == "fill")
    margin = 2 if mode == "fill" else 0
    indices = trial.ids(trial.ids_shape() if trial.flag() else (), -margin, depth + margin)
    options = {
        "axis": trial.integer(-indices.ndim - 1, indices.ndim),
        "dtype": trial.dtype(["float32", "bool", "int8", "float64"], NUMERIC),
        **trial.pick({}, {"on_value": 5}, {"off_value": 3}, {"on_value": 0, "off_value": 1}),
    }
    if options["dtype"].kind == "b":
        options = {k: bool(v) if k.endswith("value") else v for k, v in options.items()}
    assert_same(
        trial.run(dx.one_hot, indices, depth, mode=mode, **options),
        oracle.one_hot(indices, depth, **options),
    )


@for_all
def test_one_hot_names_a_bad_label(trial):
    depth = trial.rows(empty=False)
    indices = trial.ids(trial.ids_shape(empty=False), 0, depth)
    indices, value, position = trial.spoil(indices, -1, depth, 2**32)
    with raises_at(dx.IndexRangeError, value, position):
        trial.run(dx.one_hot, indices, depth, axis=trial.integer(0, indices.ndim))


def test_smoothing_moves_a_share_to_every_class(local):
    result = local.run(dx.one_hot, np.array([2, 0, 9]), 4, smoothing=0.2, mode="fill")
    assert_close(result, [[0.05, 0.05, 0.85, 0.05], [0.85, 0.05, 0.05, 0.05], [0.05] * 4])


def test_on_and_off_values_keep_all_64_bits(local):
    on, off = 2**63 - 1, -(2**63) + 1
    result = local.run(dx.one_hot, np.array([1]), 2, on_value=on, off_value=off, dtype="int64")
    assert_same(result, [[off, on]])


def draw_one_hot(trial, empty=True):
    depth = trial.rows(empty=False)
    indices = trial.ids(trial.ids_shape(empty), 0, depth).astype(np.int64)
    dtype = trial.dtype(["float32", "bool"], REAL)
    on_value = trial.pick(1, -3, np.nan, 1e-7) if dtype.kind == "f" else 1
    axis = trial.integer(-indices.ndim - 1, indices.ndim)
    return indices, oracle.one_hot(indices, depth, on_value=on_value, axis=axis, dtype=dtype), axis


@for_all
def test_to_index_undoes_one_hot(trial):
    indices, x, axis = draw_one_hot(trial)
    assert_same(trial.run(dx.one_hot_to_index, x, axis=axis), indices)


@for_all
def test_to_index_equals_the_oracle_on_any_rows(trial):
    shape = (*trial.shape(0, 2), trial.rows(empty=False))
    x = trial.numbers(shape, trial.dtype(["float32", "bool"], REAL), extremes=True)
    x[trial.rng.random(shape) < trial.pick(0.8, 0)] = 0
    axis = trial.integer(-x.ndim, x.ndim - 1)
    x = np.moveaxis(x, -1, axis)
    options = trial.pick({"mode": "fill"}, {"mode": "fill", "fill_value": 99}, {"mode": "argmax"})
    assert_same(
        trial.run(dx.one_hot_to_index, x, axis=axis, **options),
        oracle.one_hot_to_index(x, axis=axis, **options),
    )


@pytest.mark.parametrize("row", [[0, 0, 0, 0], [1, 0, 0, 1], [1, -1, 0, 0], [0, 1, np.nan, 0]])
def test_to_index_names_a_row_that_is_not_one_hot(place, row):
    x = np.eye(4, dtype="float32")[np.arange(9) % 4]
    x[7] = row
    with pytest.raises(ValueError) as caught:
        place.run(dx.one_hot_to_index, x)
    assert names(str(caught.value), 7)


def test_negative_zero_is_off_and_a_subnormal_is_on(local):
    x = np.array([[-0.0, 1e-45, 0.0]], "float32")
    assert_same(local.run(dx.one_hot_to_index, x), [1])
    assert_same(local.run(dx.one_hot_to_index, x, mode="argmax"), [1])
