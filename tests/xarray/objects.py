"""A small dataset, and moving xarray objects to a place and back."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dindex.xarray import groupby_reduce
from tests.places import forbid_computing


def slow(*cases):
    """Each further reducer, dtype and layout compiles its own loops."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def climate():
    rng, dims = np.random.default_rng(0), ("lat", "time", "lon")
    heat = rng.normal(size=(4, 14, 3))
    heat[rng.random(heat.shape) < 0.3] = np.nan
    heat[0, :, 0] = np.nan
    variables = {
        "heat": (dims, heat, {"units": "K"}),
        "visits": (("time", "lat"), rng.integers(0, 3, (14, 4))),
        "height": (("lon", "lat"), rng.normal(size=(3, 4))),
    }
    coordinates = {
        "time": pd.date_range("2024-01-01", periods=14, freq="9D"),
        "lat": ("lat", [60.0, 30, 0, -50], {"units": "degrees"}),
        "station": ("lon", ["b", "a", "b"], {"source": "a list"}),
        "region": (("lon", "lat"), [[1, 1, 5, np.nan], [5, 5, 2, 2], [1, 2, 2, np.nan]]),
        "run": 7,
    }
    return xr.Dataset(variables, coordinates, {"title": "a test"})


DATASET = climate()
HEAT = DATASET["heat"]


def put(place, obj):
    if isinstance(obj, xr.Dataset):
        return obj.assign({name: put(place, x).variable for name, x in obj.items()})
    return obj.copy(data=place.put(obj.values, 3))


def fetched(place, obj):
    if isinstance(obj, xr.Dataset):
        return obj.assign({name: fetched(place, x).variable for name, x in obj.items()})
    return obj.copy(data=place.get(obj.data))


def call(place, obj, *by, **options):
    with forbid_computing():
        result = groupby_reduce(put(place, obj), *by, **options)
    if isinstance(result, tuple):
        return tuple(fetched(place, each) for each in result)
    return fetched(place, result)


def assert_like(actual, expected):
    """Close in the values, and identical in all else."""
    xr.testing.assert_allclose(actual, expected)
    xr.testing.assert_identical(xr.zeros_like(actual, float), xr.zeros_like(expected, float))


def with_kept_coords(expected, obj, *reduced):
    """Add the coordinates on other dimensions, which older releases of xarray sometimes lose."""
    kept = {name: x.variable for name, x in obj.coords.items() if not {*x.dims} & {*reduced}}
    return expected.assign_coords({k: x for k, x in kept.items() if k not in expected.coords})
