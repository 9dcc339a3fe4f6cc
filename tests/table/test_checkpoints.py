"""Saving and loading, and all that can go wrong between them."""

import hashlib
import json
import os
import shutil
import threading
from pathlib import Path

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import zarr

import dindex as dx
from dindex._table import checkpoint, schema
from dindex._table.local import LocalRows
from tests.asserts import assert_close, assert_same
from tests.table.reference import (
    OPTIMIZERS,
    Reference,
    batch,
    normal,
    rows_of,
    slow_but,
    threaded_cluster,
    train,
)

W = normal(23, 4)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Adam's table after two steps, in three chunks."""
    monkeypatch.setattr(schema, "PIECE_BYTES", W[:8].nbytes)
    train(table := dx.Table(W, OPTIMIZERS["Adam"]), range(2))
    table.save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("name", slow_but(OPTIMIZERS, "RowwiseAdagrad", "Adam"))
def test_training_goes_on_as_if_it_had_never_stopped(make, xp, name, tmp_path):
    train(table := make(W, OPTIMIZERS[name]), range(3))
    table.save(str(tmp_path / "saved"))
    assert_same(zarr.open_group(tmp_path / "saved")["weights"][...], rows_of(table))
    with dx.Table.load(tmp_path / "saved", device="cpu" if xp is np else "cuda") as loaded:
        assert (loaded.steps, loaded.optimizer) == (3, OPTIMIZERS[name])
        for each in table, loaded:
            train(each, range(3, 6))
        (assert_same if xp is np else assert_close)(rows_of(loaded), rows_of(table))


@pytest.mark.slow
def test_any_number_free_on_workers_gives_the_same_bits(saved):
    train(whole := dx.Table(W, OPTIMIZERS["Adam"]), range(5))
    for step, workers in (2, 3), (3, 2):
        with threaded_cluster(workers), dx.Table.load(saved) as table:
            train(table, [step])
            table.save(saved, overwrite=True)
    train(table := dx.Table.load(saved), [4])
    assert_same(rows_of(table), rows_of(whole))


def test_bfloat16_is_stored_as_float32(make, tmp_path):
    make(weights := W.astype(ml_dtypes.bfloat16)).save(tmp_path / "saved")
    assert_same(zarr.open_array(tmp_path / "saved/weights")[...], weights.astype("f4"))
    assert_same(rows_of(dx.Table.load(tmp_path / "saved")), weights)


def test_the_format_is_the_one_in_the_manual(saved):
    group = zarr.open_group(saved)
    assert sorted(group) == ["moment", "squares", "weights"]
    optimizer = '{"betas": [0.8, 0.95], "eps": 0.001, "lr": 0.1, "name": "Adam"}'
    crcs = b"".join(file.read_bytes()[-4:] for file in sorted(saved.glob("*/c/*/0")))
    checksum = hashlib.sha256(f'[2, "float32", {optimizer}, 23, 4, 8]'.encode() + crcs)
    assert group.attrs.asdict() | {"id": "", "state": ""} == {
        "format": "dindex.Table", "version": 1, "id": "", "steps": 2, "dtype": "float32",
        "optimizer": {"name": "Adam", "lr": 0.1, "betas": [0.8, 0.95], "eps": 1e-3},
        "checksum": checksum.hexdigest(), "state": "",
    }  # fmt: skip
    group.attrs["epoch"] = 7
    weights = da.from_zarr(saved, component="weights")
    assert_same(rows_of(dx.Table(weights)), rows_of(dx.Table.load(saved)))


def test_another_optimizer_starts_anew_from_the_saved_weights(saved, xp):
    optimizer, weights = dx.optim.Adam(0.3, eps=1e-3), zarr.open_array(saved / "weights")[...]
    reference = Reference(weights, optimizer)
    with dx.Table.load(saved, device="cpu" if xp is np else "cuda", optimizer=optimizer) as table:
        assert (table.steps, table.optimizer) == (0, optimizer)
        train(table, [5])
        reference.update(*batch(5, *W.shape))
        assert_close(rows_of(table), reference.weights)
    with pytest.raises(TypeError, match=r"dindex\.optim"):
        dx.Table.load(saved, optimizer="Adam")


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: flip(file)], ids=["lost", "changed"])
def test_another_optimizer_gets_no_damaged_weights(saved, damage):
    damage(saved / "weights/c/1/0")
    with pytest.raises(ValueError, match="is damaged"):
        dx.Table.load(saved, optimizer=OPTIMIZERS["SGD"])


def test_nothing_is_replaced_unasked(saved, tmp_path):
    with pytest.raises(FileExistsError, match=r"overwrite=True.*saved"):
        dx.Table(W).save(saved)
    with pytest.raises(FileExistsError, match="no Zarr store"):
        dx.Table(W).save(tmp_path, overwrite=True)
    assert dx.Table.load(saved).steps == 2


def test_a_save_that_fails_leaves_the_earlier_one(saved, three_workers, monkeypatch):
    def flush(file):
        if file.parent.name == "1":
            raise OSError("the disk is full")

    monkeypatch.setattr(checkpoint, "flush", flush)
    with dx.Table.load(saved) as table:
        train(table, [2])
        with pytest.raises(OSError, match="disk is full"):
            table.save(saved, overwrite=True)
        train(table, [3])
    assert dx.Table.load(saved).steps == 2
    assert os.listdir(saved.parent) == ["saved"]


