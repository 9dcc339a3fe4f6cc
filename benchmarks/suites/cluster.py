"""Jobs on a persisted table of 4 GiB in 16 chunks, beside x + 1 on the same cluster.

The clusters are one worker, and two that share the device. Those two talk as by default, which on a
GPU is CUDA IPC, or through the host, or by UCX. A time runs from building the graph to a persisted
result. The rows named "link" send four chunks of 128 MiB from one worker to the other, beside a raw
loopback socket. The default link should take at most 1.5 times as long as UCX's.
"""

import importlib.util
import operator
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import dask
import numpy as np
from distributed import wait

import dindex as dx
from benchmarks.harness import Array, Case, Device, Row, Run, clusters
from benchmarks.harness.check import assert_close
from benchmarks.inputs import formulas
from benchmarks.inputs.formulas import Composed, Formula, Table, Uniform

CHUNKS, WIDTH, UNIT = 16, 64, "x + 1"
LINK_CHUNKS = 4


class Jobs:
    """A cluster that holds the table. Each kind of row is a method that returns its case."""

    def __init__(self, run: Run, route: str | None, stack: ExitStack) -> None:
        self.run, self.device, self.rows = run, run.device, run.scaled(2**24)
        if route:
            stack.enter_context(dask.config.set({"dindex.gpu-ipc": route != "host"}))
            self.client = clusters.start_pair(stack, run.device, "ucx" if route == "ucx" else "tcp")
        else:
            self.client = clusters.start(stack, run.device, **(clusters.POOL if run.gpu else {}))
        self.scheduler = clusters.Scheduler(run.device, self.client)
        self.values, self.indices = Table(run.device, WIDTH), Uniform(self.rows, run.seed)
        self.table = self.given(self.values, self.rows)

    def given(self, formula: Formula, count: int, lazy: bool = True) -> Array:
        if not lazy:
            return formulas.whole(Device.CPU, formula, count)
        chunks = CHUNKS if count == self.rows else 1
        return self.scheduler.persist(
            formulas.chunked(self.device, formula, count, chunks, "input")
        )

    def case(self, build: Callable[[], Array], check: Callable[[Array], None]) -> Case:
        return self.scheduler.case(build, baselines={UNIT: lambda: self.table + 1}, check=check)

    def gather(self, count: int, lazy: bool) -> Case:
        check = partial(formulas.check, self.device, Composed(self.values, self.indices), count)
        return self.case(
            partial(dx.gather, self.table, self.given(self.indices, count, lazy)), check
        )

    def total(self, rows_per_segment: int, bag: bool) -> Case:
        xp, size = self.device.xp, -(-self.rows // rows_per_segment)
        ids, picks = Uniform(size, self.run.seed + 1), self.indices if bag else operator.pos
        # A row is its first value plus its column's number, so two columns give all sums.
        labels = formulas.whole(self.device, ids, self.rows)
        firsts = formulas.whole(self.device, Composed(Table(self.device, 1), picks), self.rows)
        sums, counts = (
            formulas.sums(self.device, x, labels, size)[:, None]
            for x in (firsts, xp.ones_like(firsts))
        )
        expected = sums + counts * xp.arange(WIDTH, dtype="float32")
        inputs = [self.given(formula, self.rows) for formula in ([picks, ids] if bag else [ids])]
        build = partial(dx.embedding_bag if bag else dx.segment_sum, self.table, *inputs, size)
        return self.case(build, lambda result: assert_close(result.compute(), expected))

    def round(self) -> Case:
        """Pass messages along four edges for each row, among a sixteenth as many nodes."""
        nodes, edges = -(-self.rows // 16), 4 * self.rows
        ends = Uniform(nodes, self.run.seed), Uniform(nodes, self.run.seed + 1)
        lazy = (formulas.chunked(self.device, x, edges, CHUNKS, "input") for x in ends)
        bags = dx.Bags(*lazy, nodes, num_rows=nodes).persist()
        # As in every round but the first, the features lie where the round before left them.
        first = self.scheduler.persist(dx.embedding_bag(self.given(self.values, nodes), bags))
        features = self.scheduler.persist(first * 0 + 1)
        targets = formulas.whole(self.device, ends[1], edges)
        degrees = self.device.xp.bincount(targets, minlength=nodes).astype("float32")
        expected = degrees[:, None].repeat(WIDTH, 1)
        # The product makes new chunks, as the workers keep copies of those that have moved.
        return self.case(
            lambda: dx.embedding_bag(features * 1, bags),
            lambda result: assert_close(result.compute(), expected),
        )

    def scatter(self, count: int, lazy: bool) -> Case:
        ids = self.given(self.indices, count, lazy)
        updates = self.given(Table(self.device if lazy else Device.CPU, WIDTH), count, lazy)
        expected = partial(scattered, self.device, self.indices, count)
        return self.case(
            partial(dx.scatter, self.table, ids, updates, reduce="sum"),
            partial(formulas.check, self.device, expected, self.rows),
        )

    def link(self) -> Case:
        size, (sender, receiver) = self.run.scaled(2**27), self.client.nthreads()
        source, target, chunks = np.ones(size, "uint8"), np.ones(size, "uint8"), []

        def make_chunks() -> None:
            make = partial(filled, self.device, size)
            chunks[:] = self.client.map(make, range(LINK_CHUNKS), workers=sender, pure=False)
            wait(chunks)

        return Case(
            lambda: self.client.submit(last_values, list(chunks), workers=receiver).result(),
            baselines={"a raw socket": partial(through_a_socket, source, target)},
            check=partial(assert_close, expected=np.arange(LINK_CHUNKS)),
            calls=1,
            reset=make_chunks,
        )


def scattered(device: Device, indices: Formula, count: int, positions: Array) -> Array:
    values = Table(device, WIDTH)
    ids, updates = (formulas.whole(device, formula, count) for formula in (indices, values))
    out, first = values(positions), int(positions[0]) if positions.size else 0
    own = (ids >= first) & (ids < first + positions.size)
    device.xp.add.at(out, ids[own] - first, updates[own])
    return out


def filled(device: Device, size: int, value: int) -> Array:
    chunk = device.xp.full(size, value, "uint8")
    device.synchronize()
    return chunk


def last_values(chunks: list[Array]) -> np.ndarray:
    return np.array([int(chunk[-1]) for chunk in chunks])


def through_a_socket(source: np.ndarray, target: np.ndarray) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        ThreadPoolExecutor(1) as pool,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
    ):
        for _ in range(LINK_CHUNKS):
            pool.submit(sender.sendall, source.data)
        for _ in range(LINK_CHUNKS):
            receiver.recv_into(target.data, target.size, socket.MSG_WAITALL)


def rows(run: Run) -> Iterator[Row]:
    def case(route: str | None, kind: Callable[..., Case], *arguments: object) -> Case:
        return kind(run.shared(route, partial(Jobs, run, route)), *arguments)

    table_rows = run.scaled(2**24)
    batch = min(8192, table_rows // 2)
    # Each job has the most units of x + 1 that it may take on a GPU.
    jobs = [
        ("gather", 4, Jobs.gather, table_rows, True),
        ("sum into 1/4", 4, Jobs.total, 4, False),
        ("bag into 1/32", 4, Jobs.total, 32, True),
        ("a round over Bags", 2, Jobs.round),
        ("lookup, NumPy batch", 1.5, Jobs.gather, batch, False),
        ("scatter, NumPy batch", 2.5, Jobs.scatter, batch, False),
        ("lookup, lazy batch", 1.5, Jobs.gather, batch, True),
        ("scatter, lazy batch", 2.5, Jobs.scatter, batch, True),
    ]
    # UCX goes last, as it can hang while it closes.
    has_ucx = run.gpu and importlib.util.find_spec("distributed_ucxx") is not None
    for route in [None, "default"] + ["host"] * run.gpu + ["ucx"] * has_ucx:
        where = f"two workers, {route}" if route else "one worker"
        for name, units, *job in [] if route == "host" else jobs:
            targets = {UNIT: 1 / units} if run.gpu else {}
            yield Row(f"{where}: {name}", partial(case, route, *job), targets)
        if route:
            yield Row(f"{where}: link", partial(case, route, Jobs.link), {"a raw socket": 0.5})
