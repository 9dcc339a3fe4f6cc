"""Starts the local clusters, on loopback."""

import importlib.util
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, LocalCluster

from benchmarks._device import Device

_HOST = "127.0.0.1"
_RMM_POOL = "20GiB"


def start(stack: ExitStack, device: Device, **options: Any) -> Client:
    """Start single-threaded workers, one unless ``options`` say otherwise."""
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": _HOST,
        "dashboard_address": f"{_HOST}:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
        **options,
    }
    if device is Device.GPU:
        from dask_cuda import LocalCUDACluster

        cluster = LocalCUDACluster(**options)
    else:
        cluster = LocalCluster(**options)
    client: Client = stack.enter_context(Client(stack.enter_context(cluster)))
    return client


def pool(device: Device) -> dict[str, Any]:
    """Return the options that give a GPU worker one pool for all its arrays."""
    options = {"rmm_pool_size": _RMM_POOL, "rmm_allocator_external_lib_list": ["cupy"]}
    return options if device is Device.GPU else {}


def has_ucx(device: Device) -> bool:
    """Return whether workers on this device can talk by UCX."""
    return device is Device.GPU and importlib.util.find_spec("distributed_ucxx") is not None


def start_pair(stack: ExitStack, device: Device, protocol: str) -> Client:
    """Start two workers on one device. A LocalCUDACluster refuses that, so one joins by itself."""
    options: dict[str, Any] = {"protocol": protocol}
    flags = ["--name", "second", "--host", _HOST, "--protocol", protocol, "--nthreads", "1"]
    flags += ["--no-dashboard", "--dashboard-address", f"{_HOST}:0"]
    flags += ["--local-directory", dask.config.get("temporary-directory") or tempfile.gettempdir()]
    if protocol == "ucx":
        os.environ["UCX_NET_DEVICES"] = "lo"
        # Without a pool, UCX maps each new buffer into the other process.
        options |= pool(device)
        flags += ["--rmm-pool-size", _RMM_POOL, "--set-rmm-allocator-for-libs", "cupy"]
    client = start(stack, device, **options)
    command = ["cuda", "worker"] if device is Device.GPU else ["worker"]
    second = subprocess.Popen(
        [sys.executable, "-m", "dask", *command, client.cluster.scheduler_address, *flags],
        env={
            **os.environ,
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
            "DASK_LOGGING__DISTRIBUTED": "error",
        },
    )
    stack.callback(second.wait)
    stack.callback(second.terminate)
    client.wait_for_workers(2, timeout=40)
    return client


def bytes_sent(client: Client) -> int:
    """Return the bytes of results that the workers have sent so far."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
