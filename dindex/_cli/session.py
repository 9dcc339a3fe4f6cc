"""Start a cluster for one command, and keep its logs off the terminal."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import click
import dask
import distributed

from dindex._cli.failures import WrongCall
from dindex._cli.memory import with_memory_watchdog
from dindex._cluster import cluster
from dindex._cluster.gpus import cuda_cluster_problem
from dindex._io.errors import JobError

logger = logging.getLogger("dindex")

#: A cluster that is starting counts as whole after this many seconds with no new worker.
JOIN_TIMEOUT_S = 5.0
#: Zarr's codecs take new memory for each chunk, and spend half their time faulting in small pages.
HUGE_PAGES = {"distributed.nanny.pre-spawn-environ.GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def say(message: str) -> None:
    click.echo(message, err=True)


@contextmanager
def job_session(config: str, verbose: bool) -> Iterator[distributed.Client]:
    """Start a job's cluster. Its tasks release the GIL, so on the CPU they share one process."""
    on_cpu = config == "cpu" or (config == "auto" and cuda_cluster_problem())
    options = {"n_workers": 1} if on_cpu else {}
    with dask.config.set(HUGE_PAGES), session(config, verbose, **options) as client:
        yield client


@contextmanager
def session(config: str, verbose: bool, **options: Any) -> Iterator[distributed.Client]:
    """Yield a client with at least one worker, and close the cluster whatever ends the block."""
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_logs_hidden())
        stack.enter_context(_own_logs_shown(logging.INFO if verbose else logging.WARNING))
        try:
            client = stack.enter_context(cluster(config, set_as_default=False, **options))
        except ValueError as error:
            raise WrongCall(str(error)) from error
        except Exception as error:
            raise JobError(f"cluster {config!r}: {_first_cause(error)}") from error
        stack.enter_context(client.as_current())
        stack.enter_context(with_memory_watchdog(client))
        if not client.nthreads():
            say("Waiting for workers to join; n_workers in the config would say for how many.")
            _wait_while_workers_join(client)
        say(f"Dashboard: {client.dashboard_link}")
        yield client


def _wait_while_workers_join(client: distributed.Client) -> None:
    """Wait until workers stop joining, as a job is planned for those that are there."""
    client.wait_for_workers(1)
    with suppress(TimeoutError):
        while True:
            client.wait_for_workers(len(client.nthreads()) + 1, timeout=JOIN_TIMEOUT_S)


def _first_cause(error: BaseException) -> BaseException:
    """Return the error that Dask wraps in layers of "failed to start"."""
    while isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    return error


def with_progress() -> dask.config.set:
    """Show the progress of any ``compute`` in a block."""
    return dask.config.set(scheduler=_get)


def _get(graph: Any, keys: Any, **_: Any) -> Any:
    """Run a graph on the cluster. It is no closure, as Dask pickles its config for workers."""
    client = distributed.Client.current()
    show_progress(futures := client.get(graph, keys, sync=False))
    return client.gather(futures)


def persisted(client: distributed.Client, arrays: list[Any]) -> list[Any]:
    """Compute Dask arrays, leave them on the workers, and raise any error among them."""
    show_progress(held := list(client.persist(arrays)))
    futures = distributed.futures_of(held)
    for future in distributed.as_completed(futures) if futures else ():
        if future.status != "finished":
            future.result()
    return held


def show_progress(work: Any) -> None:
    """Follow futures or persisted arrays with a progress bar, if a person is watching."""
    if sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            distributed.progress(work, notebook=False)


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
        # With no handler at all, logging would fall back on sys.stderr.
        logging.root.addHandler(handler := logging.NullHandler())
        stack.callback(logging.root.removeHandler, handler)
        yield


@contextmanager
def _own_logs_shown(level: int) -> Iterator[None]:
    with ExitStack() as stack:
        logger.addHandler(handler := logging.StreamHandler())
        stack.callback(logger.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(level)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda text, *_, **__: say(f"Warning: {text}")
        yield
