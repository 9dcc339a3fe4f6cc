"""Parquet as pandas, Spark and Hive write it."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._io.errors import JobError
from tests.cli.files import DATA, save

CUBE = np.arange(48).reshape(2, 2, 3, 4)
NAN = np.nan


def write(*parts, **options):
    """A folder ``log`` with a file for each part of the column ``x``."""
    Path("log").mkdir()
    for number, values in enumerate(parts):
        pq.write_table(pa.table({"x": values}), f"log/{number}.parquet", **options)


def dates(*texts, unit="us"):
    return np.array(texts, f"M8[{unit}]")


COLUMNS = {
    "lists": ([pa.array(list(DATA[:9])), pa.array(list(DATA[9:]))], DATA),
    "large-lists": ([pa.array([[1, 2]], pa.large_list(pa.int8()))], np.int8([[1, 2]])),
    "nested-lists": ([CUBE.tolist()], CUBE),
    "empty-lists": ([pa.array([[], []], pa.list_(pa.int8()))], np.empty((2, 0), "int8")),
    "null-lists": (
        [pa.array([None], pa.list_(pa.float64())), [None, [1.0, None], None]],
        [[NAN, NAN], [NAN, NAN], [1, NAN], [NAN, NAN]],
    ),
    "tensors": ([pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE)], CUBE),
    "decimals": ([[Decimal(n) / 100 for n in range(99)], [None]], [*np.arange(99) / 100, NAN]),
    "null-dates": ([pa.array([5, None], pa.timestamp("ms"))], np.array([5, "NaT"], "M8[ms]")),
    "int32-int64": ([np.int32([1]), [2**53 + 1]], [1, 2**53 + 1]),
    "int-float": ([[1], np.float32([0.5])], [1, 0.5]),
    "int-decimal": ([[1], [Decimal("0.1")]], [1, 0.1]),
    "null-float": ([[None], [0.5]], [NAN, 0.5]),
    "ms-us": ([dates("2020", unit="ms"), dates("2021")], dates("2020", "2021")),
    "wider-lists": ([pa.array([[1]], pa.list_(pa.int8(), 1)), [[300]]], [[1], [300]]),
}


@pytest.mark.parametrize(("parts", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_reads_a_column(read, parts, expected):
    write(*parts, row_group_size=4)
    assert_array_equal(read("log:x"), np.asarray(expected), strict=True)


def test_reads_permuted_tensors(read):
    stored = pa.FixedSizeListArray.from_arrays(CUBE.ravel(), 24)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=[2, 0, 1])
    write(pa.ExtensionArray.from_storage(kind, stored))
    assert_array_equal(read("log:x"), CUBE.transpose(0, 3, 1, 2), strict=True)


def test_reads_the_fields_of_a_struct(read):
    rows = [{"b": 1.0, "c": {"d": [2.0, 3.0]}, "e": 4.0}, None]
    pq.write_table(pa.table({"a": rows, "a.e": [5, 6]}), "a.parquet")
    assert_array_equal(read("a.parquet:a.b"), [1, NAN])
    assert_array_equal(read("a.parquet:a.c.d"), [[2, 3], [NAN, NAN]])
    assert_array_equal(read("a.parquet:a.e"), [5, 6])


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([[[1, 2], [3], [4, 5, 6]]], "lists are of unequal length"),
        ([[[1, 2]], [[3]]], r"in 1.parquet, the lists are of unequal length \(2 and 1\)"),
        ([[[1]], [1]], "list.* in 0.parquet, int64 in 1.parquet"),
        ([[2**53 + 1], [0.5]], "in 0.parquet, a value does not fit double"),
        ([np.uint64([2**63]), [-1]], "does not fit int64"),
        ([dates("9999"), dates("2020", unit="ns")], "does not fit timestamp"),
        ([[1], [None]], "nulls in 1.parquet"),
        ([[[1, None]]], "nulls in 0.parquet"),
        ([[None]], "nothing but nulls"),
        ([[{"a": 1}]], r"struct<a: int64>; add \.FIELD"),
    ],
)
def test_a_column_that_is_refused(read, parts, cause):
    write(*parts)
    with pytest.raises(JobError, match=cause):
        read("log:x")


@pytest.mark.parametrize(
    "expected",
    [
        dates("2020-02-29T01:02:03.000004", "0001-01-01", "NaT"),
        dates("2020", "9999-12-31T23:59:59.999999"),
        dates("2020-02-29T01:02:03.000000004", "1700", unit="ns"),
    ],
    ids=["year-1", "year-9999", "nanoseconds"],
)
def test_int96_dates(read, expected):
    parts = (pa.array(part, from_pandas=True) for part in (expected[:1], expected[1:]))
    write(*parts, use_deprecated_int96_timestamps=True)
    assert_array_equal(read("log:x"), expected, strict=True)


def test_int96_dates_beside_others_that_nanoseconds_cannot_hold(read):
    expected = dates("2020-01-01", "9999-01-01")
    write(expected[:1], use_deprecated_int96_timestamps=True)
    pq.write_table(pa.table({"x": expected[1:]}), "log/1.parquet")
    assert_array_equal(read("log:x"), expected, strict=True)


def test_a_page_whose_checksum_fails(read):
    write([0x1122334455], write_page_checksum=True, compression="none", write_statistics=False)
    file = Path("log/0.parquet")
    file.write_bytes(file.read_bytes().replace(b"\x55\x44\x33", b"\x56\x44\x33"))
    with pytest.raises(JobError, match=r"0\.parquet.*checksum"):
        read("log:x")


@pytest.mark.parametrize("after", [b"ARROW:schema", b"schema"])
def test_a_damaged_schema(read, after):
    write([1])
    stored = bytearray((file := Path("log/0.parquet")).read_bytes())
    at = stored.index(after) + len(after) + 3
    stored[at : at + 12] = b"A" * 12
    file.write_bytes(stored)
    with pytest.raises(JobError, match=r"0\.parquet has a damaged schema"):
        read("log:x")


def test_partition_keys_and_their_order(read):
    log = pd.DataFrame({"day": [10, 2**40, 2, 2], "shop": list("aabb"), "n": range(4)})
    log.to_parquet("log", partition_cols=["day", "shop"])
    assert_array_equal(read("log:day"), np.array([2, 2, 10, 2**40]), strict=True)
    assert_array_equal(read("log:n"), [2, 3, 0, 1])
    with pytest.raises(JobError, match="holds strings, not numbers: 'b' in day=2/shop=b/"):
        read("log:shop")
    with pytest.raises(JobError, match="its columns are n, day, shop"):
        read("log:dya")


def test_a_null_partition_key(quick):
    pq.write_to_dataset(pa.table({"day": [1, None, 1], "n": [1, 2, 4]}), "log", ["day"])
    quick("segment-sum log:n log:day -o out.npy --mode drop --num-segments 2")
    assert np.load("out.npy").tolist() == [0, 5]


def test_a_time_zone_stays_with_the_dates(quick):
    write(pa.array([0, 60_000], pa.timestamp("ms", "Asia/Tokyo")))
    save(rows=[1, 0])
    quick("gather log:x rows.npy -o once.zarr")
    assert not quick("gather once.zarr rows.npy -o twice.zarr").err
    written = zarr.open_array("twice.zarr")
    assert written.attrs["timezone"] == "Asia/Tokyo"
    assert_array_equal(written[...], dates("1970", "1970-01-01T00:01", unit="ms"), strict=True)
    assert "cannot keep the time zone Asia/Tokyo" in quick("gather log:x rows.npy -o a.npy").err


def test_files_in_different_time_zones(read, caplog):
    write(*(pa.array([7], pa.timestamp("ms", zone)) for zone in ("Asia/Tokyo", "UTC")))
    assert_array_equal(read("log:x"), np.array([7, 7], "M8[ms]"), strict=True)
    assert "differ in time zone" in caplog.text
