"""Work on one GPU creates no CUDA context on another, and restores a current GPU that has one."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import dindex as dx
from dindex._core.arrays import to_device_of, to_host
from dindex._core.devices import using_device
from dindex._eager import context
from dindex._interop import borrowed
from dindex._interop.foreign import adopt
from dindex._ops.inputs import on_device_of
from tests.ops import pretend_gpu
from tests.ops.pretend_gpu import ByDLPack, ByInterface
from tests.ops.test_borrowed import python

VALUES = np.arange(3)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(borrowed, "_keeper", cache(borrowed._Keeper))
    monkeypatch.setattr(context, "register_cupy_serializers", lambda: None)
    monkeypatch.setattr("dindex._core.arrays.to_gpu", lambda x: x)
    cupy = pretend_gpu.install(monkeypatch)
    yield cupy
    borrowed._keeper(1).stop()


def call(gpu, x):
    with on_device_of(x):
        assert gpu.current.device == 1


def task(gpu, x):
    assert context.run(lambda chunks: gpu.current.device, [x]) == 1


def failure(gpu, x):
    with pytest.raises(ZeroDivisionError):
        context.run(lambda chunk: 1 / 0, x)


USES = {
    "call": call,
    "task": task,
    "failure": failure,
    "upload": lambda gpu, x: to_device_of(VALUES, x),
    "download": lambda gpu, x: to_host(x),
    "dlpack": lambda gpu, x: adopt(ByDLPack(VALUES, 1), "x"),
    "interface": lambda gpu, x: adopt(ByInterface(VALUES, 1), "x"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("contexts", [{1}, {0, 1}], ids=["0-unused", "0-used"])
def test_a_new_thread_works_on_gpu_1(gpu, use, contexts):
    def work():
        USES[use](gpu, gpu.asarray(ByDLPack(VALUES, 1)))
        return gpu.current.device

    gpu.contexts |= contexts
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() == min(contexts)
    assert gpu.contexts == contexts


def test_a_borrowed_array_is_dropped_on_another_thread(gpu):
    gpu.cuda.runtime.setDevice(1)
    views = [adopt(ByDLPack(VALUES, 1), "x")]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(views.clear).result()
    assert gpu.contexts == {1}


def test_blocks_nest(gpu):
    with using_device(1):
        with using_device(0):
            assert gpu.current.device == 0
        assert gpu.current.device == 1
    assert gpu.current.device == 0


def test_no_module_uses_cupys_own_block():
    files = Path(dx.__file__).parent.rglob("*.py")
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()]
    assert not [line for line in lines if "with " in line and "cuda.Device(" in line]


@pytest.mark.gpu
def test_the_driver_says_whether_a_gpu_has_a_context():
    code = """
import cupy
from dindex._core.devices import has_context, using_device
cupy.cuda.runtime.getDevice()
print(has_context(0))
with using_device(0):
    cupy.empty(1)
print(has_context(0))
"""
    assert python(code)[:2] == (0, "False\nTrue\n")


@pytest.mark.gpu(2)
def test_a_real_thread_leaves_gpu_0_alone():
    code = """
import cupy, dindex as dx
from concurrent.futures import ThreadPoolExecutor
from dindex._core.devices import has_context
cupy.cuda.runtime.setDevice(1)
sums = ThreadPoolExecutor(1).submit(dx.segment_sum, cupy.arange(3), [0, 1, 1]).result()
print(sums.tolist(), has_context(0))
"""
    assert python(code)[:2] == (0, "[0, 3] False\n")
