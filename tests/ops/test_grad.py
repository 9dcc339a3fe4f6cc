"""Gradients against finite differences of the oracle, and by hand where those cannot tell."""

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops import indexing
from tests.ops.labelling import draw_bags, draw_labelling
from tests.trials import for_all, slow_except

TOLERANCE = 1e-6
REDUCERS = ["sum", "prod", "mean", "sqrt_n", "min", "max"]
REDUCERS += ["var", "std", "first", "last", "logsumexp"]


def smooth(trial, shape):
    """Values with no ties, near enough to ±1 that a long product keeps its size."""
    return np.asarray(trial.rng.uniform(0.7, 1.3, shape) * trial.rng.choice([-1, 1], shape))


def assert_is_gradient(trial, result, forward, x, g):
    """``result`` gives the slope of ``sum(g * forward(x))`` along random directions."""
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
    for _ in range(2):
        direction = smooth(trial, x.shape)
        slope = oracle.slope(forward, x, g, direction)
        assert np.sum(result * direction) == pytest.approx(slope, rel=TOLERANCE, abs=TOLERANCE)


@for_all
def test_gather(trial):
    mode = trial.pick("raise", "fill", "clip", "wrap")
    case = indexing.by_axis(trial, mode, batched=trial.flag())
    options = case.options | {"mode": mode}

    def forward(x):
        return oracle.gather(x, case.indices, fill_value=0, **options)

    x = smooth(trial, case.shape)
    g = smooth(trial, forward(x).shape)
    result = trial.run(dx.grad.gather, g, case.indices, x.shape, **options)
    assert_is_gradient(trial, result, forward, x, g)


@pytest.mark.parametrize("reduce", slow_except(REDUCERS, "mean", "max", "std"))
@for_all
def test_segment_reduce(trial, reduce):
    case = draw_labelling(trial)
    labels, options = (case.ids, case.num_segments), {"reduce": reduce, "axis": case.axis}
    options["skipna"] = trial.flag()

    def forward(data):
        return oracle.segment_reduce(data, *labels, fill_value=0, **options)

    data = smooth(trial, case.shape)
    if reduce == "prod":
        data[trial.rng.random(data.shape) < trial.pick(0, 0.3)] = 0
    if options["skipna"]:
        data[trial.rng.random(data.shape) < 0.3] = np.nan
    g = smooth(trial, forward(data).shape)
    result = trial.run(dx.grad.segment_reduce, g, data, *labels, **options, **case.promises)
    assert_is_gradient(trial, result, forward, data, g)


@for_all
def test_segment_softmax(trial):
    case = draw_labelling(trial)
    labels = case.ids, case.num_segments

    def forward(data):
        return oracle.segment_softmax(data, *labels, axis=case.axis)

    data, g = smooth(trial, case.shape), smooth(trial, case.shape)
    options = {"axis": case.axis, **case.promises}
    result = trial.run(dx.grad.segment_softmax, g, forward(data), *labels, **options)
    assert_is_gradient(trial, result, forward, data, g)


@pytest.mark.parametrize(
    ("own", "other", "dtype"), [("f2", "f2", "f2"), ("f2", "f8", "f8"), ("i1", ">f4", "f8")]
)
def test_the_dtypes_and_dropped_rows_of_a_softmax(local, own, other, dtype):
    g, shares = np.array([4, 0, 9, 7], own), np.array([0.25, 0.75, np.nan, 1], other)
    result = local.run(dx.grad.segment_softmax, g, shares, np.array([0, 0, -1, 1]), 2, mode="drop")
    assert_same(result, np.array([0.75, -0.75, 0, 0], dtype))


def test_a_softmax_has_no_complex_gradient():
    with pytest.raises(TypeError, match="complex"):
        dx.grad.segment_softmax([1j], [1.0], [0])


