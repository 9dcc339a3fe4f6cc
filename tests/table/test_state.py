"""Copying, restoring and comparing the whole state of a table."""

import pickle

import numpy as np
import pytest
import zarr

import dindex as dx
from dindex._table import state
from tests.asserts import assert_close, assert_same
from tests.places import to_numpy
from tests.table.reference import OPTIMIZERS, Reference, batch, normal, rows_of, train

W, ADAM = normal(23, 4), OPTIMIZERS["Adam"]


def expected_after(steps):
    reference = Reference(W, ADAM)
    for step in steps:
        reference.update(*batch(step, *W.shape))
    return reference


def test_a_clone_has_the_state_and_goes_its_own_way(make):
    train(table := make(W, ADAM), range(3))
    with state.clone(table) as copy:
        assert state.is_local(copy) == state.is_local(table)
        assert state.version(copy) == state.version(table)
        assert state.identity(copy) != state.identity(table)
        train(copy, [3])
        train(table, [4])
        assert state.version(copy) != state.version(table)
        assert_close(rows_of(table), expected_after([0, 1, 2, 4]).weights)
        table.close()
        assert_close(rows_of(copy), expected_after([0, 1, 2, 3]).weights)


def test_a_task_can_clone_a_table(three_workers):
    def trained_copy(table):
        with state.clone(table) as copy:
            train(copy, [1])
            return rows_of(copy)

    train(table := dx.Table(W, ADAM), [0])
    assert_close(three_workers.submit(trained_copy, table).result(), expected_after([0, 1]).weights)
    assert table.steps == 1


def test_a_clone_that_does_not_fit_is_refused(monkeypatch):
    table = dx.Table(W)
    monkeypatch.setattr("dindex._table.memory.free_in_process", lambda: 0)
    with pytest.raises(MemoryError, match="does not fit"):
        state.clone(table)


def test_a_version_follows_the_state_through_a_checkpoint(make, tmp_path):
    table, unrelated = make(W, ADAM), make(W + 1, ADAM)
    seen = [state.version(table), state.version(unrelated)]
    for each in table, unrelated:
        train(each, [0])
        seen.append(state.version(each))
    table.save(tmp_path / "saved")
    with dx.Table.load(tmp_path / "saved") as loaded:
        assert state.version(loaded) == state.version(table) == seen[2]
        for step, each in enumerate([table, loaded]):
            train(each, [step])
            seen.append(state.version(each))
    assert len(set(seen)) == 6
    assert state.identity(pickle.loads(pickle.dumps(table))) == state.identity(table)


def test_a_checkpoint_needs_no_state_attribute(tmp_path):
    dx.Table(W).save(tmp_path / "saved")
    del zarr.open_group(tmp_path / "saved").attrs["state"]
    first, second = (dx.Table.load(tmp_path / "saved") for _ in range(2))
    assert_same(rows_of(first), W)
    assert state.version(first) == state.version(second)


@pytest.mark.parametrize("module", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_an_exported_state_is_a_copy_that_training_goes_on_from(module):
    xp = pytest.importorskip(module)
    train(table := dx.Table(xp.asarray(W), ADAM), range(3))
    arrays, steps = state.export_state(table)
    train(table, [7])
    assert_close(to_numpy(arrays["moment"]), expected_after(range(3)).m.astype("f4"))
    for target in table, dx.Table(xp.zeros_like(xp.asarray(W)), ADAM), dx.Table(W + 1, ADAM):
        before = state.version(target)
        state.import_state(target, arrays, steps)
        assert state.version(target) != before
        train(target, [3])
        assert target.steps == 4
        assert_close(rows_of(target), expected_after(range(4)).weights)


def test_a_state_that_does_not_fit_changes_nothing():
    table, arrays = dx.Table(W, ADAM), dict.fromkeys(["weights", "moment", "squares"], W + 1)
    for message, given, steps in [
        ("has the arrays", {"weights": W + 1}, 1),
        (r"squares has shape \(22, 4\)", arrays | {"squares": W[1:]}, 1),
        ("dtype float64", arrays | {"squares": np.zeros(W.shape)}, 1),
        ("steps", arrays, -1),
    ]:
        with pytest.raises(ValueError, match=message):
            state.import_state(table, given, steps)
    assert table.steps == 0
    assert_same(rows_of(table), W)
