import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.trials import NUMERIC, for_all


@for_all
def test_equals_the_oracle(trial):
    mode, dtype = trial.pick("raise", "drop"), trial.dtype(["float32"], NUMERIC)
    margin = 2 if mode == "drop" else 0
    row, pairs = trial.shape(1, 2), trial.ids_shape()
    a, b = (trial.numbers((trial.rows(empty=bool(margin)), *row), dtype) for _ in "ab")
    i, j = (trial.ids(pairs, -margin, len(table) + margin) for table in (a, b))
    assert_close(trial.run(dx.gather_dot, a, i, b, j, mode=mode), oracle.gather_dot(a, i, b, j))


@for_all
def test_a_bad_index_is_named(trial):
    tables = {"i": np.ones((3, 2), "float32"), "j": np.ones((7, 2), "float32")}
    pairs, key = trial.ids_shape(empty=False), trial.pick("i", "j")
    indices = {name: trial.ids(pairs, 0, len(table)) for name, table in tables.items()}
    indices[key], value, position = trial.spoil(indices[key], -1, len(tables[key]), 2**32)
    with raises_at(dx.IndexRangeError, value, position):
        trial.run(dx.gather_dot, tables["i"], indices["i"], tables["j"], indices["j"])


def test_a_dropped_pair_gives_zero_whatever_its_other_row_holds(local):
    a = np.float32([[np.nan, np.inf], [1, 2]])
    i, j = np.array([0, -1, 1, 0]), np.array([-1, 0, 1, 2])
    assert_same(local.run(dx.gather_dot, a, i, a, j, mode="drop"), [0, 0, 5, 0])


@pytest.mark.parametrize(("left", "right"), [("int32", "int32"), ("float16", "float32")])
def test_dtypes_are_those_of_a_product_and_its_sum(local, left, right):
    a, b = np.array([[1, 2], [3, 4]], left), np.array([[5, 6]], right)
    assert_same(local.run(dx.gather_dot, a, [1, 0], b, [0, 0]), (a[[1, 0]] * b).sum(-1))


def test_half_floats_accumulate_in_float32(eager):
    a = np.ones((1, 5000), "float16")
    assert_same(eager.run(dx.gather_dot, a, [0], a, [0]), np.float16([5000]))


@pytest.mark.parametrize("width", [1, 5, 64, 130])
def test_many_pairs(eager, width):
    rng = np.random.default_rng(width)
    a, b = (rng.integers(-9, 10, (n, width)).astype("float32") for n in (300, 70))
    i, j = rng.integers(0, 300, 10_007), rng.integers(0, 70, 10_007)
    assert_same(eager.run(dx.gather_dot, a, i, b, j), (a[i] * b[j]).sum(-1))
