"""Nulls among ids and integers are left out where an option says so, and the rest stays exact."""

import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.cli.files import save, save_parquet

ODD = 2**53 + 1


def result(quick, line):
    quick(f"{line} -o out.npy --overwrite")
    return np.load("out.npy").tolist()


@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint64"])
def test_null_ids_are_dropped(quick, dtype):
    save_parquet("a.parquet", ids=pa.array([0, None, 255, None] * 10, dtype), n=[1, 2, 4, 8] * 10)
    line = "segment-sum a.parquet:n a.parquet:ids --mode drop --num-segments 256"
    assert result(quick, line) == [10, *[0] * 254, 40]


def test_a_null_index_is_not_the_last_row(quick):
    save_parquet("a.parquet", at=[None, 0], n=[5, 6])
    save(x=[1, 2])
    assert result(quick, "scatter x.npy a.parquet:at a.parquet:n --mode drop") == [6, 2]
    assert result(quick, "gather x.npy a.parquet:at --mode fill --fill-value 9") == [9, 1]
    assert "nulls" in quick("gather x.npy a.parquet:at --mode clip -o b.npy", status=1).err


def test_a_pair_with_a_null_index_gives_zero(quick):
    save_parquet("a.parquet", i=[0, None, 1], j=[1, 0, None])
    save(x=[[1, 2], [3, 4]])
    assert result(quick, "gather-dot x.npy a.parquet:i x.npy a.parquet:j --mode drop") == [11, 0, 0]


def test_sorted_ids_may_have_nulls_anywhere(quick):
    save_parquet("a.parquet", up=[None, 0, None, 1] + [None] * 16, down=[1, None, 0, 0] * 5)
    save(n=np.arange(20))
    options = "--mode drop --num-segments 2 --sorted"
    assert result(quick, f"segment-sum n.npy a.parquet:up {options}") == [1, 3]
    refusal = quick(f"segment-sum n.npy a.parquet:down {options} -o b.npy", status=1)
    assert "a.parquet:down, not counting its nulls" in refusal.err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("sum --sorted", [ODD + 2, 0, 4]),
        ("min --fill-value -7", [2, -7, 4]),
        ("argmax", [1, -1, 4]),
        ("sum --mode drop --num-segments 2", [ODD + 2, 0]),
    ],
)
def test_null_data_is_skipped(quick, options, expected):
    save_parquet("a.parquet", n=[None, ODD, 2, None, 4], ids=[0, 0, 0, 1, 2])
    line = f"segment-reduce a.parquet:n a.parquet:ids --skipna --reduce {options}"
    assert result(quick, line) == expected


def test_null_data_and_null_ids_on_a_cluster(run):
    save_parquet("a.parquet", n=[1, None, 2] * 20, ids=[0, 0, None] * 20)
    line = "segment-sum a.parquet:n a.parquet:ids --skipna --mode drop --num-segments 1"
    assert result(run, line) == [20]


def test_null_bools_are_skipped(quick):
    save_parquet("a.parquet", b=[True, None, True], ids=[0, 0, 0])
    assert result(quick, "segment-sum a.parquet:b a.parquet:ids --skipna") == [2]


@pytest.mark.parametrize("options", ["--num-segments 1", "--sorted"])
def test_ids_are_still_checked_beside_null_data(quick, options):
    save_parquet("a.parquet", n=[None, 1], ids=[1, 0])
    line = f"segment-sum a.parquet:n a.parquet:ids --skipna {options} -o out.npy"
    assert "position" in quick(line, status=1).err


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ("sum --chunks 1", lambda x: x.sum(1).filled(0)),
        ("argmax --fill-value -5", lambda x: np.where(x.count(1), x.argmax(1), -5)),
    ],
    ids=["sum", "argmax"],
)
def test_a_null_in_a_wide_row_leaves_the_rest_of_it(quick, options, oracle):
    rng = np.random.default_rng(0)
    data, ids = rng.integers(-1, 2, (2, 5, 3)), np.array([2, 0, 2, 2, 0])
    named = {"dimension_names": list("abc"), "attributes": {"_FillValue": -1}}
    zarr.create_array("a.zarr", data=data, chunks=(1, 2, 2), **named)
    save(ids=ids)
    of_segment = [np.ma.masked_where((data == -1) | (ids != n)[:, None], data) for n in range(3)]
    found = result(quick, f"segment-reduce a.zarr ids.npy --axis 1 --skipna --reduce {options}")
    assert_array_equal(found, np.stack([oracle(x) for x in of_segment], 1))


@pytest.mark.gpu
def test_nulls_on_a_gpu_cluster(dindex):
    save_parquet("a.parquet", n=[[ODD, None], [2, 3], [4, 5]], ids=[0, 0, None])
    options = "--skipna --mode drop --num-segments 1 --cluster gpu"
    outcome = dindex(f"run segment-sum a.parquet:n a.parquet:ids -o out.npy {options}")
    assert "on 1 GPU worker" in outcome.out, outcome.err
    assert np.load("out.npy").tolist() == [[ODD + 2, 3]]
