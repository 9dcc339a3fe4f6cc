"""A caller on the shards' machine reads and changes them directly."""

import gc
import itertools
import mmap
import multiprocessing
import os
import pickle
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import dask.array as da
import ml_dtypes
import numpy as np
import psutil
import pytest

import dindex as dx
from dindex._core.errors import Rejected
from dindex._table import mapped, mappings, memory
from dindex._table.changes import Step
from dindex._table.joint import JointView
from dindex._table.peers import Peers
from dindex._table.shared_memory import SharedBlock, locked
from tests.asserts import assert_close, assert_same
from tests.table.reference import (
    OPTIMIZERS,
    Reference,
    batch,
    eventually,
    normal,
    rows_of,
    slow_but,
    threaded_cluster,
    train,
)

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares shards"),
]
W = normal(23, 4)


def is_mapped(table):
    table.lookup([0])
    return mappings.find(table._rows._key) is not None


def shared_files():
    """Return this process's descriptors of shared memory, apart from headers."""
    found = []
    gc.collect()  # Compiling a loop leaves cycles that refer to its arguments.
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if "dindex-table" in os.readlink(path) and path.stat().st_size > mmap.PAGESIZE + 512:
                found.append(path)
    return found


def processes(workers=2, **options):
    options = {"threads_per_worker": 1, "silence_logs": "critical"} | options
    return dx.cluster("cpu", n_workers=workers, **options)


@pytest.mark.parametrize("dtype", slow_but(["f4", "f2", ml_dtypes.bfloat16], "f4"))
def test_shards_that_lie_far_apart_are_read_as_one_array(dtype):
    weights, far = normal(5, 3, dtype=dtype), mmap.mmap(-1, mmap.PAGESIZE)
    shards = [np.ndarray((3, 3), dtype, far), weights[1::2].copy()]
    shards[0][...] = weights[::2]
    view, rows = JointView(shards), np.array([4, 1, 5, 0, -1, 3])
    places = view.locate(rows)
    assert_same(places == -1, [False, False, True, False, True, False])
    assert_same(dx.gather(view.array, places[:2]), weights[[4, 1]])
    found = dx.embedding_bag(view.array, places.reshape(1, 6), reduce="max", mode="drop")
    assert_same(found[0], weights[[4, 1, 0, 3]].max(0))


@pytest.mark.parametrize("count", [1, 257])
def test_rows_are_located_among_three_shards(eager, count):
    view = JointView([eager.put(W[k::3].copy()) for k in range(3)])
    rows = np.random.default_rng(0).integers(0, len(W), count)
    found = dx.gather(view.array, view.locate(eager.put(rows), checked=True))
    assert_same(eager.get(found), W[rows])
    for bad in -1, len(W), 2**63 - 1, -(2**63):
        given = eager.put(np.append(rows, bad))
        assert eager.get(view.locate(given))[-1] == -1
        with pytest.raises(Rejected):
            view.locate(given, checked=True)


def test_batches_need_no_messages_and_memory_is_private_and_given_back(three_workers, monkeypatch):
    before, twin = len(shared_files()), Reference(W, OPTIMIZERS["Adagrad"])
    with dx.Table(W, OPTIMIZERS["Adagrad"]) as table:
        train(table, [0])
        twin.update(*batch(0, *W.shape))
        assert {stat.S_IMODE(path.stat().st_mode) for path in shared_files()} == {0o600}
        with monkeypatch.context() as patch:
            patch.delattr(Peers, "ask")
            table.update_bags([[1, 2]], None, W[:1])
            twin.update([1, 2], W[[0, 0]])
            table.assign([5], W[:1])
            twin.w[5] = W[0]
            assert_close(table.bag([[1, 5]])[0], twin.weights[[1, 5]].sum(0))
            assert_close(rows_of(table), twin.weights)
            assert table.steps == 2
    eventually(lambda: len(shared_files()) <= before)


def test_a_mapping_that_holds_other_bytes_is_refused(monkeypatch):
    block = SharedBlock.create(1000)
    block.arrays({"x": (4, W.dtype)}, 23)["x"][...] = W
    monkeypatch.setattr("dindex._table.shared_memory._OWN", {})
    assert_same(SharedBlock.open(block.exported).arrays({"x": (4, W.dtype)}, 23)["x"], W)
    for wrong in {"pattern": bytes(256)}, {"inode": 0}, {"machine": "another"}:
        with pytest.raises(OSError, match=r"owner wrote|another machine"):
            SharedBlock.open(block.exported._replace(**wrong))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("within_a_call", [False, True])
