"""Enough of CuPy to test streams, events and contexts with no GPU. Nothing runs unless told."""

import sys
import threading
from types import SimpleNamespace

import numpy as np


class Event:
    def __init__(self, disable_timing=False):
        self.stream, self.after = None, 0

    @property
    def done(self):
        return self.stream.finished >= self.after


class Stream:
    def __init__(self, cupy, device):
        self.cupy, self.device, self.ptr = cupy, device, id(self)
        self.work, self.finished, self.capturing = [], 0, False

    def is_capturing(self):
        self.cupy.contexts.add(self.cupy.current.device)
        if self.capturing == "failed":
            raise RuntimeError("the capture is invalid")
        return self.capturing

    def record(self, event=None):
        assert not self.capturing, "an event was recorded into a graph"
        assert self.cupy.current.device == self.device
        event = event or Event()
        event.stream, event.after = self, len(self.work)
        return event

    def wait_event(self, event):
        self.work.append(lambda: event.stream.run(event.after))

    def run(self, stop=None):
        while self.finished < (len(self.work) if stop is None else stop):
            self.work[self.finished]()
            self.finished += 1


class Array:
    def __init__(self, cupy, values, device):
        self.cupy, self.values = cupy, values
        self.data, self.flags = SimpleNamespace(device_id=device, ptr=0), values.flags
        self.dtype, self.shape, self.strides = values.dtype, values.shape, values.strides

    def copy(self, order="C"):
        """As CuPy's, it first packs an array from another GPU there, and waits for nothing."""
        cupy, packed = self.cupy, self
        if self.data.device_id != cupy.current.device and not self.flags.c_contiguous:
            with cupy.cuda.Device(self.data.device_id):
                packed = self.copy()
        new = Array(cupy, np.zeros_like(self.values, order=order), cupy.current.device)
        cupy.cuda.get_current_stream().work.append(lambda: np.copyto(new.values, packed.values))
        return new


class Lent:
    """Another library's array on a GPU."""

    def __init__(self, values, device=0):
        self.values, self.device = values, device


class ByDLPack(Lent):
    def __dlpack_device__(self):
        return 2, self.device


class ByInterface(Lent):
    __cuda_array_interface__ = None


class Current(threading.local):
    device = 0


class CuPy:
    ndarray = Array

    def __init__(self):
        self.current = current = Current()
        #: The GPUs on which the process has a context.
        self.contexts = set()
        self.streams = [Stream(self, device) for device in range(2)]

        def set_device(number):
            """As since CUDA 12, this creates a context."""
            current.device = number
            self.contexts.add(number)

        class Device:
            def __init__(self, number):
                self.number = number

            def __enter__(self):
                self.before = current.device
                set_device(self.number)

            def __exit__(self, *error):
                set_device(self.before)

        self.cuda = SimpleNamespace(
            Device=Device,
            Event=Event,
            get_current_stream=lambda n=-1: self.streams[current.device if n < 0 else n],
            runtime=SimpleNamespace(getDevice=lambda: current.device, setDevice=set_device),
        )

    def asarray(self, lent):
        return Array(self, lent.values, lent.device)

    from_dlpack = asarray

    def asnumpy(self, x):
        with self.cuda.Device(x.data.device_id):
            return x.values.copy()


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := CuPy())
    monkeypatch.setattr("dindex._interop.borrowed._ignore_other_threads_captures", lambda: None)
    monkeypatch.setattr("dindex._core.devices.has_context", cupy.contexts.__contains__)
    return cupy
