"""What a call costs before it does any work, on the GPU (if there is one) and on the CPU.

Calls on 1,000 elements are waited for one by one. A first call runs in a fresh process, once with
empty kernel caches (cold) and once with what that process left in them (warm).
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks import _jobs, _options
from benchmarks._device import Device
from benchmarks._inputs import Inputs
from benchmarks._report import Outcome, Report, Row
from benchmarks._timing import Timer

_TIMER = Timer(budget=0.1, repeats=2000, calls=1)
_CACHES = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR")


def tiny_jobs(device: Device) -> dict[str, Callable[[], _jobs.Job]]:
    """Return a maker for each kind of job, on 1,000 elements."""
    make = Inputs(device, 1000)
    return {
        "gather": partial(make.gather, 1),
        "sum": partial(make.reduce, 1),
        "sorted sum": partial(make.reduce, 1, sorted=True),
        "max": partial(make.reduce, 1, reduce="max"),
        "offsets sum": partial(make.offset_sum, 1),
        "segment_ranges": partial(make.ranges, sorted=True),
        "sequence_mask": partial(make.mask, 100, 10),
        "one_hot": partial(make.one_hot, 100, 10),
        "one_hot_to_index": partial(make.one_hot_to_index, 100, 10),
        "embedding_bag": partial(make.bag, 10),
    }


def _tiny_call(device: Device, make: Callable[[], _jobs.Job]) -> Outcome:
    synchronize = device.xp.cuda.runtime.deviceSynchronize if device is Device.GPU else None

    def microseconds(call: _jobs.Call) -> float:
        return 1e6 * _TIMER.seconds(call, lambda _: synchronize and synchronize())

    job = make()
    call = job.call()
    _jobs.check(call(), job.answers(device.xp))
    gather = Inputs(device, 1000).gather(1)
    take = partial(device.xp.take, gather.x, gather.ids)
    take()
    ours, theirs = microseconds(call), microseconds(take)
    target = ("50 us", ours < 50) if device is Device.GPU else ("10x take", ours < 10 * theirs)
    text = f"{ours:7.1f} us = {ours / theirs:4.1f}x take ({theirs:.1f} us)"
    return Outcome(text, {"dindex_us": ours, "take_us": theirs}, *target)


def _first_call(device: Device, name: str) -> Outcome:
    def run(cache: str) -> Any:
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks._first_call", device, name],
            env=os.environ | dict.fromkeys(_CACHES, cache),
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"status {done.returncode}, {last_line}\n{done.stderr}")
        return json.loads(done.stdout)

    with tempfile.TemporaryDirectory() as cache:
        cold, warm = run(cache), run(cache)
    text = f"cold {cold['call']:.2f} s, warm {warm['call']:.2f} s, import {warm['import']:.2f} s"
    return Outcome(text, {"cold_seconds": cold, "warm_seconds": warm}, "2 s", cold["call"] < 2)


def _rows(device: Device) -> Iterator[Row]:
    for name, make in tiny_jobs(device).items():
        yield f"{device} tiny {name}", partial(_tiny_call, device, make)
    for name in ("gather", "sum", "sorted sum"):
        yield f"{device} first {name}", partial(_first_call, device, name)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("latency", __doc__)
    report = Report(options)
    for device in dict.fromkeys([options.device, Device.CPU]):
        report.run(_rows(device))
    report.finish()


if __name__ == "__main__":
    main()