@for_all
def test_the_weights_of_bags(trial):
    table = smooth(trial, (trial.rows(empty=False), *trial.pick((), (3,), (2, 3), (2, 1, 3))))
    case, indices = draw_bags(trial, len(table))
    bags = table, indices, case.ids, case.num_segments
    reduce = trial.pick("sum", "mean", "sqrt_n", "min", "max")

    def forward(weights):
        return oracle.embedding_bag(*bags, fill_value=0, reduce=reduce, weights=weights)

    weights = smooth(trial, indices.shape + table.shape[1 : trial.pick(1, 2, 3)])
    g, options = smooth(trial, forward(weights).shape), {"reduce": reduce, **case.promises}
    result = trial.run(dx.grad.embedding_bag, g, *bags, weights=weights, wrt="weights", **options)
    assert_is_gradient(trial, result, forward, weights, g)


@pytest.mark.parametrize(
    ("mode", "indices", "rows", "values"),
    [
        ("raise", [[7, -1], [7, 0]], [0, 7, 10**12 - 1], [8, 5, 2]),
        ("fill", [[10**12, 3], [-(10**13), 3]], [3], [10]),
        ("fill", [[10**12] * 2] * 2, [], []),
        ("clip", [[-5, 0], [10**13, 4]], [0, 4, 10**12 - 1], [3, 8, 4]),
    ],
)
def test_a_sparse_gather_costs_nothing_for_the_table(local, mode, indices, rows, values):
    g = np.array([[1, 2], [4, 8]], "float32")
    result = local.run(dx.grad.gather, g, np.array(indices), (10**12,), mode=mode, sparse=True)
    assert_same(result[0], np.array(rows, "int64"))
    assert_same(result[1], np.array(values, "float32"))


@for_all
def test_sparse_bags_name_the_rows_that_count(trial):
    table = smooth(trial, (trial.rows(empty=False), trial.side()))
    case, indices = draw_bags(trial, len(table))
    g, bags = (
        smooth(trial, (case.num_segments, table.shape[1])),
        (indices, case.ids, case.num_segments),
    )
    options = {"reduce": trial.pick("sum", "mean", "max"), "weights": smooth(trial, indices.shape)}
    rows, values = trial.run(
        dx.grad.embedding_bag, g, table, *bags, sparse=True, **options, **case.promises
    )
    entries = zip(indices.ravel().tolist(), case.ids.ravel().tolist(), strict=True)
    read = {row for row, bag in entries if 0 <= row < len(table) and 0 <= bag < len(g)}
    assert_same(rows, np.array(sorted(read), "int64"))
    assert_close(values, oracle.grad_embedding_bag(g, table, *bags, **options)[rows])


def test_what_has_no_sparse_or_weight_gradient_is_refused():
    x, ids = np.ones((2, 2)), np.arange(2)
    with pytest.raises(ValueError, match="needs axis=0"):
        dx.grad.gather(x, ids, x.shape, 1, sparse=True)
    with pytest.raises(ValueError, match="needs the weights"):
        dx.grad.embedding_bag(x, x, ids, ids, wrt="weights")
    with pytest.raises(ValueError, match='needs wrt="table"'):
        dx.grad.embedding_bag(x, x, ids, ids, weights=x[0], wrt="weights", sparse=True)


def test_spreads_with_ddof_equal_values_and_a_large_mean(local):
    data = np.array([2**23, 2**23 + 1, 0.1, 0.1, 0.1, 5], "float32")
    g, ids = np.ones(3, "float32"), np.array([0, 0, 1, 1, 1, 2])
    result = local.run(dx.grad.segment_reduce, g, data, ids, 3, reduce="var", ddof=1)
    assert_close(result, np.array([-1, 1, 0, 0, 0, np.nan], "float32"))
    masked = np.array([0, 1, 0], "float32")
    result = local.run(
        dx.grad.segment_reduce, masked, data.astype(float), ids, 3, reduce="std", ddof=1
    )
    assert_same(abs(result), np.zeros(6))
    result = local.run(dx.grad.segment_reduce, g, data, ids, 3, reduce="std")
    assert_close(result, np.array([-0.5, 0.5, 0, 0, 0, 0], "float32"))


