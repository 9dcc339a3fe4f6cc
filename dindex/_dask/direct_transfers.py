"""Sending chunks from GPU to GPU between the workers of one machine, inside Dask's own messages.

A worker's ``get_data`` handler waits until the receiver has read the reply and answered. So in that
reply alone, CuPy arrays can be replaced by their places in a staging buffer. Spilling, ``scatter``,
data inside a graph, and replies to a client or to the scheduler still go through the host.

Peer access may be absent, or be reported and yet return wrong bytes. So a sender first proves its
link to each receiver with a known pattern. A transfer that fails all the same is an ``OSError`` at
the receiver, after which Dask fetches the chunks again.
"""

import asyncio
import contextlib
import logging
import pickle
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Worker, WorkerPlugin

from dindex._core import dask_compat, ipc
from dindex._core.arrays import Array, device_of, on_gpu, to_host
from dindex._dask.budget import gpu_ipc_enabled
from dindex._dask.staging import StagedMessage, StagingBuffer
from dindex._eager.transport import register_cupy_serializers

#: After this many proofs or transfers in a row have been cut short, a pair uses the host for good.
MAX_FAILURES = 3
PATTERN_BYTES = (1 << 20) + 13
#: How long a worker that has just joined is given to set up its plugins.
SETUP_SECONDS = 5.0

logger = logging.getLogger("distributed.worker")


class Link(NamedTuple):
    """How CuPy chunks get from one worker to another."""

    #: "CUDA IPC", "UCX" or "host".
    kind: str
    #: Why they go through the host.
    cause: str = ""
    #: The ``ipc.process_id`` of the receiver that passed the proof.
    receiver: str = ""

    @property
    def is_direct(self) -> bool:
        return self.kind != "host"


_TURNED_OFF = Link("host", "dindex.gpu-ipc is false")
_NOT_SET_UP = Link("host", "a worker has not set up direct transfers yet")


def configure_transfers(client: Client) -> None:
    """Prepare workers to send CuPy arrays, and turn direct transfers on or off by the setting."""
    # The chunks that go into a graph may be sent before any of its tasks has run.
    register_cupy_serializers()
    client.run(register_cupy_serializers, on_error="ignore")
    if gpu_ipc_enabled():
        client.register_plugin(DirectTransfers())
    elif any(client.run(_has_plugin, on_error="ignore").values()):
        with contextlib.suppress(ValueError):  # Another client has just done the same.
            client.unregister_worker_plugin(DirectTransfers.name)


def links_within_machines(
    client: Client, workers: Collection[str] | None = None
) -> dict[tuple[str, str], Link]:
    """Prove and return the link from each of ``workers``, or of all, to those on its machine."""
    found = client.run(ipc.machine_id, on_error="ignore")
    machines = {address: at for address, at in found.items() if not workers or address in workers}
    absent = _NOT_SET_UP if gpu_ipc_enabled() else _TURNED_OFF
    deadline = time.monotonic() + SETUP_SECONDS
    while True:
        answers = client.run(_links_from, machines, absent, on_error="ignore")
        links = {(sender, to): link for sender, own in answers.items() for to, link in own.items()}
        # Plans keep this answer until the workers change.
        if _NOT_SET_UP not in links.values() or time.monotonic() > deadline:
            return links
        time.sleep(0.05)


def share_of_direct_links(client: Client, workers: Sequence[str]) -> float:
    """Return the share of ordered pairs of ``workers`` whose chunks do not go through the host."""
    if len(workers) < 2 or workers[0].startswith("ucx"):
        return 1.0
    direct = sum(link.is_direct for link in links_within_machines(client, set(workers)).values())
    return direct / (len(workers) * (len(workers) - 1))


def _has_plugin(dask_worker: Worker) -> bool:
    return DirectTransfers.name in dask_worker.plugins


async def _links_from(
    machines: dict[str, str], absent: Link, dask_worker: Worker
) -> dict[str, Link]:
    here = machines.get(dask_worker.address)
    peers = [peer for peer, at in machines.items() if at == here and peer != dask_worker.address]
    if dask_worker.address.startswith("ucx"):
        return dict.fromkeys(peers, Link("UCX"))
    plugin = dask_worker.plugins.get(DirectTransfers.name)
    if not isinstance(plugin, DirectTransfers):
        return dict.fromkeys(peers, absent)
    return dict(zip(peers, await asyncio.gather(*map(plugin.link_to, peers)), strict=True))


