"""A ``KeyboardInterrupt`` leaves a change whole or not made, wherever it comes."""

import asyncio
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._table import rebuild, state
from dindex._table.actor import ShardActor
from tests.asserts import assert_same
from tests.places import to_numpy
from tests.table.reference import OPTIMIZERS, normal, rows_of, slow_but, threaded_cluster

pytestmark = pytest.mark.extended

PACKAGE = str(Path(dx.__file__).parent)
SAVED = {name: abs(normal(9, 4, seed=k)) for k, name in enumerate(["weights", "moment", "squares"])}
CHANGES = {
    "update": lambda table: table.update([1, 5, 1], normal(3, 4)),
    "empty update": lambda table: table.update([], normal(0, 4)),
    "update_bags": lambda table: table.update_bags([[1, 5], [1, 2]], None, normal(2, 4)),
    "import": lambda table: state.import_state(
        table, SAVED | {"weights": SAVED["weights"].astype(table.dtype)}, 7
    ),
}


def interrupted(call, at):
    """Raise at the ``at``-th line or return that ``call`` reaches, if it gets that far."""
    events = itertools.count()

    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not (file.startswith(PACKAGE) and ("_table" in file or "optimizers" in file)):
            return None
        if event in ("line", "return") and next(events) == at:
            raise KeyboardInterrupt
        return trace

    # Unlike a signal, a trace function can raise where an `except` block cannot clean up, and its
    # exception then counts as being handled for good. A generator keeps that state to itself.
    def traced():
        sys.settrace(trace)
        yield call()

    before = sys.gettrace()
    try:
        with np.errstate():
            list(traced())
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
        assert sys.exception() is None
    return False


def contents(table):
    arrays, steps = state.export_state(table)
    return steps, [to_numpy(x).tobytes() for x in arrays.values()]


@pytest.mark.parametrize("module", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["f4", ml_dtypes.bfloat16])
@pytest.mark.parametrize("change", CHANGES)
def test_an_interrupt_at_any_line(module, dtype, change):
    def trained():
        table = dx.Table(weights, OPTIMIZERS["Adam"])
        table.update([1, 2], normal(2, 4, seed=1))
        return table

    weights = pytest.importorskip(module).asarray(normal(9, 4, dtype=dtype))
    before = contents(table := trained())
    CHANGES[change](table)
    after, outcomes = contents(table), set()
    for at in itertools.count():
        version = state.version(table := trained())
        if not interrupted(lambda table=table: CHANGES[change](table), at):
            break
        found = contents(table)
        assert found in (before, after)
        assert (state.version(table) == version) == (found == before)
        outcomes.add(found == after)
    assert outcomes == {False, True}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares shards")
@pytest.mark.parametrize("every", slow_but([1, 23], 23))
@pytest.mark.parametrize("assigns", [False, True])
def test_an_interrupt_at_any_line_of_a_change_to_mapped_shards(assigns, every):
    def change(table):
        (table.assign if assigns else table.update)([1, 4, 1], normal(3, 4, seed=at))

    with threaded_cluster(2), dx.Table(normal(9, 4), OPTIMIZERS["Adam"]) as table:
        twin = rebuild.from_state(
            {name: 0 * x for name, x in SAVED.items()} | {"weights": normal(9, 4)},
            0, OPTIMIZERS["Adam"], False,
        )  # fmt: skip
        for at in itertools.count(0, every):
            for each in table, twin:  # It also shows whether the optimizer's state was put back.
                each.update([1, 4], normal(2, 4))
            version = state.version(table)
            was_interrupted = interrupted(lambda: change(table), at)
            if state.version(table) != version:
                change(twin)
            assert table.steps == twin.steps
            assert_same(rows_of(table), rows_of(twin))
            if not was_interrupted:
                break


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_signals_leave_the_steps_counted_and_the_table_free():
    table, rng = dx.Table(np.zeros((64, 64), "f4")), np.random.default_rng(0)
    rows, g, errors = np.arange(64), np.full((64, 64), -1, "f4"), []
    table.update(rows, g)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        while len(errors) < 50:
            try:
                with np.errstate():
                    signal.setitimer(signal.ITIMER_VIRTUAL, rng.uniform(1e-4, 1e-3))
                    for _ in range(1000):
                        table.update(rows, g)
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except KeyboardInterrupt as error:
                errors.append(error)  # A notebook keeps the traceback too.
    finally:
        signal.signal(signal.SIGVTALRM, before)
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(rows_of, table).result(), -g * table.steps)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs a signal to a thread")
def test_on_workers_the_next_call_sees_an_interrupted_step(by_messages, monkeypatch):
    async def slow_commit(actor, *args):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await asyncio.sleep(0.3)
        return await commit(actor, *args)

    commit, before = ShardActor.commit, signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with threaded_cluster(2), dx.Table(np.zeros((2, 1))) as table:
            slow_commit.__module__, slow_commit.__qualname__ = (
                ShardActor.__module__,
                "ShardActor.commit",
            )
            monkeypatch.setattr(ShardActor, "commit", slow_commit)
            with pytest.raises(KeyboardInterrupt):
                table.update([0, 1], [[-1], [-1]])
            assert table.steps == 1
            assert_same(rows_of(table), np.ones((2, 1)))
    finally:
        signal.signal(signal.SIGUSR1, before)
