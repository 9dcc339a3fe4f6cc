"""A job with --resume goes on from the draft of the same job, and from no other."""

import json
import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._io import npy, zarr_output
from tests.cli.files import DATA, IDS, save, save_parquet

ROWS = np.arange(160) * 7 % 9
LINE = "one-hot rows.npy --depth 9 --dtype int8 -o out.zarr --resume"
ONE_HOT = np.eye(9, dtype="int8")[ROWS]


@pytest.fixture
def stop(quick, monkeypatch):
    """Run a job that fails once all its chunks are written, and return its draft."""

    def call(line=LINE):
        def fail(*_):
            raise OSError("stopped")

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", lambda a, b: fail() if "new-" in a.name else a.rename(b))
            quick(line, status=1)
        (draft,) = Path().glob(".out.zarr.partial*/new*")
        return draft

    save(rows=ROWS, data=DATA, ids=IDS)
    return call


@pytest.fixture
def calls(monkeypatch):
    """Record where the chunks start that are read and written from now on."""

    def start():
        found = {"read": [], "written": []}
        spies = (npy, "_read_file", "read"), (zarr_output, "_write_chunk", "written")
        for module, name, kind in spies:
            original = getattr(module, name)

            def spy(path, at, *rest, original=original, kind=kind):
                found[kind].append(at[0].start)
                return original(path, at, *rest)

            monkeypatch.setattr(module, name, spy)
        return found

    return start


def flip_last_value(file):
    content = bytearray(file.read_bytes())
    content[-6] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda x: os.truncate(x, 0), lambda x: os.truncate(x, 20), flip_last_value],
    ids=["missing", "empty", "cut", "changed"],
)
def test_only_what_a_bad_chunk_needs_is_computed(quick, stop, calls, damage):
    draft = stop()
    count = zarr.open_array(draft).nchunks
    damage(draft / f"c/{count - 1}/0")
    (draft / "c/0/0.1234.partial").touch()
    found = calls()
    assert f"{count - 1} of {count} chunks were already written" in quick(LINE).out
    assert len(found["written"]) == 1 and found["read"] == [128]
    assert_array_equal(zarr.open_array("out.zarr")[...], ONE_HOT)
    assert not list(Path().rglob("*partial*"))


def test_the_first_pass_is_not_repeated_and_the_chunk_size_may_change(dindex, stop, calls):
    stop(line := "segment-ranges rows.npy -o out.zarr --resume")
    found = calls()
    assert dindex(f"run {line} --cluster cpu", chunk_size="1MiB").status == 0
    assert found == {"read": [], "written": []}
    assert_array_equal(zarr.open_group("out.zarr")["lengths"][...], np.bincount(ROWS))


def test_a_draft_whose_metadata_is_cut_short_is_written_anew(quick, stop):
    os.truncate(stop() / "zarr.json", 9)
    quick(LINE)
    assert_array_equal(zarr.open_array("out.zarr")[...], ONE_HOT)


def test_a_changed_input_starts_again_though_its_size_and_time_are_kept(quick, stop):
    stop()
    status = os.stat("rows.npy")
    save(rows=ROWS[::-1])
    os.utime("rows.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "the input rows.npy has changed" in quick(LINE).err
    assert_array_equal(zarr.open_array("out.zarr")[...], ONE_HOT[::-1])


def test_a_changed_chunk_of_a_zarr_input_starts_again(quick, stop):
    rows = zarr.create_array("rows.zarr", data=ROWS, chunks=(40,))
    stop(line := LINE.replace("rows.npy", "rows.zarr"))
    rows[0] = 5
    assert "the input rows.zarr has changed" in quick(line).err
    assert zarr.open_array("out.zarr")[0].argmax() == 5


def test_a_partition_key_that_a_link_has_changed_starts_again(quick, stop):
    for folder in "data", "log":
        os.mkdir(folder)
    save_parquet("data/a.parquet", n=[1, 2])
    os.symlink("../data", "log/day=1")
    stop(line := "segment-sum log:n log:day --num-segments 4 -o out.zarr --resume")
    os.rename("log/day=1", "log/day=3")
    assert "the input log:n has changed" in quick(line).err
    assert_array_equal(zarr.open_array("out.zarr")[...], [0, 0, 0, 3])


def test_a_changed_option_starts_again_but_a_refused_one_keeps_the_draft(quick, stop):
    draft = stop()
    quick(f"{LINE} --axis 7", status=1)
    assert draft.exists()
    assert "--on-value has changed" in quick(f"{LINE} --on-value 3").err
    assert_array_equal(zarr.open_array("out.zarr")[...], 3 * ONE_HOT)
    assert not list(Path().glob(".*"))


def test_the_old_output_stays_and_a_plain_job_removes_the_draft(quick, stop):
    zarr.create_array("out.zarr", data=IDS)
    stop(f"{LINE} --overwrite")
    assert_array_equal(zarr.open_array("out.zarr")[...], IDS)
    quick("gather data.npy ids.npy -o out.zarr --overwrite")
    assert not list(Path().glob(".*"))


def test_the_draft_of_a_running_job_is_left_to_it(quick, stop):
    with psutil.Popen(["cat"], stdin=subprocess.PIPE) as other:
        owner = socket.gethostname(), other.pid, other.create_time()
        (stop().parent / "alive-1").write_text(json.dumps(owner))
        assert "another job on this machine" in quick(LINE, status=1).err
