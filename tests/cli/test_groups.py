"""The jobs for order within segments, weights and keys, with names, nulls and strings."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.cli.files import save, save_parquet

NULL = -1
IDS = np.array([1, 0, 1, 1, 0, 1])
#: Distinct integers, with one null in some of the lines along the axis of ids.
DATA = np.random.default_rng(0).permutation(24).reshape(2, 6, 2)
DATA[0, 2, 0] = DATA[1, 0, 1] = NULL
FLOATS = np.where(DATA == NULL, np.nan, DATA)
WEIGHTS = np.arange(1.0, 7.0)


@pytest.fixture(params=["nulls", pytest.param("floats", marks=pytest.mark.slow)])
def written(request, quick):
    """The output of a job along the middle axis of the data, by the names of its results."""
    named = {"dimension_names": list("abc"), "chunks": (1, 4, 2)}
    if request.param == "nulls":
        zarr.create_array("a.zarr", data=DATA, attributes={"_FillValue": NULL}, **named)
    else:
        zarr.create_array("a.zarr", data=FLOATS, **named)
    save(ids=IDS, weights=WEIGHTS)

    def call(line, name=""):
        quick(f"{line} a.zarr ids.npy --axis 1 --skipna -o out.zarr --overwrite")
        array = zarr.open_array(f"out.zarr/{name}")
        return array[...], array.metadata.dimension_names

    return call


def by_segment(function, axis=1):
    return np.stack([function(FLOATS[:, n == IDS], n == IDS) for n in (0, 1)], axis)


def test_quantiles(written):
    found, dims = written("segment-quantile --q 0.25,1")
    assert_allclose(found, by_segment(lambda x, _: np.nanquantile(x, [0.25, 1], 1), 2))
    assert dims == ("quantile", "a", "segment", "c")
    found, dims = written("segment-quantile --q 0.5")
    assert_allclose(found, by_segment(lambda x, _: np.nanmedian(x, 1)))
    assert dims == ("a", "segment", "c")


def test_topk(written):
    values, dims = written("segment-topk --k 2 --no-largest", "values")
    assert_array_equal(values, by_segment(lambda x, _: np.sort(x, 1)[:, :2]))
    assert dims == ("a", "segment", "position", "c")
    expected = by_segment(lambda x, own: np.flatnonzero(own)[np.argsort(x, 1)[:, :2]])
    assert_array_equal(zarr.open_array("out.zarr/positions")[...], expected)


@pytest.mark.parametrize(
    ("reduce", "scan"),
    [("sum", lambda x: np.nancumsum(x, 1)), ("count", lambda x: np.cumsum(x == x, 1))],
)
def test_scans(written, reduce, scan):
    found, dims = written(f"segment-scan --reduce {reduce}")
    for n in 0, 1:
        assert_array_equal(found[:, n == IDS], scan(FLOATS[:, n == IDS]))
    assert dims == ("a", "b", "c")


def test_a_scan_of_extremes_passes_over_nulls(quick):
    save_parquet("a.parquet", n=[-5, None, -7, None], ids=[0] * 4)
    line = "segment-scan a.parquet:n a.parquet:ids --skipna -o out.npy --reduce"
    assert "needs NaN" in quick(f"{line} last", status=1).err
    quick(f"{line} max")
    assert np.load("out.npy").tolist() == [-5] * 4


def test_weights_and_counts(written):
    def mean(x, own):
        weights = WEIGHTS[own, None] * (x == x)
        return np.nansum(x * weights, 1) / weights.sum(1)

    assert_allclose(
        written("segment-reduce --reduce mean --weights weights.npy")[0], by_segment(mean)
    )
    for reduce in "count", "nunique":
        found, _ = written(f"segment-reduce --reduce {reduce}")
        assert_array_equal(found, by_segment(lambda x, _: (x == x).sum(1)))


@pytest.mark.slow
def test_argsort_pad_and_dates(quick):
    days = np.array([5, 3, 9, 1, 4, 2], "M8[s]")
    save(days=days, ids=IDS, lengths=[4, 2], values=np.arange(6))
    quick("segment-argsort days.npy ids.npy -o order.npy")
    assert_array_equal(np.load("order.npy"), np.lexsort([days, IDS]))
    quick("segment-max days.npy ids.npy -o latest.npy")
    assert_array_equal(np.load("latest.npy"), days[[4, 2]], strict=True)
    quick("pad values.npy lengths.npy --maxlen 3 --keep last -o padded.npy")
    assert np.load("padded.npy").tolist() == [[1, 2, 3], [4, 5, 0]]


def test_strings_are_numbered_and_then_looked_up(quick):
    names = ["b", None, "é", "a", "b"] * 4
    save_parquet("a.parquet", name=names, other=["a", "c"] * 10)
    quick("factorize a.parquet:name -o names.zarr")
    ids, uniques = pd.factorize(pd.Series(names), sort=True)
    assert_array_equal(zarr.open_array("names.zarr/ids")[...], ids)
    assert zarr.open_array("names.zarr/uniques")[...].tolist() == list(uniques)
    line = "index-of a.parquet:other names.zarr/uniques -o at.npy"
    assert "label 'c' at position" in quick(line, status=1).err
    quick(f"{line} --mode fill --fill-value -9")
    assert np.load("at.npy").tolist() == [0, -9] * 10


def test_decimal_labels_stay_apart_or_are_refused(quick):
    def decimals(values, precision, scale):
        return pa.array([x and Decimal(x) for x in values], pa.decimal128(precision, scale))

    large = [2**60 + 1, None, 2**60]
    save_parquet(
        "a.parquet",
        whole=decimals(large, 38, 0),
        price=decimals(["0.1", "0.11", "0.1"], 15, 2),
        fine=decimals(large, 22, 2),
        huge=decimals([2**63, 1, 1], 38, 0),
    )
    quick("factorize a.parquet:whole -o whole.zarr")
    assert zarr.open_array("whole.zarr/ids")[...].tolist() == [1, -1, 0]
    assert zarr.open_array("whole.zarr/uniques")[...].tolist() == [2**60, 2**60 + 1]
    quick("factorize a.parquet:price -o price.zarr")
    assert zarr.open_array("price.zarr/uniques")[...].tolist() == [0.1, 0.11]
    assert "cannot keep all labels" in quick("factorize a.parquet:fine -o x.zarr", status=1).err
    assert "does not fit int64" in quick("factorize a.parquet:huge -o x.zarr", status=1).err


def test_several_columns_and_null_integers(quick):
    save_parquet("a.parquet", n=[7, None, 0, 7], name=["b", "a", "b", "a"])
    quick("factorize a.parquet:n a.parquet:name -o keys.zarr")
    found = {
        name: x.values.tolist() for name, x in xr.open_zarr("keys.zarr", consolidated=False).items()
    }
    assert found == {"ids": [2, -1, 0, 1], "uniques_0": [0, 7, 7], "uniques_1": ["b", "a", "b"]}
    quick("factorize a.parquet:n -o n.zarr")
    quick("index-of a.parquet:n n.zarr/uniques --mode fill -o at.npy")
    assert (
        np.load("at.npy").tolist() == zarr.open_array("n.zarr/ids")[...].tolist() == [1, -1, 0, 1]
    )
