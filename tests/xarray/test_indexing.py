"""``isel`` and ``sel`` against xarray's own methods."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dindex.xarray import groupby_reduce, isel, sel
from tests.places import forbid_computing, to_numpy
from tests.xarray.objects import DATASET, HEAT, put, slow


def on(dims, values, **coords):
    return xr.DataArray(values, coords, dims.split())


POSITIONS = {
    "one": {"time": on("p", [3, -1, 3, 0], p=[*"abcd"], tag=("p", [1, 2, 3, 4]))},
    "points": {"lat": on("p", [3, 0, 1]), "lon": on("p", [0, 2, 2])},
    "outer": {"lat": on("p", [3, 0]), "lon": on("q r", [[0, 2, 1], [1, 1, 0]])},
    "along a kept dimension": {"time": on("lon lat", np.arange(12).reshape(3, 4))},
    "beside basic indexers": {"lat": 1, "time": slice(2, None, 3), "lon": on("p", [2, 0])},
}
MORE_POSITIONS = {
    "broadcast": {"lat": on("p", [3, 0]), "time": on("q p", [[0, 9], [4, 4], [1, 2]])},
    "exchanged dimensions": {"time": on("lon", [5, 1]), "lon": on("q", [2, 0, 0])},
    "beside a list": {"lat": [2, 0], "time": on("lat", [5, 1])},
    "scalar": {"time": on("", 4), "lon": on("p", [1])},
    "empty": {"time": on("p", np.zeros(0, int))},
}
LABELS = {
    "dates": ({"time": on("p", DATASET["time"].values[[5, 0, 5]])}, {}),
    "beside a slice": ({"lat": on("p q", [[0, 60]]), "time": slice("2024-02", "2024-03")}, {}),
    "nearest": ({"lat": on("p", [28.0, -41])}, {"method": "nearest", "tolerance": 10}),
    "with no coordinate": ({"lon": on("p", [2, 0]), "lat": on("p", [30, 30])}, {}),
}


def check(place, function, obj, indexers, move, **options):
    """Compare with xarray's method, with the data at ``place``, and with ``move`` the indexers."""
    expected = getattr(obj, function.__name__)(indexers, **options)
    given = {
        name: put(place, x) if move and getattr(x, "dtype", np.dtype("O")).kind in "iuf" else x
        for name, x in indexers.items()
    }
    with forbid_computing():
        actual = function(put(place, obj), **given, **options)
    actual, expected = (
        x if isinstance(x, xr.Dataset) else x.to_dataset() for x in (actual, expected)
    )
    assert all((x.chunks is not None) == place.lazy for x in actual.values() if x.ndim)
    actual = actual.compute(scheduler="synchronous")
    for x in actual.variables.values():
        if hasattr(x.data, "get"):
            x.data = to_numpy(x.data)
    xr.testing.assert_identical(actual, expected)


@pytest.mark.parametrize("move", [False, True], ids=["host indexers", "indexers with the data"])
@pytest.mark.parametrize("obj", [*slow(HEAT), DATASET], ids=["array", "dataset"])
@pytest.mark.parametrize("case", [*POSITIONS, *slow(*MORE_POSITIONS)])
def test_isel(local, case, obj, move):
    check(local, isel, obj, (POSITIONS | MORE_POSITIONS)[case], move)


@pytest.mark.parametrize("move", [False, True], ids=["host labels", "labels with the data"])
@pytest.mark.parametrize("case", LABELS)
def test_sel(local, case, move):
    indexers, options = LABELS[case]
    check(local, sel, HEAT, indexers, move, **options)


def test_a_mask_and_an_indexer_on_its_own_dimension_keep_the_index(local):
    check(local, isel, HEAT, {"lat": HEAT["lat"] > 0, "time": on("time", [9, 2])}, move=False)
    check(local, sel, HEAT, {"lat": on("lat", [1.0], lat=[1.0])}, move=False, method="nearest")


def test_drop(local):
    check(local, isel, HEAT, {"lat": on("", 1), "lon": on("p", [1, 0])}, move=True, drop=True)


@pytest.mark.parametrize("chunks", [None, 2])
def test_objects_by_lazy_indexers(chunks):
    words = np.array([["a", None], ["bb", "c"], ["d", "e"]], object)
    x = xr.DataArray(words, {"name": ["x", "y", "z"]}, ("name", "column"))
    labels = on("p", np.array(["z", "x", "x"], object))
    with forbid_computing():
        actual = sel(x.chunk(chunks) if chunks else x, name=labels.chunk(2))
    xr.testing.assert_identical(actual.compute(scheduler="synchronous"), x.sel(name=labels))


def test_anomalies_are_one_expression(local):
    heat = HEAT.drop_vars("run")  # xarray's own subtraction would broadcast a scalar coordinate.
    x = put(local, heat)
    with forbid_computing():
        actual = x - sel(groupby_reduce(x, "time.month", reduce="mean"), month=x["time.month"])
    expected = heat.groupby("time.month") - heat.groupby("time.month").mean()
    xr.testing.assert_allclose(actual.copy(data=local.get(actual.data)), expected)


@pytest.mark.parametrize(
    ("function", "indexer", "error"), [(isel, [4], IndexError), (sel, [45.0], KeyError)]
)
def test_a_bad_indexer_raises_at_once_or_if_it_is_lazy_in_compute(function, indexer, error):
    with pytest.raises(error):
        function(HEAT, lat=on("p", indexer))
    result = function(HEAT, lat=on("p", indexer).chunk())
    with pytest.raises(error), dask.config.set(scheduler="synchronous"):
        result.compute()


@pytest.mark.parametrize(
    ("function", "indexers", "error", "words"),
    [
        (isel, {"depth": on("p", [0])}, ValueError, "names 'depth'"),
        (isel, {"lat": on("p", [0.5])}, TypeError, "integers or bools"),
        (isel, {"lat": on("p", [0]), "lon": on("p", [0, 1])}, IndexError, "lengths 2 and 1"),
        (isel, {"lat": on("p", [0], p=[1]), "lon": on("p", [0], p=[2])}, IndexError, "different"),
        (isel, {"time": on("lat", [0] * 4, lat=[1, 2, 3, 4])}, IndexError, "conflicts"),
        (isel, {"lat": on("lat", [True])}, IndexError, "mask of 'lat'"),
        (isel, {"lat": on("lat", [True] * 4).chunk()}, ValueError, "is lazy"),
        (sel, {"depth": on("p", [0])}, KeyError, "'depth' is not"),
        (sel, {"lon": on("p", [0]), "method": "nearest"}, ValueError, "no coordinate"),
    ],
)
def test_bad_calls(function, indexers, error, words):
    with pytest.raises(error, match=words):
        function(HEAT, **indexers)


def test_a_multiindex_is_indexed_with_its_levels():
    cells = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["letter", "number"])
    x = xr.DataArray(np.arange(4.0), xr.Coordinates.from_pandas_multiindex(cells, "cell"))
    for positions in on("cell", [3, 0]), on("p", [3, 0]):
        xr.testing.assert_identical(isel(x, cell=positions), x.isel(cell=positions))