def test_a_writer_that_outlasts_its_save_cannot_reach_the_next(tmp_path, monkeypatch):
    def interrupted(draft):
        drafts.append(draft)
        raise KeyboardInterrupt

    def with_a_late_writer(rows, draft, save=LocalRows.save):
        steps = save(rows, draft)
        with pytest.raises(FileNotFoundError):
            drafts[0].write_piece("weights", slice(0, len(W)), -W)
        return steps

    drafts, table = [], dx.Table(W)
    with pytest.raises(KeyboardInterrupt):
        checkpoint.save(tmp_path / "saved", False, table._schema, len(W), interrupted)
    monkeypatch.setattr(LocalRows, "save", with_a_late_writer)
    table.save(tmp_path / "saved")
    assert_same(rows_of(dx.Table.load(tmp_path / "saved")), W)


def test_a_load_between_the_renames_does_not_fail_the_save(saved, monkeypatch):
    def replace(draft, path):
        if path == saved and not loaded:
            loaded.append(dx.Table.load(saved))
        os.replace(draft, path)

    loaded = []
    monkeypatch.setattr(checkpoint, "_DRAFTING", threading.RLock())  # As in another process.
    monkeypatch.setattr(Path, "replace", replace)
    dx.Table(W).save(saved, overwrite=True)
    assert (loaded[0].steps, dx.Table.load(saved).steps) == (2, 0)


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_process_killed_between_the_renames_leaves_the_earlier_one(
    saved, monkeypatch, saved_again
):
    def die(*args):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("socket.gethostname", lambda: "another-machine")
        patch.setattr(checkpoint.Destination, "__exit__", lambda *_: None)
        patch.setattr(Path, "replace", lambda a, b: die() if b == saved else os.replace(a, b))
        dx.Table(W).save(saved, overwrite=True)
    assert not saved.exists()
    if saved_again:
        with pytest.raises(FileExistsError):
            dx.Table(W).save(saved)
    assert dx.Table.load(saved).steps == 2


@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_a_checkpoint_that_is_replaced_while_it_is_read_is_refused(saved, monkeypatch, name):
    def replacing(*args):
        dx.Table(W, OPTIMIZERS[name]).save(saved, overwrite=True)
        return checkpoint.read_piece(*args)

    monkeypatch.setattr("dindex._table.local.read_piece", replacing)
    with pytest.raises(RuntimeError, match="replaced"):
        dx.Table.load(saved)


def flip(file):
    content = file.read_bytes()
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])


def edit(file, part=None, **changes):
    content = json.loads(file.read_text())
    (content[part] if part else content).update(changes)
    file.write_text(json.dumps(content))


def copy_from_another_save(path):
    dx.Table(W, OPTIMIZERS["Adam"]).save(other := path.with_name("other"))
    shutil.copy(other / "weights/c/1/0", path / "weights/c/1/0")


DAMAGE = {
    "mixed saves": copy_from_another_save,
    "misplaced chunk": lambda path: shutil.copy(path / "moment/c/0/0", path / "weights/c/0/0"),
    "fewer rows": lambda path: [edit(file, shape=[22, 4]) for file in path.glob("*/zarr.json")],
    "vast shape": lambda path: [edit(file, shape=[2**60, 4]) for file in path.glob("*/zarr.json")],
    "other steps": lambda path: edit(path / "zarr.json", "attributes", steps=3),
    "other dtype": lambda path: edit(path / "zarr.json", "attributes", dtype="bfloat16"),
    "other optimizer": lambda path: edit(
        path / "zarr.json", "attributes", optimizer={"name": "SGD", "lr": 0.1}
    ),
    "missing chunk": lambda path: (path / "squares/c/2/0").unlink(),
    "empty chunk": lambda path: os.truncate(path / "weights/c/1/0", 0),
    "short chunk": lambda path: os.truncate(path / "weights/c/1/0", 40),
    "flipped bit": lambda path: flip(path / "moment/c/0/0"),
    "missing array": lambda path: shutil.rmtree(path / "moment"),
    "missing metadata": lambda path: (path / "zarr.json").unlink(),
    "short metadata": lambda path: os.truncate(path / "zarr.json", 30),
    "short array metadata": lambda path: os.truncate(path / "weights/zarr.json", 30),
    "other shape": lambda path: edit(path / "squares/zarr.json", shape=[22, 4]),
    "no steps": lambda path: edit(path / "zarr.json", "attributes", steps=None),
    "no betas": lambda path: edit(
        path / "zarr.json", "attributes", optimizer={"name": "Adam", "lr": 1}
    ),
}


@pytest.mark.parametrize("how", slow_but(DAMAGE, "missing chunk", "flipped bit", "mixed saves"))
def test_damage_is_named(saved, xp, how):
    DAMAGE[how](saved)
    with pytest.raises(ValueError, match=r"saved.* is damaged"):
        dx.Table.load(saved)


def test_what_is_no_checkpoint_of_this_version_is_named(saved):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        dx.Table.load(saved / "nothing")
    with pytest.raises(ValueError, match="no checkpoint"):
        dx.Table.load(saved / "weights")
    with pytest.raises(ValueError, match="device"):
        dx.Table.load(saved, device="gpu")
    edit(saved / "zarr.json", "attributes", version=2)
    with pytest.raises(ValueError, match=r"version 2.*newer"):
        dx.Table.load(saved)
