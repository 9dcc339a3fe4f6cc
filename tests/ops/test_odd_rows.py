"""Values whose size is no power of two are moved bit for bit."""

import numpy as np
import pytest

from tests.asserts import assert_same
from tests.ops.calls import function

RECORD = [("a", "i4"), ("b", "f4"), ("c", "u4")]
pytestmark = [
    pytest.mark.parametrize("local", ["numpy", "dask"], indirect=True),
    pytest.mark.parametrize("dtype", ["U3", "S3", RECORD], ids=["U3", "S3", "record"]),
    pytest.mark.parametrize("tail", [(), pytest.param((5,), marks=pytest.mark.slow)], ids=str),
]
LINES = np.array([[2, 0], [1, 2]])
POINTS = np.array([[2, 1], [0, 0]])
LENGTHS = np.array([2, 0, 1])


@pytest.fixture
def x(dtype, tail):
    """Every value differs from the others, and has no zero at its end."""
    shape = (3, 2, *tail)
    return (np.arange(np.prod(shape)) + 100).astype(dtype).reshape(shape)


@pytest.fixture
def check(local):
    def check(name, expected, *args, **kwargs):
        assert_same(local.run(function(name), *args, **kwargs), expected)

    return check


def lines(x):
    return LINES.reshape(LINES.shape + (1,) * (x.ndim - 2))


def test_gathers(check, x):
    check("gather", x[LINES], x, LINES)
    check("gather", x[::-1, [1, 1, 0]], x[::-1], [1, -1, 0], axis=1)
    check("gather_nd", x[[2, 0], [1, 0]], x, POINTS)
    check("take_along_axis", np.take_along_axis(x, lines(x), 0), x, lines(x), axis=0)
    filled = np.stack([x[1], np.full_like(x[0], x.flat[0])])
    check("gather", filled, x, [1, 3], mode="fill", fill_value=x.flat[0])


def test_scatters(check, x):
    check("scatter", x[[1, 1, 2]], x, np.array([2, 0, 2]), x)
    expected = x.copy()
    expected[[2, 0], [1, 0]] = x[1]
    check("scatter_nd", expected, x, POINTS, x[1])
    expected = x.copy()
    np.put_along_axis(expected, lines(x), x[:2], 0)
    check("scatter_along_axis", expected, x, lines(x), x[:2], axis=0)


def test_sequences(check, x):
    fill = x.flat[-1]
    padded = np.full((3, 2, *x.shape[1:]), fill, x.dtype)
    padded[0], padded[2, 0] = x[:2], x[2]
    check("pad", padded, x, LENGTHS, 2, fill_value=fill)
    check("unpad", x[[0, 0, 2], [0, 1, 0]], x, LENGTHS)
    check("reverse_sequence", np.stack([x[0, ::-1], x[1], x[2]]), x, LENGTHS)
