"""A Zarr array that dindex wrote is refused once it has lost a chunk."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._io.errors import JobError
from dindex._io.inputs import Input
from tests.cli.files import save

#: The first chunks equal the fill value.
VALUES = np.r_[np.zeros(64, int), 1:37]


@pytest.fixture
def output(quick):
    save(x=VALUES, at=np.arange(100))
    quick("gather x.npy at.npy -o a.zarr")
    return Path("a.zarr")


@pytest.mark.parametrize("chunk", ["c/0", "c/3"])
def test_a_lost_chunk_is_refused_in_a_copy_too(quick, read, output, chunk):
    shutil.copytree(output, "b.zarr")
    assert_array_equal(read("b.zarr"), VALUES)
    Path("b.zarr", chunk).unlink()
    for option in "", "--raw":
        error = quick(f"gather b.zarr at.npy -o out.npy {option}", status=1).err
        assert f"b.zarr: the chunk file {chunk}, which dindex wrote, is missing" in error


def test_a_chunk_that_is_lost_during_the_job(output):
    lazy = Input("a.zarr").array()
    shutil.rmtree(output / "c")
    with pytest.raises(JobError, match="is missing"):
        lazy.compute(scheduler="synchronous")


def test_each_array_of_a_group_is_marked_but_not_what_xarray_makes_of_it(quick, read):
    save(ids=[99])
    quick("segment-ranges ids.npy -o a.zarr")
    xr.open_zarr("a.zarr", consolidated=False).compute().to_zarr("b.zarr", consolidated=False)
    for store in "a.zarr", "b.zarr":
        Path(store, "lengths/c/0").unlink(missing_ok=True)
    assert read("b.zarr/lengths").tolist() == [0] * 99 + [1]
    assert read("a.zarr/starts")[99] == 0
    with pytest.raises(JobError, match="is missing"):
        read("a.zarr/lengths")


def test_an_output_that_is_edited_with_zarr(read, output):
    array = zarr.open_array(output, mode="r+")
    array[5] = 7
    for size in 300, 70:
        array.resize((size,))
        assert_array_equal(read("a.zarr"), array[:])
    array[5] = 0  # Zarr deletes the chunk's file.
    with pytest.raises(JobError, match=r"delete .*a\.zarr/dindex\.json"):
        read("a.zarr")
    (output / "dindex.json").unlink()
    assert_array_equal(read("a.zarr"), VALUES[:70])


def test_a_store_that_replaces_an_output_keeps_the_rule_of_zarr(read, output):
    zarr.create_array(output, shape=100, chunks=32, dtype="i8", fill_value=3, overwrite=True)
    assert read("a.zarr").tolist() == [3] * 100


@pytest.mark.parametrize("at", [np.array(0), np.zeros(0, int)], ids=["scalar", "empty"])
def test_outputs_with_no_axis_or_no_value(quick, read, at):
    save(x=VALUES, at=at)
    quick("gather x.npy at.npy -o a.zarr")
    assert_array_equal(read("a.zarr"), VALUES[at])


def test_a_checkpoint_that_has_lost_a_chunk(read):
    dx.Table(np.ones((4, 2), "f4"), dx.optim.SGD(1.0)).save("saved")
    (chunk,) = Path("saved").glob("*/c/0/0")
    assert_array_equal(read(str(chunk.parents[2])), np.ones((4, 2)))
    chunk.unlink()
    with pytest.raises(JobError, match="restore the checkpoint"):
        read(str(chunk.parents[2]))
