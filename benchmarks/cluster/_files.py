"""``dindex run`` on files in the page cache, beside reading and writing them with no operation."""

import io
import multiprocessing
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import key_split
from distributed import Client, get_task_stream

from benchmarks._device import Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster._file_jobs import FileJob, ParquetMean, ZarrGather
from dindex._cli import main
from dindex._cli.session import job_session

_TARGET = 1.3
_REPEATS = 3


def jobs(options: Options, stack: ExitStack) -> Iterator[Row]:
    """Each job runs on a cluster that has started as for the command."""
    scratch = Path(tempfile.mkdtemp(dir=dask.config.get("temporary-directory")))
    pool = stack.enter_context(ProcessPoolExecutor(CPU_COUNT, multiprocessing.get_context("spawn")))
    made: dict[str, FileJob] = {
        "mean": ParquetMean(scratch / "mean", pool, options.scale),
        "gather": ZarrGather(scratch / "gather", pool, options.scale),
    }
    floors = {
        name: statistics.median(_seconds(job, job.read_and_write) for _ in range(_REPEATS))
        for name, job in made.items()
    }
    for config in dict.fromkeys([options.device, Device.CPU]):
        with job_session(config, verbose=False) as client:
            for name, job in made.items():
                yield f"{name}, --cluster {config}", partial(_compare, job, floors[name], client)


def _compare(job: FileJob, floor: float, client: Client) -> Outcome:
    """The first run, in which the worker imports and compiles, is given beside the median."""
    times = []
    for _ in range(_REPEATS):
        with get_task_stream(client) as stream:
            times.append(_seconds(job, partial(_run, job, client.scheduler.address)))
    job.check()
    seconds = statistics.median(times)
    return Outcome(
        f"{seconds:.2f} s, at first {times[0]:.2f}; the files alone {floor:.2f} s"
        f" = {seconds / floor:.2f}x",
        {"seconds": seconds, "each_seconds": times, "files_seconds": floor},
        f"{_TARGET}x the files alone",
        seconds <= _TARGET * floor,
        list(_profile(stream.data)),
    )


def _profile(tasks: list[dict[str, Any]]) -> Iterator[str]:
    """For each kind of task, when it ran and for how long in all."""
    spans = defaultdict(list)
    for task in tasks:
        spans[key_split(task["key"])] += [(s["start"], s["stop"]) for s in task["startstops"]]
    began = min(min(own)[0] for own in spans.values())
    for name, own in sorted(spans.items(), key=lambda item: min(item[1])):
        starts, stops = np.transpose(own) - began
        yield (
            f"{len(own):4} x {name}: {(stops - starts).sum():.2f} s, "
            f"from {starts.min():.2f} to {stops.max():.2f}"
        )


def _seconds(job: FileJob, run: Callable[[], None]) -> float:
    shutil.rmtree(job.output, ignore_errors=True)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _run(job: FileJob, address: str) -> None:
    line = ["run", *job.arguments, "-o", str(job.output), "--overwrite", "--cluster", address]
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        try:
            main(line)
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(said.getvalue().splitlines()[-1]) from None
