"""Comparisons of NumPy arrays that are strict about shape and dtype, and of errors."""

import re
import time
from contextlib import contextmanager

import numpy as np
import pytest

TOLERANCES = {
    "bfloat16": 2e-2,
    "float16": 2e-3,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
}


def native(x):
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def comparable(actual, expected):
    """Both as native arrays of one shape and dtype. A list takes the dtype of ``actual``."""
    actual = native(np.asarray(actual))
    expected = np.array(expected, actual.dtype) if isinstance(expected, list) else native(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"
    return actual, expected


def assert_same(actual, expected):
    """The same bits."""
    actual, expected = comparable(actual, expected)
    assert actual.tobytes() == expected.tobytes(), f"got\n{actual!r}\nexpected\n{expected!r}"


def assert_close(actual, expected, tolerance=None):
    """Floats of about unit size agree within their rounding, and anything else exactly."""
    actual, expected = comparable(actual, expected)
    if actual.dtype.name not in TOLERANCES:
        assert_same(actual, expected)
        return
    tolerance = tolerance or TOLERANCES[actual.dtype.name]
    wide = complex if actual.dtype.kind == "c" else float
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance)


def names(message, number):
    """Whether ``number`` stands in ``message`` whole, and not as part of another."""
    return re.search(rf"(?<![\d-]){number}(?!\d)", message) is not None


@contextmanager
def raises_at(kind, value, position):
    """The block raises ``kind``, which carries and names ``value`` and ``position``."""
    with pytest.raises(kind) as caught:
        yield caught
    error = caught.value
    assert (error.value, error.position) == (value, position), repr(error)
    assert names(str(error), value), str(error)
    assert names(str(error), position), str(error)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
