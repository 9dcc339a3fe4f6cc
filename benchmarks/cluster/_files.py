"""``dindex run`` on files in the page cache, beside reading and writing them with no operation."""

import io
import multiprocessing
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import dask
from dask.system import CPU_COUNT

from benchmarks._device import Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster._file_jobs import FileJob, ParquetMean, ZarrGather
from dindex._cli import main
from dindex._cli.session import job_session

_TARGET = 1.3
_BUDGET_SECONDS = 3.0
_MOST_REPEATS = 3


def jobs(options: Options, stack: ExitStack) -> Iterator[Row]:
    """Each job runs on a cluster that has started as for the command, and has run a small one."""
    scratch = Path(tempfile.mkdtemp(dir=dask.config.get("temporary-directory")))
    pool = stack.enter_context(ProcessPoolExecutor(CPU_COUNT, multiprocessing.get_context("spawn")))
    large, small = (
        {
            "mean": ParquetMean(scratch / f"mean-{k}", pool, scale),
            "gather": ZarrGather(scratch / f"gather-{k}", pool, scale),
        }
        for k, scale in enumerate([options.scale, options.scale / 100])
    )
    floors = {name: _seconds(job, job.read_and_write) for name, job in large.items()}

    def compare(name: str, address: str) -> Outcome:
        _run(small[name], address)
        job, floor = large[name], floors[name]
        seconds = _seconds(job, partial(_run, job, address))
        job.check()
        return Outcome(
            f"{seconds:.2f} s; the files alone {floor:.2f} s = {seconds / floor:.2f}x",
            {"seconds": seconds, "files_seconds": floor},
            f"{_TARGET}x the files alone",
            seconds <= _TARGET * floor,
        )

    for config in dict.fromkeys([options.device, Device.CPU]):
        with job_session(config, verbose=False) as client:
            for name in large:
                yield (
                    f"{name}, --cluster {config}",
                    partial(compare, name, client.scheduler.address),
                )


def _seconds(job: FileJob, run: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < _MOST_REPEATS and sum(times) < _BUDGET_SECONDS:
        shutil.rmtree(job.output, ignore_errors=True)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _run(job: FileJob, address: str) -> None:
    line = ["run", *job.arguments, "-o", str(job.output), "--overwrite", "--cluster", address]
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        try:
            main(line)
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(said.getvalue().splitlines()[-1]) from None
