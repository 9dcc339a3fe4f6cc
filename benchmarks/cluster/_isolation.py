"""Runs a part in its own process group, so that neither a hang nor a worker outlives it."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeAlias

import dask
from dask.array import PerformanceWarning

from benchmarks._options import Options
from benchmarks._report import Outcome, Report, Row, failure, measure

Part: TypeAlias = Callable[[Options, contextlib.ExitStack], Iterator[Row]]
"""Yields rows, and leaves whatever must be closed after them on the stack."""

_SECONDS_TO_CLOSE = 3


def run(name: str, part: Part, options: Options, limit: float, report: Report) -> None:
    """Add the part's rows to ``report`` as they arrive, for at most ``limit`` seconds."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    deadline = time.monotonic() + limit
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        child = context.Process(target=_serve, args=(name, part, options, scratch, sender))
        child.start()
        sender.close()
        try:
            for row in _receive(receiver, deadline):
                report.add(*row)
            # UCX can hang while closing, and by now every row has arrived.
            child.join(_SECONDS_TO_CLOSE)
        except (TimeoutError, EOFError) as error:
            reason = "its process died" if isinstance(error, EOFError) else f"over {limit:g} s"
            report.add(name, Outcome(f"FAILED {reason}", error=reason))
        finally:
            assert child.pid is not None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()  # in case it had not yet made its group
            child.join()


def _receive(receiver: Connection, deadline: float) -> Iterator[tuple[str, Outcome]]:
    while receiver.poll(max(0, deadline - time.monotonic())):
        if (row := receiver.recv()) is None:
            return
        yield row
    raise TimeoutError


def _serve(name: str, part: Part, options: Options, scratch: str, sender: Connection) -> None:
    os.setpgid(0, 0)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    warnings.simplefilter("ignore", PerformanceWarning)  # Dask's own x[ids] warns of its size
    with dask.config.set({"temporary-directory": scratch}), contextlib.ExitStack() as stack:
        try:
            rows = ((f"{name}: {row}", run) for row, run in part(options, stack))
            for row in measure(rows, options):
                sender.send(row)
        except Exception as error:
            sender.send((name, failure(error)))
        sender.send(None)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(os.getpid(), signal.SIGKILL)
