"""Start a cluster for one command, and keep its logs off the terminal."""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click
import dask

from dindex import _cluster
from dindex._cli.failures import WrongCall
from dindex._cli.memory import with_memory_watchdog
from dindex._cli.scheduling import TASK_THREAD
from dindex._cluster.config import load_config
from dindex._cluster.gpus import auto_finds_gpus
from dindex._io.errors import JobError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("dindex")
T = TypeVar("T")

#: Zarr's codecs take new memory for each chunk, and spend half their time faulting in small pages.
HUGE_PAGES = {"distributed.nanny.pre-spawn-environ.GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def say(message: str) -> None:
    click.echo(message, err=True)


def is_local_cpu(config: str) -> bool:
    """Tell whether a config asks for nothing but this machine's CPUs."""
    return config == "cpu" or (config == "auto" and not auto_finds_gpus())


def starts_local_workers(config: str) -> bool:
    """Tell whether a config starts its cluster on this machine. A wrong one starts nothing."""
    with suppress(OSError, ValueError):
        return load_config(config).get("type") in ("auto", "cpu", "cuda")
    return False


class Session(ExitStack):
    """The logs of a command, and its cluster if it asks for one. Leaving the block closes both."""

    def __init__(self, config: str, verbose: bool, **options: Any) -> None:
        super().__init__()
        self._config, self._verbose, self._options = config, verbose, options
        self._starting: Future[Client] | None = None

    def __enter__(self) -> Self:
        self.enter_context(_own_logs_shown(self._verbose))
        return self

    def start(self) -> Future[Client]:
        """Start the cluster on another thread, once.

        Until ``connect`` has returned, whatever is set in ``dask.config`` may reach the workers.
        """
        if self._starting is None:
            if not self._verbose:
                self.enter_context(_logs_hidden())
            # This imports distributed, which must have put its defaults in the config first.
            make = partial(_cluster.cluster, self._config, set_as_default=False, **self._options)
            self.enter_context(dask.config.set(HUGE_PAGES))
            self._starting = self.enter_context(_entered_in_background(make))
        return self._starting

    def connect(self) -> Client:
        """Wait for the cluster and at least one worker, and make its client the current one."""
        starting = self.start()
        from dindex._cluster.joining import demanding_a_worker, wait_while_workers_join

        try:
            client = starting.result()
        except ValueError as error:
            raise WrongCall(str(error)) from error
        except Exception as error:
            raise JobError(f"cluster {self._config!r}: {_first_cause(error)}") from error
        self.enter_context(client.as_current())
        self.enter_context(with_memory_watchdog(client))
        if client.cluster is None:
            self.enter_context(demanding_a_worker(client))
        if not client.nthreads():
            say("Waiting for workers to join; n_workers in the config would say for how many.")
            wait_while_workers_join(client)
        say(f"Dashboard: {client.dashboard_link}")
        return client


@contextmanager
def _entered_in_background(make: Callable[[], AbstractContextManager[T]]) -> Iterator[Future[T]]:
    with ExitStack() as stack:
        thread = ThreadPoolExecutor(1)
        try:
            yield thread.submit(lambda: stack.enter_context(make()))
        finally:
            # After a signal, the workers of a cluster that has half started are killed instead.
            thread.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))


def _first_cause(error: BaseException) -> BaseException:
    """Return the error that Dask wraps in layers of "failed to start"."""
    while isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    return error


@contextmanager
def without_plan_logs() -> Iterator[None]:
    """Keep the plans of calls that will not run out of the log."""
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
        yield


@contextmanager
def _logs_hidden() -> Iterator[None]:
    """Send what goes to descriptor 2 nowhere, while ``sys.stderr`` still reaches the terminal.

    Log levels are not enough: workers inherit the descriptor, and write warnings and the
    tracebacks of Ctrl-C straight to it.
    """
    with ExitStack() as stack:
        terminal = stack.enter_context(open(os.dup(2), "w", 1, errors="backslashreplace"))
        stack.callback(os.dup2, terminal.fileno(), 2)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(terminal))
        yield


class _TerminalHandler(logging.Handler):
    """A ``StreamHandler`` would keep the stream that ``_logs_hidden`` later sends nowhere."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextmanager
def _own_logs_shown(verbose: bool) -> Iterator[None]:
    def show(message: object, *_: Any, **__: Any) -> None:
        # What a task warns of is a worker's log, wherever it runs.
        if verbose or not threading.current_thread().name.startswith(TASK_THREAD):
            say(f"Warning: {message}")

    with ExitStack() as stack:
        logger.addHandler(handler := _TerminalHandler())
        stack.callback(logger.removeHandler, handler)
        if not verbose:
            # With no handler at all, other libraries' logs would fall back on sys.stderr.
            logging.root.addHandler(silent := logging.NullHandler())
            stack.callback(logging.root.removeHandler, silent)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO if verbose else logging.WARNING)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = show
        yield