def test_a_fork_shares_no_lock_that_its_parent_takes_later(within_a_call):
    import fcntl

    block, forking = SharedBlock.create(0), multiprocessing.get_context("fork")
    meeting = forking.Barrier(2, timeout=30)
    child = forking.Process(target=lambda: (meeting.wait(), meeting.wait(), locked([block], int)))
    locked([block], child.start if within_a_call else int)
    if not within_a_call:
        child.start()
    meeting.wait()
    try:
        with block.spare_lock_file() as file:  # As in a kill, it is closed while it is locked.
            block.lock(file)
        with block.lock_file() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        meeting.wait()
        child.join(10)
        child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("lacking", ["shared memory", "room for a journal"])
def test_messages_serve_where_mapping_cannot(three_workers, monkeypatch, lacking):
    if lacking == "shared memory":
        monkeypatch.delattr(os, "memfd_create")
    else:
        monkeypatch.setattr(memory, "may_allocate", lambda nbytes: False)
    reference = Reference(W, OPTIMIZERS["Adam"])
    with dx.Table(W, OPTIMIZERS["Adam"]) as table:
        train(table, [0])
        reference.update(*batch(0, *W.shape))
        assert_close(rows_of(table), reference.weights)
        assert is_mapped(table) == (lacking != "shared memory")


@pytest.mark.parametrize("next_call", ["lookup", "update", "save"])
def test_a_call_by_messages_undoes_half_a_step(three_workers, monkeypatch, tmp_path, next_call):
    def on_two_shards(step, optimizer, arrays, position, counter):
        if position.first_row == 2:
            raise MemoryError
        apply(step, optimizer, arrays, position, counter)

    apply, reference = Step.apply, Reference(W, OPTIMIZERS["Adam"])
    with dx.Table(W, OPTIMIZERS["Adam"]) as table:
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(Step, "apply", on_two_shards)
            table.update([0, 1, 2, 23, 1], W[:5], mode="drop")
        monkeypatch.setattr(mappings, "map_table", lambda *args: None)
        if next_call == "update":
            table.update([0, 1], W[5:7])
            reference.update([0, 1], W[5:7])
        if next_call == "save":
            table.save(tmp_path / "saved")
        with dx.Table.load(tmp_path / "saved") if next_call == "save" else table as seen:
            assert_close(rows_of(seen), reference.weights)
            assert seen.steps == reference.t


def test_a_retried_task_makes_the_step_that_was_undone(three_workers, monkeypatch):
    def failing_once(*args):
        apply(*args)
        if next(calls) == 4:
            raise MemoryError

    def three_steps(table):
        for row in range(3):
            table.update([row], [[-1.0]])

    apply, calls = Step.apply, itertools.count()
    monkeypatch.setattr(Step, "apply", failing_once)
    with dx.Table(np.zeros((3, 1))) as table:
        three_workers.submit(three_steps, table, retries=1).result()
        assert (rows_of(table).tolist(), table.steps) == ([[1], [1], [1]], 3)


def test_a_direct_caller_hears_of_a_checkpoint_that_another_saved(tmp_path):
    with threaded_cluster(1) as client, dx.Table(W) as table:
        train(table, [0])
        other, own = pickle.loads(pickle.dumps(table._rows.for_other_processes())), table._storage
        table._storage = other
        table.save(tmp_path / "saved")
        table._storage = own
        table.lookup([0])
        client.sync(client.cluster.workers[0].close)
        with pytest.raises(dx.TableLostError, match="saved, at step 1"):
            table.lookup([0])


@pytest.mark.slow
def test_a_killed_worker_is_noticed_at_once_and_its_memory_is_let_go():
    before = len(shared_files())
    with processes() as client, dx.Table(W) as table:
        train(table, [0])
        assert client.submit(is_mapped, table).result()
        os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)
        with pytest.raises(dx.TableLostError):
            table.lookup([0])
        eventually(lambda: len(shared_files()) <= before)
        eventually(lambda: not any(client.run(lambda: len(mappings._MAPPED)).values()))


@pytest.mark.slow
def test_a_worker_maps_only_what_leaves_it_room():
    def crowd(table):
        ballast = np.ones(int(0.62 * limit) - psutil.Process().memory_info().rss, "u1")
        eventually(lambda: mappings.find(table._rows._key) is None)
        return table.lookup([1]), ballast.size

    limit = 1_600_000_000
    with processes(memory_limit=limit) as client:
        with dx.Table(da.ones((3_400_000, 64), dtype="f4", chunks=(50_000, 64))) as large:
            assert not client.submit(is_mapped, large).result()
        with dx.Table(W) as small:
            there = {"workers": min(client.nthreads())}
            assert client.submit(is_mapped, small, **there).result()
            assert_same(client.submit(crowd, small, **there).result()[0], W[1:2])


# Each step changes some of the shared rows, and a row of its own. Adam's rate grows with the step's
# number, so that row tells whether the step was made, and at which place in the order.
SHARED, WIDTH, WRITERS, STEPS = 48, 256, 5, 40
TELLING = dx.optim.Adam(1.0, betas=(0.0, 0.999), eps=0.0)


