"""Run the selected rows of a suite."""

import contextlib
import dataclasses
import os
import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from benchmarks.harness.measure import Result, check, measure, one_line
from benchmarks.harness.model import Row, Run
from benchmarks.harness.report import Report

_PRECOMPILE_SCALE = 0.01
_PRECOMPILE_THREADS = 12


def run_suite(suite: ModuleType, run: Run, pattern: re.Pattern, path: Path, verbose: bool) -> int:
    """Measure and report each row that matches, and return the exit status."""
    rows = {k: row for k, row in enumerate(suite.rows(run)) if pattern.search(row.name)}
    if not rows:
        raise SystemExit(
            f"No row on the {run.device.name} matches {pattern.pattern!r}; see --list."
        )
    verbose = verbose or getattr(suite, "SHOW_ALL_PEERS", False)
    report = Report(suite.__name__.rpartition(".")[2], run, list(rows.values()), path, verbose)
    if run.gpu and getattr(suite, "PRECOMPILE", False):
        precompile(suite, run, list(rows))
    with contextlib.closing(run):
        for row in rows.values():
            report.add(row, _attempt(row, run))
        return report.finish(getattr(suite, "mean_targets", lambda _: {})(run))


def precompile(suite: ModuleType, run: Run, positions: list[int]) -> None:
    """Run small copies of the rows on many threads, with no peer but CuPy.

    With an empty cache, compiling CuPy's kernels one by one takes longer than all the timings.
    """

    def dry_run(position: int) -> None:
        small = dataclasses.replace(run, scale=run.scale * _PRECOMPILE_SCALE, alone=True)
        with contextlib.suppress(Exception):  # The timed run reports it.
            run.device.synchronize()  # This gives a new thread its CUDA context.
            case = list(suite.rows(small))[position].make()
            check(case, dataclasses.replace(small, alone=run.alone), notes=[])

    # The first runs alone, as all would import the same modules and compile the same kernels.
    dry_run(positions[0])
    with ThreadPoolExecutor(min(_PRECOMPILE_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(dry_run, positions[1:]))


def _attempt(row: Row, run: Run) -> Result:
    try:
        run.device.free_cached_memory()
        return measure(row.make(), run)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        notes = [one_line(error), f"raised at {place.filename}:{place.lineno}"]
        return Result(notes=notes, error=traceback.format_exc())
