"""Compiling CuPy's kernels on many threads, before anything is timed.

With an empty kernel cache, the inputs, references and checks need well over a hundred kernels.
Compiled one by one, they would take longer than all the timings.
"""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import _jobs
from benchmarks._device import Device
from benchmarks._everyday.rows import Row
from benchmarks._everyday.source import Source
from benchmarks._peers import Rival

SCALE = 0.01
"""The share of their real size at which rows are worth rehearsing."""

_MOST_THREADS = 12


def rehearse(rows: list[Row], device: Device, rival: Rival | None) -> None:
    """Run each row once for dindex and for ``rival``, and discard the outcome."""
    run = partial(_run, device, rival)
    # The first row runs alone, as all would import the same modules and compile the same kernels.
    for row in rows[:1]:
        run(row)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(run, rows[1:]))


def _run(device: Device, rival: Rival | None, row: Row) -> None:
    with contextlib.suppress(Exception):  # the timed run reports it
        device.synchronize()  # gives a new thread its CUDA context
        job = row.make(Source(device, seed=0))
        answers = job.answers(device.xp)
        if rival:
            list(rival.right_forms(job, answers, notes=[]))
        _jobs.check(job.call()(), answers)
        if call := job.call_without_wait():
            call()
