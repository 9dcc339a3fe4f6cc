"""Strings and bytes in the two DELTA encodings of Parquet."""

from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

WORDS = ["pear", "peach", None, "", "pêche", "pear"] * 3


def counted(quick, spec, column="s"):
    quick(f"aggregate {spec} --by {column} --agg {column}:count -o out.parquet")
    return dict(zip(*pq.read_table("out.parquet").to_pydict().values(), strict=True))


def write(path, values, encoding, leaf="s"):
    options = {"use_dictionary": False, "column_encoding": {leaf: encoding}} if encoding else {}
    pq.write_table(pa.table({"s": values}), path, row_group_size=7, **options)


@pytest.mark.parametrize(
    "arrow_type",
    [pa.string(), pa.large_binary(), pa.dictionary(pa.int8(), pa.string())],
    ids=str,
)
def test_files_that_differ_in_encoding(quick, arrow_type):
    values = pa.array(WORDS, arrow_type)
    Path("log").mkdir()
    for encoding in "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN", None:
        write(f"log/{encoding}.parquet", values, encoding)
    assert counted(quick, "log") == Counter(values.drop_null().to_pylist() * 4)


@pytest.mark.parametrize(
    "values", [pa.array([b"ab", b"ac", b"ab"], pa.binary(2)), pa.array([Decimal("1.5")] * 2)]
)
def test_values_of_fixed_size(quick, values):
    write("a.parquet", values, "DELTA_BYTE_ARRAY")
    assert counted(quick, "a.parquet") == Counter(values.to_pylist())


def test_the_field_of_a_struct(quick):
    values = pa.StructArray.from_arrays([pa.array(WORDS).dictionary_encode()], ["word"])
    write("a.parquet", values, "DELTA_BYTE_ARRAY", "s.word")
    assert counted(quick, "a.parquet", "s.word") == Counter(x for x in WORDS if x is not None)


def test_row_groups_that_differ_in_encoding(quick, dindex):
    duckdb = pytest.importorskip("duckdb")
    query = "select 'w' || (case when i < 2048 then i % 2 else i end) s from range(4096) t(i)"
    duckdb.sql(f"copy ({query}) to 'a.parquet' (parquet_version v2, row_group_size 2048)")
    footer = pq.read_metadata("a.parquet")
    first, second = (footer.row_group(n).column(0).encodings for n in range(2))
    assert "RLE_DICTIONARY" in first and "DELTA_LENGTH_BYTE_ARRAY" in second
    assert not dindex("run factorize a.parquet:s -o a.zarr", chunk_size="1MiB").status
    found = zarr.open_group("a.zarr")
    assert found["uniques"][:][found["ids"][:]].tolist() == [
        x for (x,) in duckdb.sql(query).fetchall()
    ]
