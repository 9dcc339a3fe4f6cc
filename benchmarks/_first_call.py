"""Run as a fresh process by ``benchmarks.latency``: prints the times of a first call, as JSON."""

import dataclasses
import importlib
import json
import sys
import time

import numpy as np

from benchmarks._device import Device


def main(device: Device, name: str) -> None:
    """Time the import of dindex and one call, in a process that already has its CUDA context."""
    device.xp.asarray(np.ones(1))
    start = time.perf_counter()
    importlib.import_module("dindex")
    import_seconds = time.perf_counter() - start

    from benchmarks import _jobs
    from benchmarks.latency import tiny_jobs

    # Inputs and reference are made on the host, so that CuPy compiles nothing before dindex does.
    job = tiny_jobs(Device.CPU)[name]()
    moved = {k: device.xp.asarray(v) for k, v in vars(job).items() if isinstance(v, np.ndarray)}
    call = dataclasses.replace(job, **moved).call()  # type: ignore[type-var]
    start = time.perf_counter()
    result = call()
    device.synchronize()
    call_seconds = time.perf_counter() - start
    _jobs.check(device.to_host(result), job.answers(np))
    print(json.dumps({"import": import_seconds, "call": call_seconds}))


if __name__ == "__main__":
    main(Device(sys.argv[1]), sys.argv[2])
