"""Waiting for the workers of a cluster that was only joined."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distributed import Client

logger = logging.getLogger("dindex")

#: A cluster that is starting counts as whole after this many seconds with no new worker.
JOIN_TIMEOUT_S = 5.0


@contextmanager
def demanding_a_worker(client: Client) -> Iterator[None]:
    """Make an adaptive cluster start a worker, and keep one until the block ends.

    Such a cluster starts workers only for tasks, and retires its last one unless that holds data.
    """
    task = client.submit(int, pure=False)
    try:
        yield
    finally:
        task.release()


def wait_for_count(client: Client, expected: int, seconds: float) -> None:
    """Wait for ``expected`` workers, as a graph is planned for those that are there."""
    if len(client.nthreads()) < expected:
        logger.warning("Waiting until %d workers have joined.", expected)
    try:
        with demanding_a_worker(client):
            client.wait_for_workers(expected, timeout=seconds)
    except TimeoutError:
        raise TimeoutError(
            f"only {len(client.nthreads())} of {expected} workers joined in {seconds:g} s: "
            "lower n_workers or raise worker_timeout"
        ) from None


def wait_while_workers_join(client: Client) -> None:
    """Wait for a first worker, and then until no more are joining."""
    client.wait_for_workers(1)
    with suppress(TimeoutError):
        while True:
            client.wait_for_workers(len(client.nthreads()) + 1, timeout=JOIN_TIMEOUT_S)