def test_the_std_of_values_that_differ_in_their_last_bit(local):
    data, ids = np.array([0.3, 0.1 + 0.2, 0.3]), np.zeros(3, int)
    result = local.run(dx.grad.segment_reduce, np.ones(1), data, ids, 1, reduce="std")
    assert_close(result, np.array([-1, 2, -1]) / 18**0.5)


def test_an_entry_that_loses_or_is_dropped_gives_its_weight_zero(local):
    table, indices, ids = np.array([[3], [np.nan], [-np.inf]]), np.arange(3), np.array([0, -1, 0])
    options = {"weights": np.ones(3), "mode": "drop", "reduce": "max", "wrt": "weights"}
    result = local.run(dx.grad.embedding_bag, np.ones((1, 1)), table, indices, ids, 1, **options)
    assert_close(result, [3, 0, 0])


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_shares_too_small_for_float16_still_add_up(eager, reduce):
    g, indices = np.full((1, 1), 2**-13, "float16"), np.zeros((1, 8192), int)
    assert_same(eager.run(dx.grad.embedding_bag, g, np.ones_like(g), indices, reduce=reduce), g)


def test_a_skipped_nan_does_not_tie_with_an_infinity(local):
    data, ids = np.array([np.nan, -np.inf, np.nan]), np.array([0, 0, 1])
    result = local.run(dx.grad.segment_reduce, np.ones(2), data, ids, 2, reduce="max", skipna=True)
    assert_close(result, [0, 1, 0])


@pytest.mark.parametrize("weighted", [False, True])
@for_all
def test_embedding_bag(trial, weighted):
    table = smooth(trial, (trial.rows(empty=False), trial.side()))
    case, indices = draw_bags(trial, len(table))
    bags = indices, case.ids, case.num_segments
    options = {
        "reduce": trial.pick("sum", "mean", "sqrt_n", "min", "max"),
        "weights": smooth(trial, indices.shape) if weighted else None,
    }

    def forward(table):
        return oracle.embedding_bag(table, *bags, fill_value=0, **options)

    g = smooth(trial, forward(table).shape)
    result = trial.run(dx.grad.embedding_bag, g, table, *bags, **options, **case.promises)
    assert_is_gradient(trial, result, forward, table, g)


@pytest.mark.parametrize(("reduce", "sign"), [("max", 1), ("min", -1)])
def test_tied_extremes_share_the_gradient_or_each_take_it(local, reduce, sign):
    arguments = np.array([6.0, 5.0]), sign * np.array([2.0, 1, 2, 2, 0]), [0, 0, 0, 0, 1]
    assert_close(local.run(dx.grad.segment_reduce, *arguments, reduce=reduce), [2, 0, 2, 2, 5])
    result = local.run(dx.grad.segment_reduce, *arguments, reduce=reduce, ties="all")
    assert_close(result, [6, 0, 6, 6, 5])


def test_prod_is_exact_at_zeros(local):
    data, ids = np.array([2.0, 0, 3, 0, 5, 0, 0]), np.array([0, 0, 0, 1, 1, 1, 2])
    result = local.run(dx.grad.segment_reduce, np.array([1.0, 1, 4]), data, ids, 3, reduce="prod")
    assert_close(result, [0, 6, 0, 0, 0, 0, 4], tolerance=1e-300)


