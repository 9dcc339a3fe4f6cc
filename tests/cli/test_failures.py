"""A job that fails says why in one line, and leaves every file as it was."""

import errno
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._io.job_output import JobOutput
from tests.cli.files import DATA, IDS, SUMS, save, save_parquet

pytestmark = pytest.mark.extended


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def files(dindex):
    save(data=DATA, ids=IDS, floats=IDS * 1.0, short=IDS[:-1], out=[1])
    save(stray=np.where(np.arange(40) == 33, 10**15, IDS), objects=np.array([{}]))
    np.savez("both.npz", ids=IDS)
    save(hashes=np.full(40, 2**64 - 1, "uint64"))
    save_parquet("log.parquet", user=IDS, holes=[*IDS[:-1], None], name=["a"] * 40)
    Path("damaged").mkdir()
    Path("damaged/p.parquet").write_bytes(
        b"PAR1" + b"\xff" * 20 + Path("log.parquet").read_bytes()[24:]
    )
    zarr.create_array("cut-metadata.zarr", data=IDS)
    os.truncate("cut-metadata.zarr/zarr.json", 30)
    Path("pickle.npy").write_bytes(pickle.dumps(IDS))
    for name in ("ids.npy", "log.parquet"):
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-9])
    zarr.create_array("cut.zarr", data=IDS, chunks=(10,))
    os.truncate("cut.zarr/c/2", 9)
    zarr.create_array("no-shard.zarr", data=IDS, chunks=(5,), shards=(10,))
    os.truncate("no-shard.zarr/c/3", 0)
    for name, target in ("broken", "nowhere"), ("linked", "../log.parquet"):
        Path(name).mkdir()
        save_parquet(f"{name}/a.parquet", user=IDS)
        Path(name, "b").symlink_to(target)
    zarr.create_group("group.zarr").create_array("inner", data=IDS)
    Path("photos.zarr").mkdir()
    Path("photos.zarr/only-copy.jpg").write_text("precious")
    Path("mixed").mkdir()
    save_parquet("mixed/a.parquet", user=IDS[:20])
    save_parquet("mixed/b.parquet", user=IDS[20:] > 1)
    before = snapshot()
    yield
    assert snapshot() == before


def error_line(outcome):
    *progress, last = outcome.err.splitlines()
    assert all(line.startswith(("Dashboard", "A first pass")) for line in progress), outcome.err
    return last


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ("none.npy", "no such file"),
        ("cut-ids.npy", "cut short"),
        ("cut-log.parquet:user", "cut short"),
        ("cut.zarr", "damaged"),
        ("no-shard.zarr", "c/3 is empty"),
        ("broken:user", "b cannot be read (No such file"),
        ("cut-metadata.zarr", "metadata is cut short"),
        ("damaged:user", "p.parquet cannot be read"),
        ("ids.npy:user", "only Parquet takes :COLUMN"),
        ("pickle.npy", "pickles are never loaded"),
        ("both.npz", ".npz archive"),
        ("both.npz:ids", ".npz archive"),
        ("objects.npy", "pickled objects"),
        ("photos.zarr", "not a Zarr store"),
        ("group.zarr", "add /NAME for one of: inner"),
        ("log.parquet", "add :COLUMN; its columns are user, holes, name"),
        ("log.parquet:usr", "no column 'usr'; its columns are user"),
        ("log.parquet:holes", "nulls in log.parquet: fill them, or leave them out with --mode"),
        ("log.parquet:name", "string"),
        ("mixed:user", "int64 in a.parquet, bool in b.parquet"),
        ("floats.npy", "float64"),
        ("short.npy", "39"),
        ("ids.npy --num-segments 4", "position"),
        ("ids.npy --sorted", "position"),
        ("stray.npy", "num_segments = 1000000000000001 would take 10.66 PiB; the limit is"),
        ("ids.npy --num-segments 1000000000000000", "would take 10.66 PiB"),
    ],
)
def test_bad_input(run, files, ids, cause):
    line = error_line(run(f"segment-sum data.npy {ids} -o out.npy --overwrite", status=1))
    assert ids.split()[0] in line
    assert cause in line
    assert line.isprintable()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment-sum data.npy hashes.npy", "num_segments = 18446744073709551616 would take"),
        ("sequence-mask stray.npy", "would take 35.53 PiB"),
        ("one-hot ids.npy --depth 10000000000000", "would take 1.42 PiB"),
        ("segment-softmax data.npy stray.npy", "would take 7.11 PiB"),
        ("grad.gather data.npy ids.npy --x-shape 10000000000000,3", "would take 109.14 TiB"),
        ("grad.segment-reduce data.npy data.npy stray.npy --reduce sum", "g has shape (40, 3)"),
        ("grad.embedding-bag data.npy data.npy ids.npy stray.npy", "g has shape (40, 3)"),
    ],
)
def test_huge_size_is_refused(run, files, line, cause):
    assert cause in error_line(run(f"{line} -o new.npy", status=1))


