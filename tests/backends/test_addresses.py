"""The key of a gather's program, which batches of any size share."""

import itertools

import numpy as np
import pytest

import dindex as dx
from dindex._core.address import Strided, address
from dindex._core.indexing import Lookup
from dindex._eager import programs
from dindex._ops import direct
from dindex._ops.layout import WAYS

# The way, the shapes of x and of the indices for a batch of n, the axis and batch_dims.
CASES = {
    "along the last axis": lambda n: ("take_along_axis", (n, 5), (n, 3), 1, 0),
    "one of each row": lambda n: ("take_along_axis", (n, 5), (n, 1), 1, 0),
    "along the first axis": lambda n: ("take_along_axis", (n + 1, 5), (n, 5), 0, 0),
    "one x for all": lambda n: ("take_along_axis", (1, 5), (n, 3), 1, 0),
    "one index for all": lambda n: ("take_along_axis", (n, 5), (1, 1), 1, 0),
    "in the middle": lambda n: ("take_along_axis", (n, 5, 2), (n, 3, 2), 1, 0),
    "columns": lambda n: ("gather", (n, 5), (3,), 1, 0),
    "a column": lambda n: ("gather", (n, 5), (), 1, 0),
    "a slab": lambda n: ("gather", (n, 5, 2), (), 1, 0),
    "batched": lambda n: ("gather", (n, 5, 2), (n, 3), 1, 1),
    "points": lambda n: ("gather_nd", (n, 5, 2), (2 * n, 2), 0, 0),
    "batched points": lambda n: ("gather_nd", (n, 5, 2), (n, 3, 1), 0, 1),
    "one point": lambda n: ("gather_nd", (5, 4, 3, n), (3,), 0, 0),
    "one value": lambda n: ("gather_nd", (n, 5), (2,), 0, 0),
    "no coordinates": lambda n: ("gather_nd", (n, 5), (n, 0), 0, 0),
}
STORAGE = [np.zeros, lambda *a: np.zeros(*a, "F"), lambda s, d: np.broadcast_to(np.zeros((), d), s)]


@pytest.mark.parametrize("case", CASES)
def test_the_key_is_that_of_the_exact_shapes(case):
    for n, of_x, of_indices in itertools.product([1, 2, 3, 11, 64, 65], STORAGE, STORAGE):
        way, x_shape, index_shape, axis, batch_dims = CASES[case](n)
        x, indices = of_x(x_shape, "f4"), of_indices(index_shape, "i8")
        layout = WAYS[way](x_shape, indices, axis, batch_dims)
        other, given = np.empty(layout.shape, "f4"), (x, indices)
        arrays = (Strided(y.dtype, y.shape, y.strides) for y in given)
        exact = address(layout, Lookup(), *arrays, other.strides, 16)
        found = programs.address_of(layout, Lookup(), *given, other, 0)
        assert found == (exact.in_size_classes(), *exact.lengths)


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case](2)[0] != "gather"])
def test_the_direct_path_runs_the_ops_program(case, monkeypatch):
    def program_for(device, planner, key):
        return lambda context, x, indices, out, *lengths: ran.append((key, *lengths))

    monkeypatch.setattr(direct, "program_for", program_for)
    declines = case in {
        "one x for all",
        "one index for all",
        "one point",
        "one value",
        "no coordinates",
    }
    for n, of_x, of_indices in itertools.product([1, 2, 3, 11, 64, 65], STORAGE, STORAGE):
        way, x_shape, index_shape, axis, batch_dims = CASES[case](n)
        x, indices, ran = of_x(x_shape, "f4"), of_indices(index_shape, "i8"), []
        result = direct.gather_points(x, indices, WAYS[way], axis, batch_dims, True)
        if result is None:
            assert declines or n == 1 or not any(indices.strides)
            continue
        layout = WAYS[way](x_shape, indices, axis, batch_dims)
        assert result.shape == layout.shape
        misalignment = x.ctypes.data & 15
        assert ran == [programs.address_of(layout, Lookup(), x, indices, result, misalignment)]


def test_a_new_batch_size_works_out_no_address(monkeypatch):
    def calls(n):
        x, indices = np.arange(n * 5.0).reshape(n, 5), np.full((n, 2), 3)
        np.testing.assert_array_equal(dx.take_along_axis(x, indices, 1), x[:, [3, 3]])
        np.testing.assert_array_equal(dx.gather_nd(x, indices), np.full(n, 18))
        assert dx.scatter_along_axis(x, indices, 1.0, 1, reduce="sum").sum() == x.sum() + 2 * n

    calls(40)
    monkeypatch.setattr(programs, "address", None)
    calls(41)
    calls(300)
