"""Results as one Parquet file, or as a folder of parts."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tests.cli.files import DATA, IDS, save, save_parquet

BOTH = pytest.mark.parametrize("name", ["out.parquet", "out.parquet/"])


@BOTH
def test_further_axes_are_fixed_size_lists(quick, read, name):
    save(data=(cube := np.arange(400.0).reshape(4, 2, 50)), ids=(ids := IDS[:12] % 4))
    quick(f"gather data.npy ids.npy -o {name}")
    table = pq.read_table(name)
    assert table.schema == pa.schema({"result": pa.list_(pa.list_(pa.float64(), 50), 2)})
    assert table["result"].to_pylist() == cube[ids].tolist()
    assert_array_equal(read("out.parquet:result"), cube[ids])
    if name.endswith("/"):
        assert sorted(os.listdir(name)) == [f"part-{n:05}.parquet" for n in range(12)]


@BOTH
def test_several_results_are_columns(quick, name):
    save(ids=np.sort(IDS))
    quick(f"segment-ranges ids.npy --sorted -o {name}")
    assert pq.read_table(name).to_pydict() == {"starts": [0, 8, 16, 24, 32], "lengths": [8] * 5}


@BOTH
@pytest.mark.parametrize(("ids", "values"), [(np.zeros(0, int), []), (np.array(2), [IDS[2]])])
def test_no_rows_and_no_axes(quick, name, ids, values):
    save(data=IDS, ids=ids)
    quick(f"gather data.npy ids.npy -o {name}")
    assert pq.read_table(name).to_pydict() == {"result": values}


@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False]),
        np.array([2**64 - 1, 0], "uint64"),
        np.array([np.nan, 1], "float16"),
        np.array(["a\0b", "é"]),
        np.array([b"a\0b", b""]),
        *(np.array([7, "NaT"], f"M8[{unit}]") for unit in ("M", "D", "h", "s", "ns")),
        *(np.array([7, "NaT"], f"m8[{unit}]") for unit in ("D", "us")),
    ],
    ids=lambda values: str(values.dtype),
)
def test_values_are_kept(quick, values):
    save(data=values, ids=[1, 0])
    quick("gather data.npy ids.npy -o out.parquet")
    column = pq.read_table("out.parquet")["result"]
    assert column.null_count == (values.dtype.kind in "mM")
    assert_array_equal(column.to_numpy(), values[::-1])


def test_the_time_zone_is_kept(quick):
    times = pa.array([5, 7], pa.timestamp("us", "Asia/Tokyo"))
    save_parquet("a.parquet", at=times, ids=[1, 0])
    quick("gather a.parquet:at a.parquet:ids -o out.parquet")
    assert pq.read_table("out.parquet")["result"].combine_chunks() == times[::-1]


def test_aggregate_writes_parts_in_the_order_of_the_keys(quick):
    save_parquet("a.parquet", k=[f"{n:02}" for n in range(40)][::-1], v=[None, *range(39)])
    quick("aggregate a.parquet --by k --agg v:max -o out.parquet/")
    assert len(os.listdir("out.parquet")) > 1
    expected = {"k": [f"{n:02}" for n in range(40)], "v_max": [*range(38, -1, -1), None]}
    assert pq.read_table("out.parquet").to_pydict() == expected


def test_parts_replace_a_file_and_parts_but_nothing_else(quick):
    save(data=DATA, many=IDS, few=[3])
    quick("gather data.npy many.npy -o out.parquet")
    quick("gather data.npy many.npy -o out.parquet/ --overwrite")
    assert "already exists" in quick("gather data.npy few.npy -o out.parquet/", status=1).err
    quick("gather data.npy few.npy -o out.parquet/ --overwrite")
    assert pq.read_table("out.parquet")["result"].to_pylist() == [DATA[3].tolist()]
    Path("out.parquet/notes.txt").touch()
    line = "gather data.npy few.npy -o out.parquet/ --overwrite"
    assert "never replaced" in quick(line, status=1).err


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("factorize ids.npy -o out.parquet", 1, "differ in length"),
        ("gather waves.npy ids.npy -o out.parquet/", 1, "no type for complex128"),
        ("gather hollow.npy ids.npy -o out.parquet", 1, "rows of no values"),
        ("gather ids.npy log:k -o log/out.parquet/", 2, "a part of the input log:k"),
        ("gather ids.npy ids.npy -o out.parquet --resume", 2, "--resume needs a .zarr output"),
    ],
)
def test_refusals(quick, line, status, cause):
    save(ids=IDS, waves=IDS * 1j, hollow=np.zeros((5, 0)))
    Path("log").mkdir()
    save_parquet("log/a.parquet", k=IDS)
    assert cause in quick(line, status).err
    assert not list(Path().rglob("*out*"))


@pytest.mark.parametrize(
    ("ticks", "dtype"),
    [(2**62, "M8[s]"), (-(2**31) - 1, "M8[D]"), (10**8, "M8[Y]"), (2**62, "m8[h]")],
)
def test_a_time_beyond_the_range_of_parquet_is_refused(quick, ticks, dtype):
    save(times=np.array([ticks, 7, "NaT"], dtype), far=np.array([1, 0]), near=np.array([1, 2]))
    assert "beyond the range" in quick("gather times.npy far.npy -o a.parquet", status=1).err
    quick("gather times.npy near.npy -o a.parquet")
    written = pq.read_table("a.parquet")["result"].to_numpy()
    assert_array_equal(written, np.array([7, "NaT"], dtype))
