"""No product or cast in a narrow dtype wraps or cuts a value unnoticed."""

import datetime

import numpy as np
import pandas as pd
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.places import chunked

REDUCERS = {
    "sum": sum,
    "mean": lambda values: sum(values) / len(values),
    "sqrt_n": lambda values: sum(values) / len(values) ** 0.5,
    "min": min,
    "max": max,
}
# The dtypes of the table and the weights, a value of each, and the dtype of their product.
FACTORS = [
    ("int8", "int8", 100, 100, "int64"),
    ("uint8", "uint8", 200, 250, "uint64"),
    pytest.param("uint8", "int8", 255, -128, "int64", marks=pytest.mark.slow),
    pytest.param("int32", "int16", 2**31 - 1, 2**14 + 1, "int64", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize(("rows", "factors", "value", "weight", "product"), FACTORS)
def test_a_bag_multiplies_integers_in_64_bits(local, reduce, rows, factors, value, weight, product):
    table, weights = np.array([[value], [3]], rows), np.array([weight, weight, 2], factors)
    indices, ids = np.array([0, 0, 1]), np.zeros(3, int)
    found = local.run(dx.embedding_bag, table, indices, ids, 1, weights=weights, reduce=reduce)
    wanted = REDUCERS[reduce]([value * weight, value * weight, 6])
    assert_close(found, np.array([[wanted]], float if reduce in ("mean", "sqrt_n") else product))


def test_the_mean_of_a_bag_takes_products_past_int64(local):
    large = np.array([[2**40]])
    found = local.run(dx.embedding_bag, large, np.array([[0]]), weights=large, reduce="mean")
    assert_same(found, np.array([[2.0**80]]))


def test_the_gradient_of_a_bag_goes_to_the_true_maximum(local):
    table, weights = np.array([[100], [3]], "int8"), np.array([[100, 10]], "int8")
    given = np.ones((1, 1)), table, np.array([[0, 1]])
    options = {"weights": weights, "reduce": "max"}
    assert_same(local.run(dx.grad.embedding_bag, *given, **options), [[100], [0]])
    assert_same(local.run(dx.grad.embedding_bag, *given, **options, wrt="weights"), [[100, 0]])


def test_dots_and_linear_gradients_of_narrow_integers(local):
    table, first = np.full((1, 2), 100, "int8"), np.zeros(1, int)
    assert_same(local.run(dx.gather_dot, table, first, table, first), np.array([20_000]))
    given = table, table, np.zeros((1, 2), int)
    assert_same(local.run(dx.grad.embedding_bag, *given, weights=table), [[20_000] * 2])
    found = local.run(dx.grad.embedding_bag, *given, weights=table, wrt="weights")
    assert_same(found, [[20_000] * 2])


WAYS = {"scatter": [1, 0], "scatter_nd": [[1], [0]], "scatter_along_axis": [1, 0]}


@pytest.mark.parametrize("reduce", ["set", "sum", "prod", "min", "max", "mean"])
@pytest.mark.parametrize("name", WAYS)
def test_every_scatter_refuses_an_integer_that_would_wrap(local, name, reduce):
    x = np.ones(2, "int32")
    with pytest.raises(ValueError, match=f"fit dtype int32, such as {2**31 + 5}"):
        local.run(getattr(dx, name), x, WAYS[name], np.array([1, 2**31 + 5]), reduce=reduce)


@pytest.mark.parametrize(
    ("source", "target"),
    [("int64", "int32"), ("uint64", "int64"), ("uint8", "int8"), ("uint32", "uint8")],
)
def test_integers_fit_up_to_the_limits(local, source, target):
    low, high = max(np.iinfo(source).min, np.iinfo(target).min), np.iinfo(target).max
    x = np.ones(2, target)
    assert_same(local.run(dx.scatter, x, [1, 0], np.array([low, high], source)), [high, low])
    for value in [high + 1, low - 1][: 1 + (low < 0)]:
        with pytest.raises(ValueError, match="do not fit"):
            local.run(dx.scatter, x, [0], np.array(value, source))


def test_refused_updates_leave_x_as_it_was(eager):
    x, updates = eager.put(np.zeros(2, "int32")), np.array([1, 2])
    dx.scatter(x, [0, 1], eager.put(updates), out=x)
    for given in eager.put(updates << 30), updates << 30, [7, 2**31], 2**70, [-1, 2**63]:
        with pytest.raises(ValueError, match="do not fit"):
            dx.scatter(x, [0, 1], given, out=x)
        assert_same(eager.get(x), [1, 2])


def test_python_integers_past_int64_fit_uint64(local):
    assert_same(
        local.run(dx.scatter, np.zeros(2, "uint64"), [0, 1], [2**63 + 1, 1]), [2**63 + 1, 1]
    )


# The dtypes of the updates and of x, values that fit, and one that does not.
NOT_NUMBERS = [
    ("U4", "U2", ["wx", ""], "wxyz"),
    (">U4", ">U2", ["wx", "y"], "w\0y"),
    ("S4", "S2", [b"wx", b"y"], b"wxy"),
    ("S4", "U2", [b"wx", b"y"], b"wxy"),
    ("int64", "U2", [12, -1], 123),
    ("V4", "V2", [b"ab\0\0", b"a\0\0\0"], b"abcd"),
    ("M8[s]", "M8[D]", ["2020-01-02", "NaT"], "2020-01-02T03"),
    ("M8[D]", "M8[ns]", ["2020-01-02", "NaT"], "3000-01-01"),
    ("m8[ms]", "m8[s]", [-2000, "NaT"], 1500),
    ("uint64", "m8[s]", [0, 5], 2**63),
    ("i8,f8,U3", "i1,f4,U1", [(1, 0.1, "a"), (-128, 2, "")], (128, 0, "a")),
    ("i8,f8,U3", "i1,f4,U1", [(1, 0.1, "a"), (-128, 2, "")], (1, 0, "ab")),
]


@pytest.mark.parametrize("put", [np.asarray, lambda x: chunked(x, 1)], ids=["whole", "chunked"])
@pytest.mark.parametrize(("source", "target", "fitting", "other"), NOT_NUMBERS)
def test_strings_dates_and_records(put, source, target, fitting, other):
    x, updates = np.zeros(2, target), np.array(fitting, source)
    assert_same(np.asarray(dx.scatter(put(x), [0, 1], put(updates))), updates.astype(target))
    updates = np.array([fitting[0], other], source)
    for given in updates, put(updates):
        with pytest.raises(ValueError, match="do not fit"):
            np.asarray(dx.scatter(put(x), [0, 1], given))


@pytest.mark.parametrize("updates", ["wxyz", ["wxyz"]])
def test_python_strings(updates):
    with pytest.raises(ValueError, match="wxyz"):
        dx.scatter(np.zeros(2, "U2"), [0], updates)


@pytest.mark.parametrize(
    ("dtype", "fitting", "other"),
    [
        ("M8[D]", "2020-01-02T00", "2020-01-02T03"),
        ("M8[D]", datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 2, 3)),
        ("M8[us]", pd.Timestamp("2020-01-02"), pd.Timestamp("2020-01-02") + pd.Timedelta(1, "ns")),
        ("M8[ns]", np.datetime64("2020-01-02"), np.datetime64("3000-01-01")),
        ("M8[ns]", "2020-01-02", "3000-01-01"),
        ("M8[D]", 18263, 2**70),
    ],
)
def test_a_date_as_a_fill_value(dtype, fitting, other):
    x = np.zeros(1, dtype)
    assert_same(dx.gather(x, [1], mode="fill", fill_value=fitting), ["2020-01-02"])
    with pytest.raises(ValueError, match="cannot be held"):
        dx.gather(x, [1], mode="fill", fill_value=other)


def test_tensors():
    torch, dt = pytest.importorskip("torch"), pytest.importorskip("dindex.torch")
    x = torch.zeros(2, dtype=torch.int32)
    with pytest.raises(ValueError, match="do not fit"):
        dt.scatter(x, [0, 1], torch.tensor([1, 2**31 + 5]), out=x)
    assert x.tolist() == [0, 0]
    hundreds = torch.full((1, 2), 100, dtype=torch.int8)
    for reduce, wanted in ("sum", 20_000), ("max", 10_000):
        found = dt.embedding_bag(hundreds, [[0, 0]], weights=hundreds, reduce=reduce)
        assert found.tolist() == [[wanted] * 2]
