"""Loading and launching kernels."""

from functools import cache
from typing import Any

import cupy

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
