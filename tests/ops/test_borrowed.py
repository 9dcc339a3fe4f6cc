"""Another library's GPU memory lives until the work on it is done, and not much longer."""

import subprocess
import sys
import time
import weakref
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import dindex as dx
from dindex._core.arrays import to_device_of
from dindex._interop import borrowed
from dindex._interop.foreign import adopt
from tests.asserts import assert_same
from tests.ops import pretend_gpu
from tests.ops.pretend_gpu import ByDLPack, ByInterface
from tests.ops.test_devices import SPIN
from tests.ops.test_dlpack import Foreign, from_jax, from_torch

ROWS = np.arange(2**16, dtype="float32").reshape(-1, 64)
PICKED = np.array([1000, 3, 512])


def dies(reference, within=5):
    deadline = time.monotonic() + within
    while reference() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    return reference() is None


def lives(reference):
    return not dies(reference, within=0.03)


def python(code):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=root, capture_output=True, text=True, timeout=120
    )
    return done.returncode, done.stdout, done.stderr


# With a pretended GPU


@pytest.fixture
def gpu(monkeypatch):
    keepers = []

    def keeper(device):
        keepers.append(borrowed._Keeper(device))
        return keepers[-1]

    monkeypatch.setattr(borrowed, "_keeper", cache(keeper))
    yield pretend_gpu.install(monkeypatch)
    for made in keepers:
        made.stop()


def borrow(kind=ByDLPack, device=0):
    """A view of a temporary, and a weak reference to that."""
    lent = kind(PICKED, device)
    return adopt(lent, "x"), weakref.ref(lent)


def busy(stream):
    stream.work.append(lambda: None)
    return stream


@pytest.mark.parametrize("kind", [ByDLPack, ByInterface])
@pytest.mark.parametrize("device", [0, 1])
def test_memory_goes_after_the_view_and_the_work(gpu, kind, device):
    for _ in range(2):  # The second round uses an event again.
        view, lent = borrow(kind, device)
        assert lives(lent)
        stream, pointer = busy(gpu.streams[device]), view.data
        del view
        assert lives(lent)
        busy(stream).run(len(stream.work) - 1)
        assert dies(lent)
        assert sys.getrefcount(pointer) == 2


def test_each_loan_waits_for_its_own_stream(gpu):
    slow, (view, on_slow) = busy(gpu.streams[0]), borrow()
    gpu.streams[0] = pretend_gpu.Stream(gpu, 0)
    del view
    on_idle = borrow()[1]
    assert dies(on_idle)
    assert lives(on_slow)
    slow.run()
    assert dies(on_slow)


@pytest.mark.parametrize("capturing", [True, "failed"])
def test_nothing_is_recorded_during_a_capture(gpu, capturing):
    stream, (view, before) = busy(gpu.streams[0]), borrow()
    stream.capturing = capturing
    during = borrow()[1]
    del view
    assert during() is None
    assert lives(before)
    stream.capturing = False
    assert lives(before)
    stream.run()
    assert dies(before)


def test_python_exits_quietly_with_work_and_views_left():
    code = """
import atexit, threading, pytest
from tests.ops import pretend_gpu
from dindex._interop.foreign import adopt
import numpy as np

def borrow():
    return adopt(pretend_gpu.ByDLPack(np.ones(1)), "x")

def last():
    borrow()
    print(threading.active_count())

atexit.register(last)
pretend_gpu.install(pytest.MonkeyPatch()).streams[0].work.append(None)
borrow()
kept = borrow()
print(threading.active_count())
"""
    assert python(code) == (0, "2\n1\n", "")


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("first", [0, 1])
def test_ids_from_another_gpu_are_copied_between_its_writes(gpu, step, first):
    ids = gpu.asarray(ByDLPack(np.zeros(3 * step, int)[::step], device=1))
    gpu.streams[1].work.append(lambda: np.copyto(ids.values, PICKED))
    moved = to_device_of(ids, gpu.asarray(ByDLPack(ROWS)))
    gpu.streams[1].work.append(lambda: ids.values.fill(-1))
    assert (moved.data.device_id, gpu.streams[1].finished) == (0, 0)
    gpu.streams[first].run()
    gpu.streams[1 - first].run()
    assert_same(moved.values, PICKED)


# On a real one


class Interface:
    """An array that offers the CUDA array interface and nothing else."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": None}


@pytest.fixture
def cupy(monkeypatch):
    """CuPy, on a stream that no other waits for."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    cupy = import_module("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield cupy
        stream.synchronize()


def stall(cupy, cycles=2 * 10**9):
    """Keep the current stream busy for about a second."""
    cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(cycles),))


@pytest.mark.gpu
def test_new_segments_serve_another_stream_at_once(cupy):
    data = cupy.ones((1000, 64), "f4")
    for shift in 0, 3:  # The first round compiles.
        ids = cupy.arange(1000) % 10 + shift
        stall(cupy, 2 * 10**8)
        segments = dx.Segments.from_ids(ids, 10, mode="drop")
        with cupy.cuda.Stream(non_blocking=True):
            sums = dx.segment_sum(data, segments).get()
        assert sums[:, 0].tolist() == [0] * shift + [100] * (10 - shift)


@pytest.mark.gpu
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("late", [0, 1])
def test_ids_from_another_stream_are_copied_between_its_writes(cupy, monkeypatch, step, late):
    """Two streams of one card stand for two GPUs, and one of them is kept busy."""
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    data, picked, ids = cupy.asarray(ROWS), cupy.asarray(PICKED), cupy.empty(3 * step, int)[::step]
    monkeypatch.setattr("dindex._core.arrays.device_of", lambda x: int(x is not data))
    monkeypatch.setattr("dindex._core.arrays.using_device", streams.__getitem__)
    for cycles in 1, 2 * 10**8:  # The first round compiles and allocates.
        ids.fill(0)
        cupy.cuda.runtime.deviceSynchronize()
        with streams[late]:
            stall(cupy, cycles)
        with streams[1]:
            ids[:] = picked
            moved = to_device_of(ids, data)
            ids.fill(-1)
        busy = not streams[late].done
        cupy.cuda.runtime.deviceSynchronize()
        found, moved = moved.get(), None
    assert busy, "something waited for the GPU"
    assert_same(found, PICKED)


