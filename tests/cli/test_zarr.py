"""Zarr as xarray writes and reads it."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from dindex._io.errors import JobError
from tests.cli.files import save

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
formats = pytest.mark.parametrize("version", [2, 3])
GAPPY = np.array([1.5, np.nan, 0, 100.25])


def write(values, version=3, attrs=None, **encoding):
    variable = xr.Variable("x", values, attrs, encoding)
    xr.Dataset({"v": variable}).to_zarr("a.zarr", zarr_format=version, consolidated=False)


@formats
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -9999},
        {"_FillValue": 1e20, "dtype": "float32"},
        {"_FillValue": 0.0},
        {"missing_value": -999.9, "dtype": "float32"},
        {"_FillValue": -9999, "dtype": "int16", "scale_factor": 0.25, "add_offset": 3.0},
        {"_FillValue": 255, "dtype": "uint8", "scale_factor": 0.5},
        {"_FillValue": -1, "dtype": "int8", "scale_factor": 0.5, "_Unsigned": "true"},
        {"add_offset": 273.15},
        {"_FillValue": -9999 + 0j, "dtype": "complex128"},
    ],
    ids=str,
)
def test_values_are_those_that_xarray_reads(read, version, encoding):
    if version == 3 and encoding.get("dtype") == "complex128":
        pytest.importorskip("xarray", "2026.4")  # Older ones cannot write this fill value.
    write(GAPPY, version, **encoding)
    expected = xr.open_zarr("a.zarr", consolidated=False)["v"].values
    assert_array_equal(read("a.zarr/v"), expected, strict=True)
    assert_array_equal(read("a.zarr/v", raw=True), zarr.open_array("a.zarr/v")[...], strict=True)


def test_several_missing_values(read):
    write(np.array([1.0, -1, -2]), attrs={"missing_value": [-1, -2]})
    assert_array_equal(read("a.zarr/v"), [1, np.nan, np.nan])


def test_times_are_not_decoded(read):
    write(np.array(["2020-01-03"], "M8[s]"), units="days since 2020-01-01", dtype="int32")
    assert_array_equal(read("a.zarr/v"), np.int32([2]), strict=True)


@formats
@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]"])
def test_a_missing_time_is_a_null(quick, version, dtype):
    write(np.array([5, "NaT", 9], dtype), version)
    save(ids=[0, 0, 0])
    line = "segment-min a.zarr/v ids.npy -o out.npy"
    assert "it has nulls (" in quick(line, status=1).err  # Older xarray writes a _FillValue.
    quick(f"{line} --skipna")
    assert np.load("out.npy").tolist() == [zarr.open_array("a.zarr/v")[0]]


def test_times_in_different_units_are_not_compared(quick):
    days = np.array(["2020-01-01", "2020-01-02", "2020-01-03"], "M8[s]")
    xr.Dataset({"all": ("x", days), "late": ("y", days[1:])}).to_zarr("a.zarr", consolidated=False)
    line = "index-of a.zarr/late a.zarr/all -o out.npy"
    error = quick(line, status=1).err
    assert "late counts days since 2020-01-02" in error and "days since 2020-01-01" in error
    zarr.open_array("a.zarr/late").attrs["units"] = "day since 2020-01-01"
    quick(line)
    assert np.load("out.npy").tolist() == [0, 1]


@formats
def test_integers_stay_exact_and_their_fill_is_a_null(quick, version):
    write(np.array([2**53 + 1, -9999, 2]), version, _FillValue=-9999)
    save(ids=[0, 0, 0])
    line = "segment-sum a.zarr/v ids.npy -o out.npy --overwrite"
    assert "nulls (_FillValue=-9999, which --raw" in quick(line, status=1).err
    assert "a.zarr/v: applied _FillValue=-9999;" in quick(f"{line} --skipna").out
    assert np.load("out.npy").tolist() == [2**53 + 3]
    assert "applied" not in quick(f"{line} --raw").out
    assert np.load("out.npy").tolist() == [2**53 + 3 - 9999]


def test_a_format_2_integer_fill_of_0_is_a_value(read):
    write(np.array([0, 1]), 2, _FillValue=0)
    assert_array_equal(read("a.zarr/v"), np.array([0, 1]), strict=True)


@formats
def test_zarrs_own_fill_value_is_a_value(read, version):
    names = {"dimension_names": ["x"]} if version == 3 else {}
    zarr.create_array("a.zarr", shape=(1,), dtype="f4", fill_value=7, zarr_format=version, **names)
    assert read("a.zarr").tolist() == [7]


def test_a_scale_that_is_no_number(read):
    write(GAPPY, attrs={"scale_factor": "large"})
    with pytest.raises(JobError, match="scale_factor is 'large', not a number; --raw"):
        read("a.zarr/v")


RECTILINEAR = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[1, 9]]}}


@pytest.mark.skipif("rectilinear_chunks" not in zarr.config.get("array"), reason="zarr is too old")
@pytest.mark.parametrize("allowed", [False, True])
def test_rectilinear_chunks_are_refused_whatever_zarr_allows(read, allowed):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array("a.zarr", shape=(6,), dtype="int8", chunks=[[1, 2, 3]])
        zarr.create_array("b.zarr", shape=(6,), dtype="int8", chunks=(1,), shards=[[2, 4]])
    with zarr.config.set({"array.rectilinear_chunks": allowed}):
        for name in "a.zarr", "b.zarr":
            with pytest.raises(JobError, match=r"is rectilinear.*all of one shape$"):
                read(name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"codecs": [{"name": "wavpack"}]}, "codec that is not installed.*wavpack"),
        ({"chunk_grid": {"name": "spiral", "configuration": {}}}, "its chunk grid.*spiral"),
        ({"chunk_grid": RECTILINEAR}, "is rectilinear.*copy it to an array"),
        ({"data_type": "posit8"}, "its data type.*posit8"),
        ({"zarr_format": "https://purl.org/zarr/spec/protocol/core/3.0"}, "draft"),
        ({"node_type": None, "metadata_key_suffix": ".json"}, "draft"),
    ],
)
def test_what_zarr_cannot_read_names_its_cause(read, change, cause):
    zarr.create_array("a.zarr", data=GAPPY)
    (file := Path("a.zarr/zarr.json")).write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(JobError, match=cause):
        read("a.zarr")


@pytest.fixture
def square(quick):
    variables = {"data": (("y", "x"), np.eye(2)), "ids": ("x", [1, 1]), "rows": ("y", [1, 0])}
    variables |= {"grid": (("y", "x"), [[0, 1], [0, 0]]), "turned": (("x", "y"), [[0, 1], [0, 0]])}
    xr.Dataset(variables).to_zarr("a.zarr", consolidated=False)
    save(plain=[1, 0])


@pytest.mark.parametrize(
    ("line", "dims"),
    [
        ("segment-sum a.zarr/data a.zarr/ids --axis -1", ("y", "segment")),
        ("segment-cumsum a.zarr/data a.zarr/ids --axis 1", ("y", "x")),
        ("gather a.zarr/data a.zarr/ids", ("x", "x_")),
        ("gather a.zarr/data plain.npy", ("dim_0", "x")),
        ("one-hot a.zarr/ids --depth 3", ("x", "class")),
        ("grad.gather plain.npy plain.npy --x-shape 3,", ("dim_0",)),
    ],
)
def test_outputs_have_dimension_names(quick, square, line, dims):
    quick(f"{line} -o out.zarr")
    assert zarr.open_array("out.zarr").metadata.dimension_names == dims


def test_xarray_opens_a_group_of_results(quick, square):
    quick("factorize a.zarr/ids -o out.zarr")
    written = xr.open_zarr("out.zarr", consolidated=False)
    assert written.sizes == {"x": 2, "segment": 1}
    assert written["ids"].values.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("reverse-sequence a.zarr/data a.zarr/ids", "pass --batch-axis 1"),
        ("scatter a.zarr/data a.zarr/ids a.zarr/data", "pass --axis 1"),
        ("grad.gather a.zarr/data a.zarr/ids --x-shape 2,2", "pass --axis 1"),
        ("grad.segment-reduce a.zarr/data a.zarr/data a.zarr/ids --reduce sum", "pass --axis 1"),
        ("unpad a.zarr/data a.zarr/ids", "transpose"),
        ("take-along-axis a.zarr/data a.zarr/turned", "transpose"),
        ("embedding-bag plain.npy a.zarr/grid a.zarr/turned", "transpose"),
        ("embedding-bag plain.npy a.zarr/turned --weights a.zarr/data", "transpose"),
    ],
)
def test_every_op_checks_the_names_of_its_inputs(quick, square, line, advice):
    assert advice in quick(f"{line} -o a.npy", status=1).err


def test_ids_along_another_dimension_are_refused(quick, square):
    assert "pass --axis 1" in quick("segment-sum a.zarr/data a.zarr/ids -o a.npy", status=1).err
    line = "segment-sum a.zarr/data a.zarr/rows -o a.npy --axis 1"
    assert "pass --axis 0" in quick(line, status=1).err
