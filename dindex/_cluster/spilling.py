"""The options with which a dask-cuda worker spills before its GPU is full.

dask-cuda spills by the sizes of the chunks that it holds, and RMM allocates those that come back.
If CuPy keeps a pool of its own beside that, neither can use what the other has freed.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dindex._cluster.exposure import uses_ucx
from dindex._core import dask_compat

#: The share of a GPU's free memory that chunks fill before they spill. A running task takes up to
#: 3/8 as much again, and the rest is for chunks on their way in and out.
RESIDENT = 0.6
#: The shares at which a pool of RMM's own starts, and past which it does not grow.
FIRST_POOL, LARGEST_POOL = 0.5, 0.9
#: The memory that the CUDA contexts of the worker and of the client are yet to take.
CONTEXT_BYTES = 1 << 30
#: The options that may be fractions of a GPU's memory.
GPU_SIZES = (
    "device_memory_limit",
    "rmm_pool_size",
    "rmm_maximum_pool_size",
    "rmm_release_threshold",
)


def spilling_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the memory options of a ``LocalCUDACluster`` that ``options`` may leave out."""
    free = _least_free_bytes(options)
    defaults: dict[str, Any] = {"device_memory_limit": int(RESIDENT * free)} if free else {}
    if not importlib.util.find_spec("rmm"):
        return defaults
    defaults["rmm_allocator_external_lib_list"] = ["cupy"]
    if any(map(options.get, ["rmm_pool_size", "rmm_async", "rmm_managed_memory"])):
        return defaults
    # CUDA's asynchronous pool can join freed blocks wherever they lie, but UCX cannot share it.
    if "rmm_async" not in options and not uses_ucx(options) and _has_async_pool():
        return defaults | {"rmm_async": True}
    if free:
        defaults["rmm_pool_size"] = int(FIRST_POOL * free)
        defaults["rmm_maximum_pool_size"] = int(LARGEST_POOL * free)
    return defaults


def _has_async_pool() -> bool:
    import cupy

    return bool(cupy.cuda.Device(0).attributes.get("MemoryPoolsSupported"))


def _least_free_bytes(options: Mapping[str, Any]) -> int | None:
    """Return the bytes that a worker can get on the fullest GPU, which others may be using too."""
    if not (gpus := _memory_of_gpus(options)):
        return None
    free = min(gpu.free for gpu in gpus)
    usable = max(free - CONTEXT_BYTES, free // 4)
    largest = _in_bytes(options.get("rmm_maximum_pool_size"), min(gpu.total for gpu in gpus))
    return min(usable, dask_compat.parse_device_bytes(largest) or usable)


def fractions_of_slices(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the GPU sizes in ``options`` in bytes if workers get MIG slices, and else nothing.

    dask-cuda would take a fraction of the whole card.
    """
    keys = [key for key in GPU_SIZES if options.get(key)]
    gpus = _memory_of_gpus(options) if keys else []
    if not any(gpu.is_slice for gpu in gpus):
        return {}
    return {key: _in_bytes(options[key], min(gpu.total for gpu in gpus)) for key in keys}


def _in_bytes(size: Any, total: int) -> Any:
    share = {"auto": 1.0, "default": 0.8}.get(size, size)
    return int(share * total) if isinstance(share, float) and share <= 1 else size


class GpuMemory(NamedTuple):
    free: int
    total: int
    is_slice: bool


def _memory_of_gpus(options: Mapping[str, Any]) -> list[GpuMemory]:
    """Return the memory of each GPU or MIG slice that will get a worker, if NVML knows it."""
    import pynvml

    given = options.get("CUDA_VISIBLE_DEVICES")
    gpus = dask_compat.gpus_in_order_of_workers(
        given.split(",") if isinstance(given, str) else given
    )
    try:
        pynvml.nvmlInit()
        return [_memory_of(gpu) for gpu in gpus[: options.get("n_workers")]]
    except pynvml.NVMLError:  # Such as a GPU that shares the host's memory.
        return []


def _memory_of(gpu: int | str) -> GpuMemory:
    import pynvml

    if isinstance(gpu, int):
        handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
    else:
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.encode())
    # Given a card that is cut into slices, CUDA uses one of them.
    slices = [handle] if str(gpu).startswith("MIG-") else _slices_of(handle)
    found = [pynvml.nvmlDeviceGetMemoryInfo(each) for each in slices or [handle]]
    return GpuMemory(min(m.free for m in found), min(m.total for m in found), bool(slices))


def _slices_of(card: Any) -> list[Any]:
    """Return the NVML handles of a card's MIG slices. NVML raises for one that does not exist."""
    import pynvml

    slices, count = [], 0
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(card)[0]:
            count = pynvml.nvmlDeviceGetMaxMigDeviceCount(card)
    for index in range(count):
        with suppress(pynvml.NVMLError):
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return slices
