"""What ``dindex info`` reports."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes

import dindex
from dindex._cluster.config import shipped_configs
from dindex._cluster.gpus import cuda_cluster_problem, find_gpus

_PACKAGES = ["numpy", "numba", "dask", "distributed", "zarr", "pyarrow"]
_GPU_PACKAGES = ["cupy", "dask-cuda", "rmm", "distributed-ucxx"]


def describe() -> Iterator[tuple[str, str]]:
    yield "dindex", dindex.__version__
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for package in _PACKAGES + _GPU_PACKAGES:
        yield package, _version(package)
    yield "CPU", f"{CPU_COUNT} cores"
    yield "CPU back end", _try_kernel(np)
    if problem := find_gpus().problem:
        yield "GPU back end", f"unavailable: {problem}"
    else:
        yield from _describe_gpus()
    problem = cuda_cluster_problem()
    yield "GPU cluster", f"unavailable: {problem}" if problem else "available"
    if find_gpus().visible > 1:
        yield "between GPUs", "direct within a machine, by CUDA IPC; dindex check measures it"
    yield "configs", ", ".join(configs := shipped_configs())
    yield "configs in", str(configs["cpu"].parent)


def _version(package: str) -> str:
    for suffix in ("", "-cuda13x", "-cuda12x", "-cu13", "-cu12"):
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(package + suffix)
    return "not installed"


def _describe_gpus() -> Iterator[tuple[str, str]]:
    import cupy

    for index in range(find_gpus().visible):
        gpu = cupy.cuda.runtime.getDeviceProperties(index)
        memory = format_bytes(gpu["totalGlobalMem"])
        yield f"GPU {index}", f"{gpu['name'].decode()}, {memory}, sm_{gpu['major']}{gpu['minor']}"
    yield "GPU back end", _try_kernel(cupy)


def _try_kernel(xp: ModuleType) -> str:
    """Compile and run one kernel: an import that succeeds proves little."""
    try:
        sums = dindex.segment_sum(xp.asarray([1.0, 2.0, 4.0]), xp.asarray([1, 0, 1])).tolist()
    except Exception as error:
        return f"fails: {' '.join(str(error).split())}"
    return "works" if sums == [2.0, 5.0] else f"fails: a test sum gave {sums}"
