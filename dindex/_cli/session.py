"""A cluster for one command, kept off the terminal."""

from __future__ import annotations

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import click
import distributed

from dindex._cli.failures import WrongCall
from dindex._cluster import cluster

logger = logging.getLogger("dindex")


def say(message: str) -> None:
    click.echo(message, err=True)


@contextmanager
def session(config: str, verbose: bool) -> Iterator[distributed.Client]:
    """A client with at least one worker. Whatever ends the block, the cluster is closed."""
    with ExitStack() as stack:
        # Batch systems stop a job with SIGTERM: clean up as after Ctrl-C.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous)
        if not verbose:
            stack.enter_context(_logs_hidden())
        stack.enter_context(_own_logs_shown(logging.INFO if verbose else logging.WARNING))
        try:
            client = stack.enter_context(cluster(config))
        except ValueError as error:
            raise WrongCall(str(error)) from error
        if not client.nthreads():
            say("Waiting for a worker to join.")
            client.wait_for_workers(1)
        say(f"Dashboard: {client.dashboard_link}")
        yield client


def compute(client: distributed.Client, collection: Any) -> Any:
    """``collection`` computed, with a progress bar if a person is watching."""
    future = client.compute(collection)
    if sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            distributed.progress(future, notebook=False)
    return client.gather(future)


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
