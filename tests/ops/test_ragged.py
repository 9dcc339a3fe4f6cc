import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_same, names
from tests.trials import INTEGERS, NUMERIC, for_all


def draw_dtype(trial):
    return trial.dtype(["float32", "uint8", "int64"], NUMERIC)


@for_all
def test_factorize_equals_the_oracle(trial):
    dtype = trial.dtype(["int64", "uint64", "int8"], INTEGERS)
    limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    pool = np.concatenate([limits, trial.bits((trial.rows(),), dtype)])
    labels = pool[trial.ids(trial.ids_shape(), 0, pool.size)]
    ids, uniques = trial.run(dx.factorize, labels)
    expected_ids, expected_uniques = oracle.factorize(labels)
    assert_same(ids, expected_ids)
    assert_same(uniques, expected_uniques)


def test_factorize_sparse_labels(place):
    ids, uniques = place.run(dx.factorize, np.array([3, 10**10, 3]))
    assert_same(ids, [0, 1, 0])
    assert_same(uniques, [3, 10**10])


def test_lazy_uniques_have_unknown_length(lazy):
    ids, uniques = dx.factorize(lazy.put(np.array([3, 9, 3])))
    assert ids.shape == (3,)
    assert np.isnan(uniques.shape[0])


@for_all
def test_pad_equals_the_oracle(trial):
    lengths = trial.ids((trial.rows(),), 0, 5)
    values = trial.bits((int(lengths.sum()), *trial.shape(0, 2)), draw_dtype(trial))
    maxlen, options = trial.pick(4, 0, 2, 7), trial.pick({}, {"fill_value": 1})
    assert_same(
        trial.run(dx.pad, values, lengths, maxlen, **options),
        oracle.pad(values, lengths, maxlen, **options),
    )


def test_pad_to_the_longest_row(local):
    assert_same(local.run(dx.pad, np.array([1, 2, 3]), [1, 0, 2]), [[1, 0], [0, 0], [2, 3]])


@for_all
def test_unpad_equals_the_oracle(trial):
    padded = trial.bits((trial.rows(), trial.side(), *trial.shape(0, 2)), draw_dtype(trial))
    lengths = trial.ids(padded.shape[:1], 0, padded.shape[1] + 1)
    assert_same(trial.run(dx.unpad, padded, lengths), oracle.unpad(padded, lengths))


def test_pad_undoes_unpad(place):
    padded, lengths = np.array([[1, 0, 0], [0, 0, 0], [2, 3, 4], [5, 6, 0]]), np.array([1, 0, 3, 2])
    result = place.run(lambda x, n: dx.pad(dx.unpad(x, n), n, 3), padded, lengths)
    assert_same(result, padded)


@for_all
def test_reverse_sequence_equals_the_oracle(trial):
    x = trial.bits((trial.side(), trial.rows(), *trial.shape(0, 2)), draw_dtype(trial))
    lengths = trial.ids(x.shape[:1], 0, x.shape[1] + 1)
    batch_axis, seq_axis = trial.rng.permutation(x.ndim)[:2].tolist()
    x = np.moveaxis(x, (0, 1), (batch_axis, seq_axis))
    axes = {"batch_axis": trial.axis(batch_axis, x.ndim), "seq_axis": trial.axis(seq_axis, x.ndim)}
    assert_same(
        trial.run(dx.reverse_sequence, x, lengths, **axes),
        oracle.reverse_sequence(x, lengths, **axes),
    )


@pytest.mark.parametrize("name", ["unpad", "reverse_sequence"])
@pytest.mark.parametrize("length", [-1, 6])
def test_a_length_outside_the_padded_axis_is_named(place, name, length):
    with pytest.raises(ValueError) as caught:
        place.run(getattr(dx, name), np.zeros((3, 5), "float32"), np.array([5, 0, length]))
    assert names(str(caught.value), length)


@pytest.mark.parametrize("lengths", [[3, 3, -1], [2, 2, 0], [2, 2, 2], []])
def test_pad_refuses_lengths_that_do_not_cover_the_rows(local, lengths):
    with pytest.raises(ValueError, match="length"):
        local.run(dx.pad, np.zeros(5, "float32"), np.array(lengths, np.int64), 2)


def test_narrow_lengths_add_up_past_their_type(local):
    values, lengths = np.arange(400), np.array([200, 200], np.uint8)
    padded = values.reshape(2, 200)
    assert_same(local.call(dx.pad, local.put(values, 150), local.put(lengths), 200), padded)
    assert_same(local.call(dx.unpad, local.put(padded, 150), local.put(lengths)), values)