def assert_outlives_the_call(cupy, make, lend=lambda x: x):
    """``make`` gives a finished array of a value added to ``ROWS``, in memory that it reuses."""
    stream, indices = cupy.cuda.get_current_stream(), cupy.asarray(PICKED)
    # Compiling and allocating could wait for the GPU, so they are done first.
    stall(cupy, 1)
    warm = [make(0) for _ in range(8)]
    dx.gather(lend(warm[0]), indices, mode="clip")
    stream.synchronize()
    del warm
    time.sleep(0.05)

    table = lend(make(0))
    lent = weakref.ref(table)
    stall(cupy)
    result = dx.gather(table, indices, mode="clip")
    del table
    others = [make(-1) for _ in range(4)]
    assert not stream.done, "something waited for the GPU"
    assert_same(result.get(), ROWS[PICKED])
    assert dies(lent)
    del others


@pytest.mark.gpu
def test_a_temporary_jax_array(cupy):
    rows = from_jax(ROWS, gpu=True)
    assert_outlives_the_call(cupy, lambda n: (rows + n).block_until_ready())


@pytest.mark.gpu
@pytest.mark.parametrize("lend", [lambda x: x, Interface], ids=["dlpack", "interface"])
def test_a_pytorch_tensor_on_a_side_stream(cupy, lend):
    rows, torch = from_torch(ROWS, gpu=True), import_module("torch")
    torch.cuda.synchronize()
    side = torch.cuda.Stream()

    def make(n):
        made = rows + n
        side.synchronize()
        return made

    with torch.cuda.stream(side):
        assert_outlives_the_call(cupy, make, lend)


@pytest.mark.gpu
@pytest.mark.parametrize("owner", ["pytorch", "cupy"])
def test_a_tensor_from_a_side_stream_used_on_the_default_stream(cupy, owner):
    rows, torch = from_torch(ROWS, gpu=True), import_module("torch")
    side, lender = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()
    theirs = cupy.asarray(ROWS)
    cupy.cuda.Device().synchronize()

    def make(n):
        with torch.cuda.stream(side), lender:
            made = rows + n if owner == "pytorch" else torch.from_dlpack(theirs + n)
        side.synchronize()
        lender.synchronize()
        return made

    with cupy.cuda.Stream.null:
        assert_outlives_the_call(cupy, make)


@pytest.mark.gpu
def test_tensors_of_the_same_stream_do_not_pile_up(cupy):
    rows, torch = from_torch(ROWS, gpu=True), import_module("torch")
    with cupy.cuda.Stream.null:
        indices = cupy.asarray(PICKED)
        dx.gather(rows + 0, indices, mode="clip")
        stall(cupy)
        before = torch.cuda.memory_allocated()
        gathered = [dx.gather(rows + n, indices, mode="clip") for n in range(20)]
        assert torch.cuda.memory_allocated() <= before
        for n, result in enumerate(gathered):
            assert_same(result.get(), ROWS[PICKED] + n)


@pytest.mark.gpu(2)
@pytest.mark.parametrize("step", [1, 2])
def test_ids_that_another_gpu_is_still_writing(cupy, step):
    table = cupy.asarray(ROWS)
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True):
        ready, late = cupy.asarray(PICKED), cupy.zeros(3 * step, int)[::step]
        for cycles in (1, 10**9):  # The first round compiles.
            late.fill(0)
            stall(cupy, cycles)
            late[...] = ready
            result = dx.gather(table, late, mode="clip")
    assert_same(result.get(), ROWS[PICKED])


@pytest.mark.gpu
@pytest.mark.parametrize("lend", [Foreign, Interface])
def test_an_array_from_the_pool_of_another_stream(cupy, lend):
    side = cupy.cuda.Stream(non_blocking=True)
    with side:
        rows = cupy.asarray(ROWS)

    def make(n):
        with side:
            made = rows + n
        side.synchronize()
        return made

    def lend_from_side(x):
        with side:
            return lend(x)

    assert_outlives_the_call(cupy, make, lend_from_side)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["Relaxed", "Global"])
def test_a_capture_while_memory_is_held(cupy, mode):
    stream, table, indices = cupy.cuda.get_current_stream(), *map(cupy.asarray, (ROWS, PICKED))
    out = dx.gather(Interface(table), indices, mode="clip")
    stall(cupy)
    dx.gather(Interface(table), indices, mode="clip", out=out)
    stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
    try:
        dx.gather(Interface(table), indices, mode="clip", out=out)
        time.sleep(0.05)  # The earlier work is asked about meanwhile.
    finally:
        graph = stream.end_capture()
    table += 1
    graph.launch(stream)
    assert_same(out.get(), ROWS[PICKED] + 1)


@pytest.mark.gpu
@pytest.mark.slow
def test_python_exits_while_the_gpu_reads(cupy):
    code = f"""
import cupy, dindex as dx
from {__name__} import Foreign, stall
table, indices = cupy.ones((4, 4)), cupy.arange(4)
dx.gather(Foreign(table), indices, mode="clip")
stall(cupy)
dx.gather(Foreign(table), indices, mode="clip")
"""
    status, _, errors = python(code)
    assert (status, "Traceback" in errors) == (0, False), errors
