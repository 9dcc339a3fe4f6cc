"""Start local clusters on loopback, and time lazy jobs on them."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

from distributed import Client, Future, LocalCluster, futures_of, wait

import dindex as dx
from benchmarks.harness.device import Array, Device
from benchmarks.harness.memory import MIB
from benchmarks.harness.model import Call, Case

_HOST = "127.0.0.1"
_RMM_POOL = "20GiB"
#: These options give a GPU worker one pool for all its arrays.
POOL = {"rmm_pool_size": _RMM_POOL, "rmm_allocator_external_lib_list": ["cupy"]}


def start(stack: ExitStack, device: Device, **options: Any) -> Client:
    """Start single-threaded workers, one unless ``options`` say otherwise."""
    cluster = _local_cluster(stack, device, options)
    return stack.enter_context(Client(cluster))


def start_pair(
    stack: ExitStack, device: Device, protocol: str, device_memory_limit: str = "0.6"
) -> Client:
    """Start two workers on one device. A LocalCUDACluster refuses that, so one joins by itself."""
    options: dict[str, Any] = {"protocol": protocol}
    flags = ["--name", "second", "--host", _HOST, "--protocol", protocol, "--nthreads", "1"]
    flags += ["--no-dashboard", "--dashboard-address", f"{_HOST}:0"]
    flags += ["--local-directory", stack.enter_context(tempfile.TemporaryDirectory())]
    if protocol == "ucx":
        stack.enter_context(mock.patch.dict(os.environ, UCX_NET_DEVICES="lo"))
        # Without a pool, UCX maps each new buffer into the other process.
        options |= POOL
        flags += ["--rmm-pool-size", _RMM_POOL, "--set-rmm-allocator-for-libs", "cupy"]
    elif device is Device.GPU:  # This is the allocator of dindex's own configs.
        options |= {"rmm_async": True, "rmm_allocator_external_lib_list": ["cupy"]}
        flags += ["--rmm-async", "--set-rmm-allocator-for-libs", "cupy"]
        options["device_memory_limit"] = device_memory_limit
        flags += ["--device-memory-limit", device_memory_limit]
    address = _local_cluster(stack, device, options).scheduler_address
    command = ["cuda", "worker"] if device is Device.GPU else ["worker"]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "DASK_LOGGING__DISTRIBUTED": "error",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    line = [sys.executable, "-P", "-m", "dask", *command, address, *flags]
    stack.callback(_stop, subprocess.Popen(line, env=environment))
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    # Joining through dindex prepares both workers for transfers, as its first task would.
    return stack.enter_context(dx.cluster(address))


def _local_cluster(stack: ExitStack, device: Device, options: dict[str, Any]) -> LocalCluster:
    defaults = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": _HOST,
        "dashboard_address": f"{_HOST}:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
    }
    if device is Device.GPU:
        from dask_cuda import LocalCUDACluster

        return stack.enter_context(LocalCUDACluster(**defaults | options))
    return stack.enter_context(LocalCluster(**defaults | options))


def _stop(worker: subprocess.Popen) -> None:
    worker.terminate()
    try:
        worker.wait(10)
    except subprocess.TimeoutExpired:  # UCX can hang while it closes.
        worker.kill()
        worker.wait()


def count_tasks(lazy: Array) -> int:
    """Count the keys of the graph as it was built, the inputs' chunks included."""
    return len(dict(lazy.__dask_graph__()))


class Scheduler:
    """Runs lazy jobs on a cluster, or without a client on two threads of this process."""

    def __init__(self, device: Device = Device.CPU, client: Client | None = None) -> None:
        self.device, self.client = device, client
        self._last_result: list[Future] = []

    def persist(self, lazy: Array) -> Array:
        """Compute ``lazy`` and leave its chunks where they are; a concrete array passes through."""
        if not hasattr(lazy, "dask"):
            return lazy
        if self.client is None:
            return lazy.persist(scheduler="threads", num_workers=2)
        result = self.client.persist(lazy)
        wait(result)
        for future in futures_of(result):
            if future.status != "finished":
                future.result()  # This raises the task's error.
        if self.device is Device.GPU:
            self.client.run(self.device.synchronize)
        return result

    def run(self, build: Call) -> Array:
        """Build a graph and persist it, until the next ``forget``."""
        result = self.persist(build())
        if self.client:
            self._last_result = futures_of(result)
        return result

    def forget(self) -> None:
        """Release the last result, so that a second run computes it again."""
        keys = {future.key for future in self._last_result}
        while self._last_result:
            self._last_result.pop().release()
        deadline = time.monotonic() + 30
        while keys and keys & set(self.client.who_has()):
            if time.monotonic() > deadline:
                raise TimeoutError("the workers still hold the last result")
            time.sleep(0.005)

    def mib_moved(self, build: Call) -> float:
        """Run a job once more, and return the MiB that the workers sent each other."""

        def sent(dask_worker: Any) -> int:
            return dask_worker.transfer_outgoing_bytes_total

        self.forget()
        before = sum(self.client.run(sent).values())
        self.run(build)
        return (sum(self.client.run(sent).values()) - before) / MIB

    def case(
        self,
        build: Call,
        peers: Mapping[str, Call] | None = None,
        baselines: Mapping[str, Call] | None = None,
        **options: Any,
    ) -> Case:
        """Return a case whose times run from building each graph to a persisted result."""

        def figures() -> dict[str, float]:
            moved = {"MiB moved": self.mib_moved(build)} if self.client else {}
            return {"tasks": count_tasks(build()), **moved}

        return Case(
            partial(self.run, build),
            {name: partial(self.run, peer) for name, peer in (peers or {}).items()},
            baselines={name: partial(self.run, job) for name, job in (baselines or {}).items()},
            calls=1,
            wait_each=False,
            reset=self.forget,
            **{"figures": figures} | options,
        )
