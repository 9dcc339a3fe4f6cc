"""Every form of input and output holds the right values."""

import socket
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._io import npy, row_groups
from dindex._io.errors import JobError
from dindex._io.inputs import Input
from dindex._io.job_output import JobOutput
from dindex._io.layout import Result
from dindex._io.outputs import write_arrays
from tests.cli.files import DATA, IDS, save_parquet

CUBE = np.arange(6 * 5 * 7).reshape(6, 5, 7)


@pytest.fixture(autouse=True)
def small_chunks_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"array.chunk-size": "128B", "scheduler": "synchronous"}):
        yield


def assert_reads(spec, expected):
    x = Input(spec).array()
    assert_array_equal(x.compute(), expected.astype(expected.dtype.newbyteorder("=")), strict=True)
    assert np.prod(x.chunksize) * x.dtype.itemsize <= 128


@pytest.mark.parametrize(
    "array",
    [CUBE, np.asfortranarray(CUBE), CUBE.astype(">f4"), CUBE[:0], np.array(3), CUBE.astype("U3")],
    ids=["C", "Fortran", "big-endian", "empty", "0-d", "text"],
)
def test_reads_npy(array):
    np.save("a:b.npy", array)
    assert_reads("a:b.npy", array)


@pytest.mark.parametrize(
    "options",
    [{"zarr_format": 2}, {"zarr_format": 2, "order": "F"}, {}, {"shards": (4, 4, 4)}],
    ids=["2", "2-Fortran", "3", "3-sharded"],
)
def test_reads_zarr(options):
    zarr.create_array("a.zarr", data=CUBE.astype(">i4"), chunks=(2, 2, 2), **options)
    assert_reads("a.zarr", CUBE.astype("int32"))


def test_reads_parquet_columns():
    save_parquet("a.parquet", data=DATA, **{"user:id": IDS})
    assert_reads("a.parquet:data", DATA)
    assert_reads("a.parquet:user:id", IDS)


def test_reads_a_parquet_folder_in_natural_order():
    Path("log").mkdir()
    Path("log/_SUCCESS").touch()
    for number, part in enumerate(np.array_split(np.arange(11), 12)):
        save_parquet(f"log/part.{number}.parquet", n=part)
    assert_reads("log:n", np.arange(11))


def test_null_floats_are_nan():
    save_parquet("a.parquet", x=[1.0, None])
    assert_reads("a.parquet:x", np.array([1.0, np.nan]))


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
@pytest.mark.parametrize(
    ("array", "chunks"),
    [
        (CUBE, ((1, 0, 3, 2), 5, 7)),
        (CUBE, (4, (1, 4), 3)),
        (CUBE.astype("datetime64[s]"), 4),
        (np.full(4, -0.0), 2),
        (-np.zeros(4, complex), 2),
        (CUBE[:, :0], 2),
        (np.array(3), ()),
    ],
    ids=["uneven", "every-axis", "dates", "negative-zero", "complex-zero", "empty", "0-d"],
)
def test_writes_any_chunking(name, array, chunks):
    with JobOutput(name, overwrite=False) as destination:
        write_arrays({"x": Result(da.from_array(array, chunks))}, destination)
        destination.publish()
    written = np.load(name) if name == "out.npy" else zarr.open_array(name)[...]
    assert_array_equal(written, array, strict=True)
    assert written.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["int8", "U3", "float64"])
@pytest.mark.parametrize("chunks", [((1, 0, 3, 2), 5, 7), (4, 2, 3)])
def test_no_two_writers_share_a_block_of_a_npy_file(monkeypatch, dtype, chunks):
    def recorded(path, start, at, chunk, write=npy._write_range):
        blocks.extend({byte // 16 for byte in range(start + at, start + at + len(chunk))})
        starts.append(at)
        write(path, start, at, chunk)

    blocks, starts, array = [], [], CUBE.astype(dtype)
    monkeypatch.setattr(npy, "BLOCK", 16)
    monkeypatch.setattr(npy, "_write_range", recorded)
    with JobOutput("out.npy", overwrite=False) as destination:
        write_arrays({"x": Result(da.from_array(array, chunks))}, destination)
        destination.publish()
    assert_array_equal(np.load("out.npy"), array, strict=True)
    assert len(starts) > 1
    assert len(blocks) == len(set(blocks))


def test_reads_linked_partitions_and_skips_empty_parts():
    Path("log").mkdir()
    Path("store").mkdir()
    save_parquet("log/day=0", n=[1, 2])
    save_parquet("store/part.parquet", n=[3])
    Path("log/day=1").symlink_to("../store")
    save_parquet("log/day=2", n=[])
    assert_reads("log:n", np.array([1, 2, 3]))


def test_reads_a_folder_once_however_it_is_linked():
    for day in (1, 2):
        Path(f"log/day={day}").mkdir(parents=True)
        save_parquet(f"log/day={day}/part.parquet", n=[day])
    Path("log/current").symlink_to("day=2")
    Path("log/day=1/up").symlink_to("..")
    assert_reads("log:n", np.array([1, 2]))


def test_packed_values_with_no_dimension_names_get_a_warning(caplog):
    zarr.create_array("a.zarr", data=IDS, attributes={"scale_factor": 0.1})
    assert_reads("a.zarr", IDS)
    assert "without its scale_factor" in caplog.text


def test_a_write_that_outlasts_its_job_leaves_nothing():
    with JobOutput("out.zarr", overwrite=False) as destination:
        pass
    with pytest.raises(JobError, match="is gone"), destination.writing():
        (destination.draft / "c" / "0").mkdir(parents=True)
    assert not list(Path().iterdir())


def test_a_new_output_keeps_the_mode_of_the_old():
    (path := Path("out.npy")).touch(0o600)
    with JobOutput(str(path), overwrite=True) as destination:
        destination.draft.touch(0o644)
        destination.publish()
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_draft_of_a_process_that_is_gone_is_removed():
    (folder := Path(f".out.npy.partial.{socket.gethostname()}.{2**30}")).mkdir()
    (folder / "new-1").touch()
    with JobOutput("out.npy", overwrite=False):
        pass
    assert not list(Path().iterdir())


@pytest.mark.parametrize("rows", [3, 6])
def test_a_parquet_file_that_changes_its_length_is_refused(rows):
    save_parquet("a.parquet", n=IDS[:5])
    planned = Input("a.parquet:n").array()
    save_parquet("a.parquet", n=IDS[:rows])
    with pytest.raises(JobError, match="has changed"):
        planned.compute()


def test_parquet_rows_and_nulls_keep_their_places_across_batches(monkeypatch):
    monkeypatch.setattr(row_groups, "BATCH", 3)
    values = [None if n % 4 == 1 else n for n in range(20)]
    save_parquet("a.parquet", n=values)
    found = dask.compute(*Input("a.parquet:n").array_and_nulls())
    assert np.ma.masked_array(*found).tolist() == values
