"""Chunks between two workers over TCP, beside a raw loopback socket."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
from distributed import Client, wait

from benchmarks._answer import WrongAnswerError
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster import _clusters
from dindex._blocks.transport import mend_transfers

_CHUNKS = 4
_REPEATS = 3


def rates(options: Options, stack: ExitStack) -> Iterator[Row]:
    """Four chunks of 128 MiB go from one worker to the other."""
    client = _clusters.start_pair(stack, options.device, "tcp")
    client.run(partial(_prepare, options.device))
    size = options.scaled(2**27)

    def compare(device: Device) -> Outcome:
        ours = _rate(size, partial(_between_workers, client, device, size))
        raw = _rate(size, partial(_through_a_socket, size))
        text = f"{ours / 1e9:.2f} GB/s; a raw socket {raw / 1e9:.2f} GB/s = {ours / raw:.2f}x"
        figures = {"bytes_per_second": ours, "socket_bytes_per_second": raw}
        if device is Device.CPU:
            return Outcome(text, figures)
        return Outcome(text, figures, "0.5x a raw socket", ours >= raw / 2)

    yield "NumPy chunks", partial(compare, Device.CPU)
    if options.device is Device.GPU:
        yield "CuPy chunks", partial(compare, Device.GPU)


def _prepare(device: Device) -> None:
    """Leave a worker as its first task of dindex would."""
    device.synchronize()
    mend_transfers()


def _rate(size: int, seconds: Callable[[], float]) -> float:
    seconds()
    return _CHUNKS * size / statistics.median(seconds() for _ in range(_REPEATS))


def _between_workers(client: Client, device: Device, size: int) -> float:
    sender, receiver = client.nthreads()
    chunks = client.map(partial(_chunk, device, size), range(_CHUNKS), workers=sender, pure=False)
    wait(chunks)
    start = time.perf_counter()
    ends = client.submit(_last_values, chunks, workers=receiver).result()
    seconds = time.perf_counter() - start
    if ends != list(range(_CHUNKS)):
        raise WrongAnswerError(f"the chunks end in {ends}")
    return seconds


def _chunk(device: Device, size: int, value: int) -> Array:
    chunk = device.xp.full(size, value, "uint8")
    device.synchronize()
    return chunk


def _last_values(chunks: list[Array]) -> list[int]:
    return [int(chunk[-1]) for chunk in chunks]


def _through_a_socket(size: int) -> float:
    """Each end has a thread, and one buffer that it has already touched."""
    source, target = np.ones(size, "uint8"), np.ones(size, "uint8")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        ThreadPoolExecutor(1) as pool,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
    ):
        start = time.perf_counter()
        for _ in range(_CHUNKS):
            pool.submit(sender.sendall, source.data)
        for _ in range(_CHUNKS):
            receiver.recv_into(target.data, size, socket.MSG_WAITALL)
        return time.perf_counter() - start
