"""Lookups, bags and updates give the answers of plain loops and of PyTorch."""

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same, raises_at
from tests.table.reference import OPTIMIZERS, Reference, batch, computed, normal, rows_of, slow_but

W = normal(11, 5)
INDICES, IDS = np.array([3, 3, 10, 0, 4, 3, 7]), np.array([2, 0, 2, 2, 4, 2, 0])
DTYPES = slow_but(["f4", "f8", "f2", ml_dtypes.bfloat16], "f4")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_follow_a_plain_loop(make, name, dtype):
    weights = normal(31, 37, dtype=dtype)
    table, reference = make(weights, OPTIMIZERS[name]), Reference(weights, OPTIMIZERS[name])
    for step in range(20):
        lr = 0.3 if step % 7 == 3 else None
        table.update(*batch(step, 30, 37), lr=lr)
        reference.update(*batch(step, 30, 37), lr=lr)
        if weights.itemsize == 2:  # Each step may round either way, so each is compared alone.
            assert_close(rows := rows_of(table), reference.weights)
            reference.w = rows.astype(float)
    assert (table.steps, table.shape, table.dtype) == (20, (31, 37), np.dtype(dtype))
    assert_close(rows_of(table), reference.weights)
    assert_same(table.lookup(30), weights[30])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
def test_steps_follow_pytorch(make, name):
    torch = pytest.importorskip("torch")
    weights = normal(50, 8)
    module = torch.nn.Embedding.from_pretrained(torch.tensor(weights), freeze=False, sparse=True)
    theirs = getattr(torch.optim, name.replace("Adam", "SparseAdam"))(module.parameters(), lr=0.05)
    table = make(weights, getattr(dx.optim, name)(0.05))
    for step in range(200):
        indices, g = batch(step, 50, 8)
        table.update(indices, g)
        theirs.zero_grad()
        module(torch.tensor(indices)).backward(torch.tensor(g))
        with torch.sparse.check_sparse_tensor_invariants():
            theirs.step()
    assert_close(rows_of(table), module.weight.detach().numpy())


def test_the_default_subtracts_the_gradient_from_a_copy(make):
    weights = np.ones((1, 2), "f4")
    table = make(weights)
    table.update([[0], [0]], [[[1, 2]], [[3, 4]]])
    assert_same(rows_of(table), [[-3, -5]])
    assert_same(weights, [[1, 1]])


def test_lookups_take_the_modes_of_a_gather(make):
    table, indices = make(W), np.array([[-1, 11], [4, 25]], "i1")
    assert_same(table.lookup(indices, mode="clip"), W.take(indices, 0, mode="clip"))
    assert_same(table.lookup(indices, mode="wrap"), W.take(indices, 0, mode="wrap"))
    expected = np.full((2, 2, 5), 7, "f4")
    assert_same(table.lookup([[-1, 11]] * 2, mode="fill", fill_value=7), expected)
    expected[1, 0] = W[4]
    assert_same(table.lookup(indices, mode="fill", fill_value=7), expected)
    assert_same(table.lookup([]), W[:0])
    with raises_at(dx.IndexRangeError, -1, 1):
        table.lookup([0, -1])


def test_dropped_and_empty_batches_are_steps_too(make):
    table, reference = make(W, OPTIMIZERS["Adam"]), Reference(W, OPTIMIZERS["Adam"])
    for indices in [], [-1, 11], [2, -1, 11, 2, 2**40, 10]:
        table.update(indices, normal(len(indices), 5), mode="drop")
        reference.update(indices, normal(len(indices), 5))
    table.update_bags([], [], normal(2, 5), reduce="mean")
    assert table.steps == 4
    assert_close(rows_of(table), reference.weights)


