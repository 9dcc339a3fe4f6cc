"""A point with no coordinates names all of ``x``, or of its batch."""

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same

X = np.arange(1.0, 7).reshape(2, 3)


@pytest.mark.parametrize("mode", ["raise", "fill", "clip", "wrap"])
@pytest.mark.parametrize("count", [1, 2, 600])
def test_gather(eager, mode, count):
    points, options = np.zeros((2, count, 0), "int32"), {"mode": mode, "fill_value": -7}
    whole = eager.run(dx.gather_nd, X, points, **options)
    assert_same(whole, np.broadcast_to(X, (2, count, 2, 3)))
    batches = eager.run(dx.gather_nd, X[:, 0], points, batch_dims=1, **options)
    assert_same(batches, np.broadcast_to(X[:, :1], (2, count)))


@pytest.mark.parametrize("count", [2, 30])
def test_chunks(lazy, count):
    points = np.zeros((count, 0), int)
    assert_same(lazy.run(dx.gather_nd, X, points), np.stack([X] * count))
    assert_same(lazy.run(dx.scatter_nd, X, points, 1.0, reduce="sum"), X + count)


@pytest.mark.parametrize(
    ("reduce", "times"), [("set", 3), ("sum", 6), ("max", 3), ("min", 1), ("mean", 2)]
)
def test_scatter(eager, reduce, times):
    points, updates = np.zeros((2, 0), int), np.stack([2 * X, 3 * X])
    assert_same(eager.run(dx.scatter_nd, X, points, updates, reduce=reduce), times * X)
    x = eager.put(X.copy())
    dx.scatter_nd(x, eager.put(points), eager.put(updates), reduce=reduce, out=x)
    assert_same(eager.get(x), times * X)