def test_huge_gather_is_refused_before_a_cluster_starts(dindex):
    zarr.create_array("table.zarr", shape=(1, 10**7), dtype="int8")
    zarr.create_array("ids.zarr", shape=(10**8,), dtype="int8")
    outcome = dindex("run gather table.zarr ids.zarr -o new.npy", chunk_size="128MiB")
    assert outcome.status == 1
    assert outcome.err.startswith("Error: new.npy: gather(x=table.zarr, indices=ids.zarr) would")
    assert "909.49 TiB" in outcome.err


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("out.npy", "out.npy: it already exists; pass --overwrite"),
        (
            "photos.zarr --overwrite",
            "photos.zarr: a folder that is no Zarr store is never replaced",
        ),
        ("none/out.npy", "there is no folder"),
        ("new.npy --report short.npy", "short.npy: it already exists"),
    ],
)
def test_bad_output(run, files, output, cause):
    assert cause in error_line(run(f"segment-sum data.npy ids.npy -o {output}", status=1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment-summ data.npy ids.npy -o new.npy", "No such command"),
        ("segment-sum data.npy -o new.npy", "Missing argument 'IDS'"),
        ("segment-sum data.npy ids.npy", "Missing option '-o'"),
        ("segment-sum data.npy ids.npy -o new.csv", "must end in .zarr, .npy, .parquet or"),
        ("segment-sum data.npy ids.npy -o new.npy --mode drop", "needs --num-segments"),
        ("segment-sum data.npy ids.npy -o new.npy --dtype real", "'real' not understood"),
        ("segment-sum data.npy ids.npy -o new.npy --fill-value x", "'x' is not a number"),
        ("segment-sum data.npy ids.npy -o new.npy --cluster cpuu", "did you mean 'cpu'"),
        ("segment-sum data.npy ids.npy -o new.npy --num-segments -1", "not in the range"),
        ("segment-sum data.npy ids.npy -o new.npy --report cut.zarr --overwrite", "is a directory"),
        ("segment-sum data.npy ids.npy -o new.npy --dtype f4,,", "--dtype"),
        ("segment-sum data.npy ids.npy -o new.npy --fill-value {[]}", "is not a number"),
        ("gather data.npy group.zarr/inner -o group.zarr --overwrite", "it holds the input"),
        ("gather data.npy ids.npy -o new.npy --report ids.npy --overwrite", "replace the input"),
        ("gather data.npy linked:user -o new.npy --report log.parquet --overwrite", "the input"),
        ("segment-reduce data.npy ids.npy -o new.npy --reduce avg", "'avg' is not one of"),
        ("segment-ranges ids.npy -o new.npy", "starts and lengths need a .zarr output"),
    ],
)
def test_wrong_call(dindex, files, line, cause):
    outcome = dindex(f"run {line}")
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_disk_fills_up_while_writing(dindex, monkeypatch, name):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(data=DATA, ids=IDS, out=[1])
    zarr.create_array("out.zarr", data=IDS)
    Path("threads.yaml").write_text("type: cpu\nprocesses: false")
    before = snapshot()
    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(zarr.Array, "__setitem__", full)
    outcome = dindex(f"run gather data.npy ids.npy -o {name} --overwrite --cluster threads.yaml")
    assert outcome.status == 1
    assert error_line(outcome) == f"Error: {name}: No space left on device"
    assert snapshot() == before


@pytest.mark.parametrize(
    ("option", "cause"), [("protocol: pigeon", "pigeon"), ("local_directory: ids.npy/x", "ids.npy")]
)
def test_cluster_that_cannot_start_says_why(dindex, option, cause):
    save(ids=IDS)
    Path("mine.yaml").write_text(f"type: cpu\nn_workers: 1\n{option}")
    outcome = dindex("run sequence-mask ids.npy -o out.npy --cluster mine.yaml")
    assert outcome.status == 1
    assert error_line(outcome).startswith("Error: cluster 'mine.yaml': ")
    assert cause in outcome.err


def test_overwrite_may_replace_an_input(run):
    save(ids=IDS)
    zarr.create_array("data.zarr", data=DATA, chunks=(1, 3), zarr_format=2)
    run("segment-sum data.zarr ids.npy -o data.zarr --overwrite")
    assert_array_equal(zarr.open_array("data.zarr")[...], SUMS)
    assert sorted(os.listdir()) == ["data.zarr", "ids.npy"]


def test_old_output_comes_back_if_the_swap_is_interrupted(tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    zarr.create_array(path := tmp_path / "out.zarr", data=IDS)
    with pytest.raises(KeyboardInterrupt), JobOutput(str(path), overwrite=True) as destination:
        zarr.create_array(destination.draft, data=DATA)
        monkeypatch.setattr(Path, "replace", interrupt)
        destination.publish()
    assert_array_equal(zarr.open_array(path)[...], IDS)