def pooled(table, indices, ids, count, reduce, weights):
    result = np.empty((count, table.shape[1]), table.dtype)
    for bag in range(count):
        own = (ids == bag) & (indices >= 0) & (indices < len(table))
        rows = table[indices[own]].astype(float) * weights[own, None].astype(float)
        result[bag] = {
            "sum": rows.sum(0),
            "mean": rows.mean(0) if len(rows) else np.nan,
            "sqrt_n": rows.sum(0) / np.sqrt(max(len(rows), 1)),
            "min": rows.min(0, initial=np.inf),
            "max": rows.max(0, initial=-np.inf),
        }[reduce]
    return result


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduce", ["sum", "mean", "sqrt_n", "min", "max"])
def test_bags(make, reduce, dtype):
    table, weights, ones = make(w := W.astype(dtype)), normal(7, dtype=dtype), np.ones(7)
    assert_close(table.bag(INDICES, IDS, reduce=reduce), pooled(w, INDICES, IDS, 5, reduce, ones))
    indices, ids = np.where(INDICES == 0, -1, INDICES), np.where(IDS == 4, 9, IDS)
    bags = table.bag(indices, ids, 6, reduce=reduce, weights=weights, mode="drop")
    assert_close(bags, pooled(w, indices, ids, 6, reduce, weights))
    assert_close(
        table.bag([], [], 2, reduce=reduce), pooled(w, IDS[:0], IDS[:0], 2, reduce, ones[:0])
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_an_empty_bag_takes_the_fill_value(make, reduce, dtype):
    table = make(w := W.astype(dtype))
    expected = pooled(w, INDICES, IDS, 6, reduce, np.ones(7))
    expected[[1, 3, 5]] = -7
    assert_close(table.bag(INDICES, IDS, 6, reduce=reduce, fill_value=-7), expected)
    assert_same(table.bag([], [], 2, reduce=reduce, fill_value=0), np.zeros((2, 5), dtype))


@pytest.mark.parametrize("reduce", ["sum", "mean", "sqrt_n"])
def test_an_update_of_bags_is_that_of_their_entries(make, reduce):
    table, reference = make(W, OPTIMIZERS["Adam"]), Reference(W, OPTIMIZERS["Adam"])
    indices, ids = np.array([3, 3, -1, 0, 4, 3, 7]), np.array([2, 0, 2, 2, 9, 2, 0])
    kept, power = (indices >= 0) & (ids < 4), {"sum": 0, "mean": 1, "sqrt_n": 0.5}[reduce]
    for step in range(3):
        g, weights = normal(4, 5, seed=step), normal(7, seed=step)
        table.update_bags(indices, ids, g, reduce=reduce, weights=weights, mode="drop")
        sizes = np.bincount(ids[kept])[ids[kept]]
        reference.update(indices[kept], g[ids[kept]] * (weights[kept] / sizes**power)[:, None])
    assert_close(rows_of(table), reference.weights)


@pytest.mark.parametrize("form", ["rows", "ids", "offsets"])
def test_bags_in_each_form(make, form):
    table, indices, g = make(W), INDICES[:6].reshape(2, 3), normal(2, 5)
    ids = {
        "rows": None,
        "ids": np.array([[0, 0, 0], [1, 1, 1]], "u1"),
        "offsets": dx.Segments.from_offsets([0, 3, 6]),
    }[form]
    assert_close(
        table.bag(indices, ids, weights=indices.astype("f4")),
        (W[indices].T * indices.T).sum(1).T.astype("f4"),
    )
    table.update_bags(indices, ids, g, reduce="mean", lr=0.3)
    expected = W.copy()
    np.subtract.at(expected, indices, 0.1 * g[:, None])
    assert_close(rows_of(table), expected)


def test_a_bad_call_changes_nothing(make):
    table, g = make(W, OPTIMIZERS["Adam"]), normal(3, 5)
    with raises_at(dx.IndexRangeError, 11, 2):
        table.update([0, 1, 11], g)
    with raises_at(dx.IndexRangeError, -1, 2):
        table.update_bags([0, 1, -1], [0, 1, 2], g)
    with raises_at(dx.IndexRangeError, 3, 1):
        table.update_bags([0, 1, 2], [0, 3, 2], g)
    with raises_at(dx.UnsortedIdsError, 0, 1):
        table.bag([0, 1], [1, 0], sorted=True)
    for kind, message, call in [
        (ValueError, r"g has shape \(3, 5\)", lambda: table.update([0, 1], g)),
        (ValueError, r"g has shape \(3, 5\)", lambda: table.update_bags([[0], [1]], None, g)),
        (ValueError, "ids has shape", lambda: table.update_bags([0, 1], [0], g)),
        (ValueError, "reduce", lambda: table.update_bags([0], [0], g, reduce="max")),
        (ValueError, "mode", lambda: table.update([0, 1, 2], g, mode="clip")),
        (ValueError, "fill_value", lambda: table.lookup([0], mode="fill")),
        (ValueError, "lr", lambda: table.update([0, 1, 2], g, lr=np.nan)),
        (TypeError, "g must be real", lambda: table.update([0, 1, 2], g * 1j)),
        (TypeError, "integers", lambda: table.update([0.0, 1.0, 2.0], g)),
        (TypeError, "indices cannot be a Dask", lambda: table.lookup(da.arange(3))),
        (TypeError, "ids cannot be a Dask", lambda: table.bag([0, 1], da.arange(2), 2)),
        (TypeError, "g cannot be a Dask", lambda: table.update([0, 1, 2], da.from_array(g))),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert table.steps == 0
    assert_same(rows_of(table), W)


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ValueError, "rows, width", lambda: dx.Table(np.ones(3))),
        (ValueError, "a row and a column", lambda: dx.Table(np.ones((0, 3)))),
        (TypeError, "not int64", lambda: dx.Table(np.ones((3, 3), "i8"))),
        (TypeError, "dindex.optim", lambda: dx.Table(W, dx.optim.SGD)),
        (TypeError, "subclass", lambda: dx.Table(W, type("Own", (dx.optim.SGD,), {})(1))),
        (ValueError, "compute_chunk_sizes", lambda: dx.Table(da.ones((3, 3))[da.arange(3) > 0])),
        (ValueError, "lr", lambda: dx.optim.SGD(-1)),
        (TypeError, "lr", lambda: dx.optim.SGD("0.1")),
        (ValueError, "eps", lambda: dx.optim.Adagrad(1, eps=np.inf)),
        (ValueError, "betas", lambda: dx.optim.Adam(1, betas=(0.9, 1))),
        (ValueError, "betas", lambda: dx.optim.Adam(1, betas=0.9)),
    ],
)
def test_bad_weights_and_settings_are_refused(kind, message, call):
    with pytest.raises(kind, match=message):
        call()