def test_prod_beside_an_infinity(local):
    data, ids = np.array([-np.inf, 2, 3, np.inf, 0]), np.array([0, 0, 0, 1, 1])
    result = local.run(dx.grad.segment_reduce, np.ones(2), data, ids, 2, reduce="prod")
    assert_close(result, [6, -np.inf, -np.inf, 0, np.inf])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([1e-200, -1e-200], [-1e-200, 1e-200]),
        ([1e-160, 3e-160], [3e-160, 1e-160]),
        ([-1e200, -1e200, 2], [-2e200, -2e200, np.inf]),
        ([1e200, 1e200, -1e-200, 1e-200], [-1e-200, -1e-200, 1e200, -1e200]),
        ([1e-200, 1e-200, 0, 1e300], [0, 0, 1e-100, 0]),
        ([1e-159, 3e-159, 1e300], [3e141, 1e141, 3e-318]),
        ([1e-200, -1e-200, np.inf, 2], [-np.inf, np.inf, 0, -np.inf]),
        ([1e-200j, 2e-200], [2e-200, 1e-200j]),
    ],
)
def test_prod_whose_product_overflows_or_underflows(local, data, expected):
    ids = np.zeros(len(data), int)
    result = local.run(dx.grad.segment_reduce, np.ones(1), np.array(data), ids, 1, reduce="prod")
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-320)


def test_a_long_prod_keeps_its_digits(eager):
    data, ids = np.full(10**6, 1.0001), np.zeros(10**6, int)
    result = eager.run(dx.grad.segment_reduce, np.ones(1), data, ids, 1, reduce="prod")
    np.testing.assert_allclose(result, 1.0001 ** (10**6 - 1), rtol=2e-10)


def test_prod_of_many_signs_is_exact(eager):
    data, ids = np.full(100_001, -1.0), np.zeros(100_001, int)
    result = eager.run(dx.grad.segment_reduce, np.ones(1), data, ids, 1, reduce="prod")
    assert_same(result, -data)


@pytest.mark.parametrize("reduce", REDUCERS)
def test_dropped_rows_get_zero_and_float32_stays(local, reduce):
    g, data = np.array([np.nan, 3], "float32"), np.array([np.nan, 2, np.inf], "float32")
    ids = np.array([-1, 1, 2])
    result = local.run(dx.grad.segment_reduce, g, data, ids, 2, reduce=reduce, mode="drop")
    assert_close(result, np.array([0, 0 if reduce in ("var", "std") else 3, 0], "float32"))


def test_bad_indices_and_ids_are_named(local):
    x, good, bad = np.ones((3, 2)), np.array([0, 1, 2]), np.array([0, 1, 7])
    for function, arguments, options in [
        (dx.grad.gather, (x, bad, x.shape), {}),
        (dx.grad.segment_reduce, (x, x, bad, 3), {"reduce": "sum"}),
        (dx.grad.embedding_bag, (x, x, bad, good, 3), {}),
        (dx.grad.embedding_bag, (x, x, good, bad, 3), {}),
    ]:
        with raises_at(dx.IndexRangeError, 7, 2):
            local.run(function, *arguments, **options)
    with raises_at(dx.IndexRangeError, -1, 2):
        local.run(dx.grad.segment_reduce, x, x, np.array([0, 1, -1]), 3, reduce="sum")
    with raises_at(dx.UnsortedIdsError, 1, 2):
        local.run(dx.grad.segment_reduce, x, x, np.array([0, 2, 1]), 3, reduce="sum", sorted=True)


def test_repeated_rows_add_up(place):
    result = place.run(dx.grad.gather, np.array([1.0, 2, 4]), np.array([2, 0, -1]), (3,))
    assert_same(result, [2, 0, 5])


@pytest.mark.parametrize("reduce", ["min", "max"])
def test_complex_numbers_have_no_extremes(local, reduce):
    g, data, ids = np.ones((1, 1)), np.array([[1j], [2]]), np.array([0, 0])
    with pytest.raises(TypeError, match="not defined for complex"):
        local.run(dx.grad.segment_reduce, g, data, ids, 1, reduce=reduce)
    with pytest.raises(TypeError, match="not defined for complex"):
        local.run(dx.grad.embedding_bag, g, data, ids, ids, 1, reduce=reduce)
