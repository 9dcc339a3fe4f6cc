"""Dask's array expressions are refused with an error that names them as the cause."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import dindex as dx

PROGRAM = """
import dask.array as da, pytest, xarray as xr
import dindex as dx, dindex.xarray

x = da.arange(4, chunks=2)
named = xr.DataArray(x, {"key": ("row", [0, 0, 1, 1])}, "row")
for call in (
    lambda: dx.segment_sum(x, [0, 0, 1, 1]),
    lambda: dx.gather([1, 2, 3, 4], x),
    lambda: dx.factorize(named),
    lambda: dindex.xarray.groupby_reduce(named.to_dataset(name="x"), "key", reduce="sum"),
    lambda: dindex.xarray.isel(xr.DataArray([1, 2, 3, 4], dims="row"), row=named),
):
    with pytest.raises(TypeError, match="array.query-planning is on"):
        call()
"""


@pytest.mark.slow
def test_query_planning_is_named():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=root, env=environment, check=True)


def test_the_dask_array_package_is_named():
    """A stand-in serves, as importing the package would change Dask for the other tests."""
    members = {"__module__": "dask_array._collection", "__dask_graph__": dict, "chunks": ((2,),)}
    with pytest.raises(TypeError, match="ids is an array of the dask-array package"):
        dx.segment_sum([1, 2], type("Array", (), members)(), 2)