class DirectTransfers(WorkerPlugin):
    """Stages the chunks that a worker sends. It leaves CUDA alone until it has a link to prove."""

    name = "dindex-direct-transfers"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self._worker, self._undo = worker, contextlib.ExitStack()
        self._buffer: StagingBuffer | None = None
        self._links: dict[str, asyncio.Task[Link]] = {}
        self._failures: Counter[str] = Counter()
        register_cupy_serializers()
        dask_compat.add_handlers(worker, dindex_identify=_identify, dindex_read=_read_pattern)
        # UCX moves GPU memory by itself, and within a process nothing is serialized.
        if worker.address.startswith(("tcp://", "tls://")):
            self._undo.callback(dask_compat.intercept_get_data(worker, self._staged))

    def teardown(self, worker: Worker) -> None:
        self._undo.close()
        self._buffer = None

    @contextlib.asynccontextmanager
    async def _staged(self, peer: str, chunks: dict[Any, Any]) -> AsyncIterator[Any]:
        """Yield what to send in place of ``chunks``, or ``None`` to send them through the host."""
        arrays: list[Array] = []
        message = None
        try:
            _map_gpu_arrays(arrays.append, chunks)
        except RecursionError:  # A value that holds itself is left to pickle.
            arrays.clear()
        if arrays and (link := await self.link_to(peer)).is_direct:
            # With no memory for staging, this one message goes through the host.
            with contextlib.suppress(ipc.IpcError, MemoryError):
                message = self._stage(arrays, link.receiver)
        if message is None:
            yield None
            return
        staged = iter(message.arrays)
        try:
            yield _map_gpu_arrays(lambda _: next(staged), chunks), message.receipt
        except BaseException:
            self._count_failure(peer)
            message.release(delivered=False)
            raise
        del self._failures[peer]
        message.release(delivered=True)

    async def link_to(self, peer: str) -> Link:
        """Return the link to another worker, which is proved on first use."""
        if self._failures[peer] >= MAX_FAILURES:
            return Link("host", f"{MAX_FAILURES} direct transfers in a row failed")
        if peer not in self._links:
            self._links[peer] = asyncio.create_task(self._find_link(peer))
        return await asyncio.shield(self._links[peer])

    def _stage(self, arrays: Sequence[Array], receiver: str) -> StagedMessage:
        self._buffer = self._buffer or StagingBuffer(dask_compat.device_memory_limit(self._worker))
        return self._buffer.stage(arrays, receiver)

    def _count_failure(self, peer: str) -> None:
        """Have the link proved again: the peer may have been replaced at the same address."""
        self._failures[peer] += 1
        self._links.pop(peer, None)

    async def _find_link(self, peer: str) -> Link:
        try:
            link = await self._prove(peer)
        except Exception as error:  # Whatever went wrong, the host still works.
            self._count_failure(peer)
            link = Link("host", f"the proof could not run: {error}")
        logger.info("GPU chunks go to %s by %s. %s", peer, link.kind, link.cause)
        return link

    async def _prove(self, peer: str) -> Link:
        call = partial(dask_compat.call_handler, self._worker, peer)
        if (identity := await call("dindex_identify")) is None:
            # A worker joins before its plugins are set up, so this is no failure.
            self._links.pop(peer, None)
            return _NOT_SET_UP
        machine, process, enabled = identity
        if not (enabled and gpu_ipc_enabled()):
            return _TURNED_OFF
        if machine != ipc.machine_id():
            return Link("host", "the workers are on different machines")
        if process == ipc.process_id():
            return Link("host", "the workers are in one process")
        import cupy

        seed = np.random.SeedSequence().entropy
        message = self._stage([cupy.asarray(_pattern(seed))], process)
        try:
            parcel = pickle.dumps((seed, message.arrays[0], message.receipt))
            answer = await call("dindex_read", parcel=parcel)
        finally:
            message.release(delivered=False)
        return Link("CUDA IPC", receiver=process) if answer == "OK" else Link("host", answer)


def _pattern(seed: Any) -> Any:
    return np.random.default_rng(seed).integers(256, size=PATTERN_BYTES, dtype=np.uint8)


def _identify() -> tuple[str, str, bool]:
    return ipc.machine_id(), ipc.process_id(), gpu_ipc_enabled()


def _read_pattern(parcel: bytes) -> str:
    """Receive the pattern just as a chunk is received, and return "OK" or what went wrong."""
    try:
        seed, arrived, _ = pickle.loads(parcel)
    except ipc.IpcError as error:
        return str(error)
    same = np.array_equal(np.asarray(to_host(arrived)), _pattern(seed))
    return "OK" if same else "a test pattern arrived with wrong bytes"


def _map_gpu_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """Replace the arrays in nested tuples, lists and dicts that have bytes on the current GPU."""
    kind = type(value)
    if kind is dict:
        return {key: _map_gpu_arrays(function, item) for key, item in value.items()}
    if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)(_map_gpu_arrays(function, item) for item in value)
    if on_gpu(value) and kind is (cupy := sys.modules["cupy"]).ndarray and value.nbytes:
        return function(value) if device_of(value) == cupy.cuda.runtime.getDevice() else value
    return value