def batch_of(writer, step):
    rng = np.random.default_rng([writer, step])
    rows = np.append(rng.integers(0, SHARED, 30), SHARED + writer * STEPS + step)
    return rows, np.append(rng.normal(size=30), 1.0)[:, None] * np.ones(WIDTH)


def die_at_line(count):
    """Have this process killed after so many lines of the code that changes mapped rows."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_name != "_write":
            return None
        if next(lines) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def write(pickled, writer, start, fatal_step, fatal_line):
    table = pickle.loads(pickled)
    if fatal_step is None:
        mappings.map_table = lambda *args: None
    table.update(*batch_of(writer, 0))
    start.wait()
    for step in range(1, STEPS):
        if step == fatal_step:
            die_at_line(fatal_line)
        table.update(*batch_of(writer, step))


@pytest.mark.slow
def test_writers_readers_and_kills_leave_a_serial_order_of_whole_steps():
    def read():
        while not done.wait(0.005):
            assert not np.ptp(table.lookup(np.arange(SHARED)), axis=1).any()

    rng, spawn = np.random.default_rng(0), multiprocessing.get_context("forkserver")
    spawn.set_forkserver_preload([__name__, "dindex._table.sharded"])
    zeros = np.zeros((SHARED + WRITERS * STEPS, WIDTH))
    # Before any row, between the two shards, before the commit and after it. One uses messages.
    deaths = [(int(rng.integers(5, STEPS // 2)), line) for line in (4, 13, 19, 22)] + [(None, None)]
    done, start = threading.Event(), spawn.Barrier(WRITERS)
    with threaded_cluster(2), dx.Table(zeros, TELLING) as table, ThreadPoolExecutor(2) as pool:
        writers = [
            spawn.Process(target=write, args=(pickle.dumps(table), k, start, *death), daemon=True)
            for k, death in enumerate(deaths)
        ]
        try:
            for writer in writers:
                writer.start()
            readers = [pool.submit(read) for _ in range(2)]
            for writer in writers:
                writer.join(240)
        finally:
            done.set()
            for writer in writers:
                writer.kill()
        for reader in readers:
            reader.result()
        rows, steps = rows_of(table), table.steps
    assert [writer.exitcode for writer in writers] == [-signal.SIGKILL] * 4 + [0]
    moved = -rows[SHARED:, 0]
    made = (moved > 0).reshape(WRITERS, STEPS)
    # A step that finds another's cut short goes by messages, so a writer may die a step later.
    for own, (step, line) in zip(made, deaths, strict=True):
        assert own[: own.sum()].all()
        assert own.sum() >= (STEPS if step is None else step + (line == 22))
    reference = Reference(zeros, TELLING)
    for own in np.argsort(moved)[-steps:]:
        reference.update(*batch_of(*divmod(int(own), STEPS)))
    assert steps == made.sum()
    assert_close(rows, reference.weights)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
@pytest.mark.parametrize(("owner", "method"), [(Step, "apply"), (mapped, "copy_rows")])
def test_a_signal_handler_saves_whole_steps(name, owner, method, tmp_path, monkeypatch):
    """Batch systems announce the end of a job by a signal, which may come within any call."""
    number, original, path = getattr(signal, name), getattr(owner, method), tmp_path / "last.zarr"

    def signalled(*args):
        monkeypatch.undo()
        signal.raise_signal(number)
        return original(*args)

    def save_and_exit(*_):
        # Here a deadlock would be a timeout. The pool's thread ends once the locks are free.
        pool.submit(table.save, path).result(30)
        raise SystemExit

    with threaded_cluster(2), dx.Table(W) as table, ThreadPoolExecutor(1) as pool:
        assert is_mapped(table)
        before = signal.signal(number, save_and_exit)
        try:
            monkeypatch.setattr(owner, method, signalled)
            with pytest.raises(SystemExit):
                table.update(np.arange(len(W)), np.ones_like(W))
                table.lookup([0])
        finally:
            assert signal.signal(number, before) is save_and_exit
    with dx.Table.load(path) as saved:
        assert saved.steps == 1
        assert_same(rows_of(saved), W - 1)


def test_a_signal_handler_may_read_while_the_shards_are_being_mapped(monkeypatch):
    original, seen = mappings._open, []

    def interrupted(*args):
        monkeypatch.undo()
        seen.append(table.lookup([3]))  # Python runs a handler in the thread that it interrupts.
        return original(*args)

    with threaded_cluster(2), dx.Table(W) as table:
        monkeypatch.setattr(mappings, "_open", interrupted)
        assert is_mapped(table)
        assert_same(seen[0], W[[3]])
