"""The options with which a dask-cuda worker spills before its GPU is full.

dask-cuda spills by the sizes of the chunks that it holds, and RMM allocates those that come back.
If CuPy keeps a pool of its own beside that, neither can use what the other has freed.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

from dindex._cluster.exposure import uses_ucx

#: The share of a GPU's room that chunks fill before they spill. A running task takes up to 3/8 as
#: much again, and the rest is for chunks on their way in and out.
RESIDENT = 0.6
#: The shares at which a pool of RMM's own starts, and past which it does not grow.
FIRST_POOL, LARGEST_POOL = 0.5, 0.9
#: What CUDA itself is yet to take, for the worker and for the client.
CONTEXTS = 1 << 30


def spilling_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """What a ``LocalCUDACluster`` should get for the keys that ``options`` leave out."""
    room = _least_room(options)
    defaults: dict[str, Any] = {"device_memory_limit": int(RESIDENT * room)} if room else {}
    if not importlib.util.find_spec("rmm"):
        return defaults
    defaults["rmm_allocator_external_lib_list"] = ["cupy"]
    if any(map(options.get, ["rmm_pool_size", "rmm_async", "rmm_managed_memory"])):
        return defaults
    # CUDA's asynchronous pool can join freed blocks wherever they lie, but UCX cannot share it.
    if "rmm_async" not in options and not uses_ucx(options) and _has_async_pool():
        return defaults | {"rmm_async": True}
    if room:
        defaults["rmm_pool_size"] = int(FIRST_POOL * room)
        defaults["rmm_maximum_pool_size"] = int(LARGEST_POOL * room)
    return defaults


def _has_async_pool() -> bool:
    import cupy

    return bool(cupy.cuda.Device(0).attributes.get("MemoryPoolsSupported"))


def _least_room(options: Mapping[str, Any]) -> int | None:
    """The bytes that a worker can get on the fullest GPU, which others may be using too."""
    import pynvml
    from dask_cuda import utils

    given = options.get("CUDA_VISIBLE_DEVICES")
    names = utils.cuda_visible_devices(0, given.split(",") if isinstance(given, str) else given)
    gpus = [*map(utils.parse_cuda_visible_device, names.split(","))][: options.get("n_workers")]
    try:
        free = min(pynvml.nvmlDeviceGetMemoryInfo(utils.get_gpu_handle(gpu)).free for gpu in gpus)
    except pynvml.NVMLError:  # Such as a GPU that shares the host's memory.
        return None
    room = max(free - CONTEXTS, free // 4)
    largest = utils.parse_device_bytes(options.get("rmm_maximum_pool_size"), gpus[0])
    return min(room, largest or room)
