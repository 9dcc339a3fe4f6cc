"""A fresh process that makes one small call, with empty kernel caches (cold) or filled ones (warm).

The time is the whole process's, and the baseline is the same process without dindex. The figure is
the import of dindex and the call alone.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Case, Row, Run

CACHES = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR")
#: Each call has its answer, which is worked out on the host so that CuPy compiles nothing first.
CALLS = {
    "gather": ("dx.gather(x, ids)", "values[labels]"),
    "sum": ("dx.segment_sum(x, ids, 32)", "np.bincount(labels, values)"),
    "sorted sum": ("dx.segment_sum(x, ids, 32, sorted=True)", "np.bincount(labels, values)"),
}
SETUP = """
import time, numpy as np, {xp} as xp
values, labels = np.arange(1000, dtype="f4"), np.arange(1000, dtype="i4") // 32
x, ids, start = xp.asarray(values), xp.asarray(labels), time.perf_counter()
"""
CALL = """
import dindex as dx
result = {}.tolist()
print(time.perf_counter() - start, result == {}.tolist())
"""


def case(run: Run, call: str, cold: bool) -> Case:
    kept = run.shared(call, lambda stack: stack.enter_context(tempfile.TemporaryDirectory()))
    setup, seconds = SETUP.format(xp=run.device.xp.__name__), []

    def python(program: str) -> list[str]:
        caches = dict.fromkeys(CACHES, tempfile.mkdtemp(dir=kept) if cold else kept)
        environment = os.environ | caches | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        line = [sys.executable, "-P", "-c", program]
        return subprocess.check_output(line, env=environment, text=True, timeout=120).split()

    def with_dindex() -> str:
        elapsed, right = python(setup + CALL.format(*CALLS[call]))
        seconds.append(float(elapsed))
        return right

    def check(right: str) -> None:
        if right != "True":
            raise AssertionError(f"{CALLS[call][0]} differs from {CALLS[call][1]}")

    return Case(
        with_dindex,
        baselines={"no dindex": partial(python, setup)},
        check=check,
        calls=1,
        figures=lambda: {"seconds in dindex": statistics.median(seconds[1:])},
    )


def rows(run: Run) -> Iterator[Row]:
    for call in CALLS:
        for state in "cold", "warm":
            yield Row(f"{call}, {state}", partial(case, run, call, state == "cold"))
