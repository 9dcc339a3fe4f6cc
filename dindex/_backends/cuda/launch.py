"""Loaded kernels, the card's properties, and the status that kernels report into."""

import threading
from functools import cache
from typing import Any

import cupy
import numpy as np

from dindex._backends.cuda import nvrtc
from dindex._backends.cuda.nvrtc import Settings
from dindex._backends.cuda.policy import Card
from dindex._spec.arrays import Array

THREADS = 256


@cache
def card(device: int) -> Card:
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    return Card(
        arch=10 * properties["major"] + properties["minor"],
        processors=properties["multiProcessorCount"],
        shared_bytes=properties["sharedMemPerBlockOptin"],
        cache_bytes=properties["l2CacheSize"],
    )


@cache
def kernel(device: int, file: str, settings: Settings, entry: str | None = None) -> Any:
    """The function ``entry`` of ``kernels/{file}.cu``; by default the one named as the file."""
    path = nvrtc.compiled_file(nvrtc.source(f"{file}.cu", settings), card(device).arch)
    function = cupy.RawModule(path=str(path)).get_function(entry or file)
    function.max_dynamic_shared_size_bytes = card(device).shared_bytes - function.shared_size_bytes
    return function


def run(function: Any, threads: int, *args: Any) -> None:
    """Launch at least ``threads`` threads."""
    function((-(-threads // THREADS),), (THREADS,), args)


def address(x: Array) -> int:
    return 0 if x is None else x.data.ptr


class _Status(threading.local):
    """``Status`` of types.cuh. It is pinned host memory, so reading it needs no copy."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(12)
        self._flags = np.frombuffer(self._memory, np.int32, 3)

    def cleared(self) -> int:
        """The address to hand to a kernel."""
        self._flags.fill(0)
        return int(self._memory.ptr)

    def wait(self) -> list[int]:
        cupy.cuda.get_current_stream().synchronize()
        return self._flags.tolist()

    def all_well(self) -> bool:
        return not self.wait()[0]


@cache
def status() -> _Status:
    return _Status()
