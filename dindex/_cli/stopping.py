"""Turn Ctrl-C, a batch system's SIGTERM and a closed terminal into one orderly clean-up."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

#: The seconds that a clean-up may take. Until then, a repeated signal cannot cut it short.
CLEANUP_TIMEOUT_S = 30


@contextmanager
def stoppable() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` at the first signal, and exit once the block has unwound."""
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        if not stopped:
            stopped = True
            # Dask logs tracebacks for whatever was under way.
            logging.disable()
            threading.Timer(CLEANUP_TIMEOUT_S, _exit).start()
            raise KeyboardInterrupt

    previous = {
        number: signal.signal(number, stop)
        for number in signal.Signals
        # One that is ignored, as under nohup, stays so.
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        and signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        if stopped:
            _exit()
        for number, handler in previous.items():
            signal.signal(number, handler)


def _exit() -> None:
    """Leave now: Dask's own exit handlers fail, or wait, on a cluster that has half started."""
    for worker in multiprocessing.active_children():
        worker.kill()
    with suppress(OSError):  # The terminal may be gone.
        click.echo("\nAborted!", err=True)
    os._exit(1)
