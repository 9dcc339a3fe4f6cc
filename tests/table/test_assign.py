"""Setting rows, and prepared bags."""

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._table import state
from tests.asserts import assert_close, assert_same, raises_at
from tests.table.reference import OPTIMIZERS, Reference, batch, normal, rows_of, slow_but

W = normal(11, 5)


@pytest.mark.parametrize("dtype", slow_but(["f4", "f8", "f2", ml_dtypes.bfloat16], "f4"))
def test_the_last_of_equal_indices_wins(make, dtype):
    table, expected = make(W.astype(dtype)), W.astype(dtype)
    indices, rows = np.array([[3, 10, 3], [0, 3, 10]], "u1"), normal(2, 3, 5, dtype="f8")
    version = state.version(table)
    table.assign(indices, rows)
    for index, row in zip(indices.ravel(), rows.reshape(-1, 5), strict=True):
        expected[index] = row
    assert_same(rows_of(table), expected)
    assert (table.steps, state.version(table) == version) == (0, False)


def test_the_optimizer_goes_on_from_assigned_rows_with_its_state(make, route):
    table, reference = make(W, OPTIMIZERS["Adam"]), Reference(W, OPTIMIZERS["Adam"])
    for step in range(3):
        table.update(*batch(step, 11, 5))
        reference.update(*batch(step, 11, 5))
        table.assign([step, -1, 7, 11, 7], W[:5], mode="drop")
        reference.w[[step, 7]] = W[[0, 4]]
    table.assign([], W[:0])
    assert table.steps == 3
    assert_close(rows_of(table), reference.weights)


def test_a_bad_assignment_changes_nothing(make):
    table = make(W)
    with raises_at(dx.IndexRangeError, -1, 1):
        table.assign([0, -1], W[:2] + 1)
    with pytest.raises(ValueError, match="rows"):
        table.assign([0, 1], W[:3])
    with pytest.raises(TypeError, match="rows must be real"):
        table.assign([0], W[:1] * 1j)
    with pytest.raises(ValueError, match="mode"):
        table.assign([0], W[1:2], mode="clip")
    assert_same(rows_of(table), W)


def test_prepared_bags(make, route):
    table, reference = make(W, OPTIMIZERS["Adagrad"]), Reference(W, OPTIMIZERS["Adagrad"])
    indices, ids, weights = np.array([3, 10, 3, 11, 0]), np.array([2, 0, 2, 1, 0]), normal(5)
    bags, kept = dx.Bags(indices, ids, 3, num_rows=11, mode="drop"), indices < 11
    expected, g = np.zeros((3, 5), "f4"), normal(3, 5)
    np.add.at(expected, ids[kept], W[indices[kept]] * weights[kept, None])
    assert_close(table.bag(bags, weights=weights), expected)
    table.update_bags(bags, None, g, weights=weights)
    reference.update(indices, g[ids] * weights[:, None])
    assert_close(rows_of(table), reference.weights)
    with pytest.raises(ValueError, match="num_rows=12"):
        table.bag(dx.Bags(indices, ids, num_rows=12))
