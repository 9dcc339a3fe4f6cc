"""pandas and Arrow arrays keep their values, or are refused with the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dindex as dx

ODD = 2**53 + 1
COLUMNS = {
    "Series": lambda v: pd.Series(v, dtype="Int64"),
    "Index": lambda v: pd.Index(v, dtype="Int64"),
    "array": lambda v: pd.array(v, dtype="Int64"),
    "category": lambda v: pd.Series(v, dtype="Int64").astype("category"),
    "pandas-arrow": lambda v: pd.Series(v, dtype="int64[pyarrow]"),
    "DataArray": lambda v: xr.DataArray(pd.Series(v, dtype="Int64")),
    "Variable": lambda v: xr.DataArray(pd.Series(v, dtype="Int64")).variable,
    "arrow": pa.array,
    "sliced": lambda v: pa.array([None, *v])[1:],
    "chunked": lambda v: pa.chunked_array([v[:1], v[1:]], "int64"),
    "dictionary": lambda v: pa.chunked_array([pa.array(v).dictionary_encode()]),
    "runs": lambda v: pc.run_end_encode(pa.array(v)),
    "DataFrame": lambda v: pd.DataFrame([v], dtype="Int64"),
    "Table": lambda v: pa.table({"a": v}),
    "lists": lambda v: pa.array([v], pa.list_(pa.int64(), 2)),
    "list-of-Series": lambda v: [pd.Series([n], dtype="Int64") for n in v],
    "nested-lists": lambda v: [[pd.Series([n], dtype="Int64")] for n in v],
}
columns = pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)


def read(x):
    return dx.gather(x, np.arange(len(x)))


@columns
def test_integers_with_no_null_stay_integers(make):
    assert_array_equal(read(make([ODD, -1])).ravel(), np.array([ODD, -1]), strict=True)


@columns
def test_a_null_is_nan_beside_integers_that_float64_holds(make):
    assert_array_equal(read(make([2**60, None])).ravel(), np.array([2**60, np.nan]), strict=True)


@columns
@pytest.mark.parametrize("value", [ODD, -ODD, 2**63 - 1])
def test_a_null_never_rounds_an_integer(make, value):
    with pytest.raises(TypeError, match=rf"x has .*null.* round {value}: fill"):
        read(make([value, None]))


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_columns_of_several_dtypes(table):
    assert read(table({"a": [3], "b": [0.5]})).tolist() == [[3, 0.5]]
    with pytest.raises(TypeError, match=f"float64 would round {2**64 - 1}"):
        read(table({"a": np.array([2**64 - 1], "uint64"), "b": [-1]}))
    with pytest.raises(TypeError, match=r"mixes int64 and timedelta64\[s\]"):
        read(table({"a": [1], "b": np.array([1], "m8[s]")}))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: pa.chunked_array([x]),
        lambda x: x.to_pandas(),
        lambda x: pd.DatetimeIndex(x.to_pandas()),
        lambda x: x.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_time_zone_gives_utc_and_a_warning(convert):
    with pytest.warns(UserWarning, match="Asia/Tokyo.*UTC") as caught:
        result = read(convert(pa.array([60, None], pa.timestamp("s", "Asia/Tokyo"))))
    assert_array_equal(result, np.array(["1970-01-01T00:01", "NaT"], "M8[s]"), strict=True)
    assert caught.pop(UserWarning).filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False]),
        np.array([5, "NaT"], "M8[us]"),
        np.array([5, 6], "M8[D]"),
        np.array([5, "NaT"], "m8[ms]"),
        np.array([5, np.nan], "float32"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_arrow_types_that_dlpack_lacks(values):
    assert_array_equal(read(pa.array(values, from_pandas=True)), values, strict=True)


def test_arrow_tensors():
    cube = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(read(pa.FixedShapeTensorArray.from_numpy_ndarray(cube)), cube, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        pa.array([True, None]),
        pd.Series([True, None], dtype="boolean"),
        pa.array([[1], None], pa.list_(pa.int8(), 1)),
    ],
)
def test_a_null_that_has_no_nan_is_refused(x):
    with pytest.raises(TypeError, match="x has a null"):
        read(x)


@pytest.mark.parametrize("step", [1, -1])
def test_a_masked_array_deep_in_a_list_is_refused(step):
    with pytest.raises(TypeError, match="x is a masked array"):
        read([[np.ma.masked_array([1, 2], [0, 1])], [[3, 4]]][::step])


def test_periods_are_not_read_as_their_ordinals():
    with pytest.raises(TypeError, match="dtype object"):
        read(pd.Series(pd.period_range("2020", periods=2, freq="M")))


@pytest.mark.parametrize(
    "make", [*COLUMNS.values(), pd.Series], ids=[*COLUMNS, "floats-as-pandas-makes-them"]
)
def test_a_null_among_ids_is_named(make):
    with pytest.raises(TypeError, match=r'ids has a null.* position 1\).*fillna.*mode="drop"$'):
        dx.segment_ranges(make([4, None]))
    with pytest.raises(TypeError, match=r"lengths has a null.*fill_null.*to integers$"):
        dx.sequence_mask(make([None, 4]))


def test_floats_with_no_null_are_not_said_to_have_one():
    with pytest.raises(TypeError, match="indices must be integers, not float64"):
        dx.gather([1], pd.Series([0.0]))


@pytest.mark.filterwarnings("error")
def test_arrow_bools_and_dates_as_any_input():
    flags = pa.chunked_array([pa.array([False] * 9 + [True, True])[8:], [False]])
    assert_array_equal(dx.segment_sum(flags, [1, 0, 0, 1]), np.array([2, 0]), strict=True)
    days = np.array(["0001-01-01", "9999-12-31", "NaT"], "M8[ms]")
    stamps = pa.array(days, from_pandas=True)
    assert_array_equal(dx.scatter(stamps, [2, 0], stamps[:2]), days[[1, 1, 0]], strict=True)
    table = pa.record_batch({"a": stamps, "b": stamps})
    assert_array_equal(dx.take_along_axis(table, [[1]]), days[:, None], strict=True)


def test_a_masked_fill_value_is_refused():
    with pytest.raises(TypeError, match="fill_value is a masked array"):
        dx.gather([1.0], [9], mode="fill", fill_value=np.ma.masked)
    with pytest.raises(TypeError, match="fill_value is a masked array"):
        dx.segment_mean([1.0], [1], fill_value=np.ma.masked)
