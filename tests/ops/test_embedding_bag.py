import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops.labelling import draw_bags
from tests.places import peak_bytes
from tests.trials import REAL, for_all


@pytest.mark.parametrize("weighted", [False, True])
@for_all
def test_equals_the_oracle(trial, weighted):
    dtype = trial.dtype(["float32"], REAL)
    shape = (trial.rows(empty=False), trial.side())
    table = trial.numbers(shape, dtype, extremes=dtype.kind == "f")
    case, indices = draw_bags(trial, len(table))
    arguments = table, indices, case.ids, case.num_segments
    options = {
        "reduce": trial.pick("sum", "mean", "sqrt_n", "min", "max"),
        "weights": trial.numbers(indices.shape, dtype) if weighted else None,
        "fill_value": trial.pick(None, 1),
    }
    chunks = trial.pick(None, 2)
    with np.errstate(invalid="ignore"):
        expected = oracle.embedding_bag(*arguments, **options)
    assert_close(
        trial.run(dx.embedding_bag, *arguments, **options, **case.promises, chunks=chunks), expected
    )


@pytest.mark.parametrize("with_ids", [False, True])
@for_all
def test_rows_of_indices_and_weights_for_each_head(trial, with_ids):
    """The bags, and the gradient of their table."""
    table = trial.numbers((trial.rows(empty=False), *trial.shape(0, 2, empty=False)), "float32")
    mode = trial.pick("raise", "drop")
    margin = 2 if mode == "drop" else 0
    shape = trial.ids_shape() if with_ids else (trial.rows(), trial.side())
    indices = trial.ids(shape, -margin, len(table) + margin)
    bags = (indices, trial.ids(shape, -margin, 3 + margin), 3) if with_ids else (indices,)
    options = {"reduce": trial.pick("sum", "mean", "sqrt_n", "min", "max")}
    if with_ids or trial.flag():
        heads = table.shape[1 : trial.pick(2, 2, 1, 3)]
        options["weights"] = trial.numbers(shape + heads, "float32")
    expected = oracle.embedding_bag(table, *bags, **options)
    assert_close(trial.run(dx.embedding_bag, table, *bags, mode=mode, **options), expected)
    g = trial.numbers(expected.shape, "float32")
    assert_close(
        trial.run(dx.grad.embedding_bag, g, table, *bags, mode=mode, **options),
        oracle.grad_embedding_bag(g, table, *bags, **options),
    )


def test_without_ids_each_row_of_indices_is_a_bag(local):
    table, indices = np.float32([[2], [4], [9]]), np.array([[0, 1], [2, -1], [-1, -1]])
    for size in (None, 3):
        result = local.run(dx.embedding_bag, table, indices, None, size, reduce="mean", mode="drop")
        assert_close(result, [[3], [9], [np.nan]])
    with raises_at(dx.IndexRangeError, -1, 3):
        local.run(dx.embedding_bag, table, indices[:2])
    with raises_at(dx.IndexRangeError, -1, 3):
        local.run(dx.grad.embedding_bag, table[:2], table, indices[:2])


def test_each_head_has_its_own_weight(local):
    table, weights = np.float32([[[1, 2], [3, 4]]]), np.float32([[1, 10], [2, 20]])
    result = local.run(dx.embedding_bag, table, [0, 0], [0, 0], weights=weights)
    assert_same(result, [[[3, 6], [90, 120]]])


@for_all
def test_a_bad_index_is_named(trial):
    rows, size, sorted = trial.rows(empty=False), trial.rows(empty=False), trial.flag()
    indices, value, position = trial.spoil(trial.ids((size,), 0, rows), -1, rows, 2**32)
    table, ids = np.ones((rows, 2), "float32"), trial.ids((size,), 0, 3, sorted)
    with raises_at(dx.IndexRangeError, value, position):
        trial.run(dx.embedding_bag, table, indices, ids, 3, sorted=sorted)


def test_padding_is_not_counted(local):
    table = np.array([[2], [4], [np.nan]], "float32")
    indices, ids = np.array([0, 1, -1, -1, -1]), np.array([0, 0, 0, 1, 1])
    result = local.run(dx.embedding_bag, table, indices, ids, 2, reduce="mean", mode="drop")
    assert_close(result, [[3], [np.nan]])


@pytest.mark.parametrize(("table", "weights"), [("int32", "float32"), ("float16", "float32")])
def test_weights_promote_as_a_product_would(local, table, weights):
    table, weights = np.array([[1, 2], [3, 4]], table), np.array([0.5, 0.25, 2], weights)
    arguments = table, np.array([1, 0, 1]), np.array([0, 0, 1]), 2
    assert_close(
        local.run(dx.embedding_bag, *arguments, weights=weights),
        oracle.embedding_bag(*arguments, weights=weights),
    )


@pytest.mark.parametrize("width", [1, 5, 128])
@pytest.mark.parametrize("sorted", [False, True])
def test_many_bags(eager, width, sorted):
    rng = np.random.default_rng(width)
    table = rng.integers(-9, 10, (300, width)).astype("float32")
    indices, ids = rng.integers(0, 300, 10_007), (500 ** rng.random(10_007)).astype(np.int64)
    ids = np.sort(ids) if sorted else ids
    expected = np.zeros((500, width), "float32")
    np.add.at(expected, ids, table[indices])
    assert_same(eager.run(dx.embedding_bag, table, indices, ids, 500, sorted=sorted), expected)


@pytest.mark.parametrize("local", ["numpy", "dask"], indirect=True)
def test_the_gathered_rows_are_never_held(local):
    table, ids = np.ones((10, 512), "float32"), np.arange(20_000) % 4
    arguments = local.put(table, (5, 512)), local.put(ids, -1), local.put(ids, -1), 4
    peak = peak_bytes(np, lambda: local.call(dx.embedding_bag, *arguments))
    assert peak < ids.size * table[0].nbytes / 8
