"""Arrays are paired by position, so DataArrays whose names say otherwise are refused."""

import numpy as np
import pytest
import xarray as xr

import dindex as dx
from tests.asserts import assert_close
from tests.ops.calls import NAMED_FORMS, answer, function

# Square, so that no shape gives a wrong axis away.
SQUARE = xr.DataArray(np.arange(9.0).reshape(3, 3) ** 2, dims=("y", "x"))
CUBE = xr.DataArray(np.arange(27.0).reshape(3, 3, 3), dims=("t", "y", "x"))
IDS = xr.DataArray([0, 0, 2], dims="x")
GRID = xr.DataArray([[0, 0, 1], [2, 1, 1], [0, 2, 2]], dims=("y", "x"))
POINTS = GRID.expand_dims("point", -1)
SEGMENTED = {"data": SQUARE, "ids": IDS, "num_segments": 3}
BAGS = {"table": SQUARE.values, "indices": GRID, "ids": GRID, "num_segments": 3, "weights": SQUARE}

ALONG_X = {
    **dict.fromkeys([*NAMED_FORMS, "segment_softmax"], SEGMENTED),
    "segment_reduce": SEGMENTED | {"reduce": "var"},
    "segment_cumsum": {"data": SQUARE, "ids": IDS},
    "scatter": {"x": -SQUARE.values, "indices": IDS, "updates": SQUARE},
}
# A call, and the inputs that must not be transposed.
PAIRED = {
    "gather": ({"x": CUBE.T, "indices": GRID.T, "axis": 2, "batch_dims": 2}, ["indices"]),
    "gather_nd": ({"x": CUBE[0], "indices": POINTS, "batch_dims": 1}, ["x"]),
    "take_along_axis": ({"x": SQUARE, "indices": GRID}, ["x"]),
    "scatter_nd": ({"x": np.zeros(3), "indices": POINTS, "updates": SQUARE}, ["updates"]),
    "scatter_along_axis": ({"x": -SQUARE, "indices": GRID, "updates": SQUARE}, ["x", "updates"]),
    "embedding_bag": (BAGS, ["ids", "weights"]),
    "gather_dot": ({"a": SQUARE, "i": GRID, "b": SQUARE, "j": 2 - GRID}, ["j"]),
    "unpad": ({"padded": SQUARE.T, "lengths": IDS}, ["padded"]),
}


def assert_right(name, given):
    plain = {k: v.values if isinstance(v, xr.DataArray) else v for k, v in given.items()}
    assert_close(function(name)(**given), answer(name, plain))


@pytest.mark.parametrize("name", ALONG_X)
def test_the_error_names_the_axis(name):
    with pytest.raises(ValueError, match=r"\('x',\).*\('y',\).*pass axis=1$"):
        function(name)(**ALONG_X[name])
    assert_right(name, ALONG_X[name] | {"axis": 1})


def test_sequences():
    with pytest.raises(ValueError, match=r"lengths has .*pass batch_axis=1$"):
        dx.reverse_sequence(SQUARE, IDS)
    assert_right("reverse_sequence", {"x": SQUARE, "lengths": IDS, "batch_axis": 1, "seq_axis": 0})


def test_weights_are_held_to_the_ids_if_the_indices_have_no_names():
    with pytest.raises(ValueError, match="transpose"):
        dx.embedding_bag(**BAGS | {"indices": GRID.values, "weights": SQUARE.T})


def test_gradients():
    g = SQUARE.rename(x="segment")
    with pytest.raises(ValueError, match=r"pass axis=1$"):
        dx.grad.segment_reduce(g, SQUARE, IDS, reduce="sum")
    assert_close(dx.grad.segment_reduce(g, SQUARE, IDS, reduce="sum", axis=1), g.values[:, IDS])
    with pytest.raises(ValueError, match=r"pass axis=1$"):
        dx.grad.gather(SQUARE, IDS, (3, 3))
    assert_close(dx.grad.gather(SQUARE, IDS, (3, 3), -1), [[1, 0, 4], [25, 0, 25], [85, 0, 64]])
    with pytest.raises(ValueError, match="transpose"):
        dx.grad.gather(SQUARE.T, GRID, (3, 3), 1, batch_dims=1)
    with pytest.raises(ValueError, match="transpose"):
        dx.grad.embedding_bag(g, **BAGS | {"ids": GRID.T})


@pytest.mark.parametrize("name", PAIRED)
def test_with_no_axis_to_pass_it_asks_for_a_transpose(name):
    given, keys = PAIRED[name]
    assert_right(name, given)
    for key in keys:
        with pytest.raises(ValueError, match="transpose one"):
            function(name)(**given | {key: given[key].T})


@pytest.mark.parametrize(
    ("data", "ids", "axis", "advice"),
    [
        (CUBE, IDS, 1, "pass axis=2"),
        (CUBE, CUBE.t.astype(int), -1, "pass axis=0"),
        (CUBE[:2], GRID, 0, "pass axis=1"),
        (CUBE, GRID.rename(y="other"), 0, "pass axis=1"),
        (CUBE, GRID.T, 1, "transpose"),
        (SQUARE.variable, IDS.variable, 0, "pass axis=1"),
        (xr.DataArray(SQUARE.values), IDS.rename(x="dim_1"), 0, "pass axis=1"),
    ],
)
def test_the_advice(data, ids, axis, advice):
    for given in (ids, dx.Segments.from_ids(ids), dx.Segments.from_ids(dx.Segments.from_ids(ids))):
        with pytest.raises(ValueError, match=advice):
            dx.segment_sum(data, given, axis=axis)


@pytest.mark.parametrize(
    ("data", "ids"),
    [
        (SQUARE, IDS.rename(x="row")),
        (SQUARE, IDS.values),
        (SQUARE.values, IDS),
        (xr.DataArray(SQUARE.values), xr.DataArray(IDS.values)),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_names_that_say_nothing_leave_the_axis_to_the_caller(data, ids, axis):
    assert_right("segment_sum", {"data": data, "ids": ids, "num_segments": 3, "axis": axis})


def test_what_is_not_paired_may_have_any_name():
    assert_right("gather", {"x": SQUARE, "indices": IDS})
    # These updates are one row, for every index.
    assert_right("scatter", {"x": SQUARE, "indices": IDS.rename(x="k"), "updates": SQUARE[0]})


def test_updates_that_broadcast_are_matched_from_the_right():
    given = {"x": SQUARE, "indices": IDS, "updates": SQUARE[1]}
    with pytest.raises(ValueError, match=r"pass axis=1$"):
        dx.scatter(**given)
    assert_right("scatter", given | {"axis": 1})