def test_lazy_weights_in_any_chunks(xp):
    with dx.Table(da.from_array(xp.asarray(W), ((4, 0, 6, 1), (2, 3)))) as table:
        assert_same(rows_of(table), W)


def test_weights_in_any_layout():
    assert_same(rows_of(dx.Table(W.astype(">f4").T[::-1])), W.T[::-1])


def test_a_snapshot_keeps_its_rows(make):
    table = make(W)
    snapshot = table.to_dask()
    table.update([0, 1], normal(2, 5))
    table.close()
    assert_same(computed(snapshot), W)
    with pytest.raises(ValueError, match="closed"):
        table.lookup([0])


@pytest.mark.gpu
def test_a_result_is_where_its_indices_are(make):
    import cupy

    table, indices = make(W), cupy.asarray(INDICES)
    table.update(indices, np.ones((7, 5)), lr=0)
    table.update_bags(INDICES, dx.Segments.from_ids(cupy.asarray(IDS)), cupy.ones((5, 5)), lr=0)
    assert_same(table.lookup(indices).get(), W[INDICES])
    assert_close(table.bag(indices[None]).get(), W[INDICES].sum(0, keepdims=True))
    assert type(table.bag(INDICES, cupy.asarray(IDS))) is np.ndarray


@pytest.mark.parametrize(
    "module",
    [pytest.param("numpy", marks=pytest.mark.slow), pytest.param("cupy", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("count", [200_000, 600_000])
def test_a_row_that_half_a_large_batch_names_keeps_its_precision(module, count, monkeypatch):
    monkeypatch.setattr("dindex._table.deadlocks.current_client", lambda: None)
    xp, rows = pytest.importorskip(module), np.random.default_rng(0).integers(-1, 50_001, count)
    rows[::2] = 7
    with dx.Table(xp.zeros((50_000, 64), "f4")) as table:
        table.update(xp.asarray(rows), xp.full((count, 64), -0.1, "f4"), mode="drop")
        expected = 0.1 * np.bincount(rows + 1, minlength=50_002)[1:-1, None] * np.ones(64)
        np.testing.assert_allclose(table.lookup(np.arange(50_000)), expected, rtol=2e-4)
