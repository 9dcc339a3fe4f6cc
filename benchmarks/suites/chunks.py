"""Chunked jobs on two CPU threads, beside Dask, flox and one NumPy or SciPy call.

A time runs from building the graph to a persisted result. The rows named "graph" are too large to
run, and are only built: 256 GiB of rows of 32 float32 in 1,024 chunks, and then ten times that.
"""

from collections.abc import Iterator
from functools import partial

import dask.array as da
import numpy as np

import dindex as dx
from benchmarks.harness import Array, Case, Device, Row, Run
from benchmarks.harness.check import assert_close
from benchmarks.harness.clusters import Scheduler, count_tasks
from benchmarks.harness.memory import peak_mib
from benchmarks.inputs import formulas
from benchmarks.inputs.formulas import Formula, Table, Uniform
from benchmarks.work.chunked import flox_sum

SHOW_ALL_PEERS = True
CPU, THREADS = Device.CPU, Scheduler()


def whole_and_chunked(formula: Formula, rows: int, chunks: int) -> tuple[Array, Array]:
    x = formulas.whole(CPU, formula, rows)
    return x, da.from_array(x, (-(-rows // chunks), *x.shape[1:]), name=False).persist()


def gather(run: Run, chunks: int) -> Case:
    rows = run.scaled(2_000_000)
    x, lazy_x = whole_and_chunked(Table(CPU, 32), rows, chunks)
    ids, lazy_ids = whole_and_chunked(Uniform(rows, run.seed), rows, chunks)
    peers = {"NumPy": partial(np.take, x, ids, 0), "Dask": lambda: lazy_x[lazy_ids]}
    return THREADS.case(partial(dx.gather, lazy_x, lazy_ids), peers)


def total(run: Run, chunks: int) -> Case:
    rows, groups = run.scaled(20_000_000), run.scaled(1_000_000)
    x, lazy_x = whole_and_chunked(Table(CPU, 1), rows, chunks)
    ids, lazy_ids = whole_and_chunked(Uniform(groups, run.seed), rows, chunks)
    peers = {
        "NumPy": partial(np.bincount, ids, x, groups),
        "Dask": partial(da.bincount, lazy_ids, lazy_x, groups),
    }
    if run.wants("flox"):
        peers["flox"] = partial(flox_sum, lazy_x, lazy_ids, groups)
        if chunks <= 20:  # In more chunks, this form would take minutes.
            peers["flox by NumPy ids"] = partial(flox_sum, lazy_x, ids, groups)
    return THREADS.case(partial(dx.segment_sum, lazy_x, lazy_ids, groups), peers)


def bag(run: Run, chunks: int) -> Case:
    from scipy.sparse import coo_array

    nodes, edges = run.scaled(500_000), run.scaled(4_000_000)
    x, lazy_x = whole_and_chunked(Table(CPU, 32), nodes, chunks)
    sources, lazy_sources = whole_and_chunked(Uniform(nodes, run.seed), edges, chunks)
    targets, lazy_targets = whole_and_chunked(Uniform(nodes, run.seed + 1), edges, chunks)
    peers = {
        "SciPy": lambda: coo_array((np.ones(edges, "f4"), (targets, sources)), (nodes, nodes)) @ x
    }
    builds = {"dindex": partial(dx.embedding_bag, lazy_x, lazy_sources, lazy_targets, nodes)}
    if run.wants("flox") and chunks <= 20:  # In 200 chunks, its partial results come to 13 GB.
        peers["flox"] = builds["flox"] = lambda: flox_sum(lazy_x[lazy_sources], lazy_targets, nodes)

    def figures() -> dict[str, float]:
        return {f"peak MiB of {n}": peak_mib(partial(THREADS.run, b)) for n, b in builds.items()}

    return THREADS.case(builds["dindex"], peers, figures=figures)


def pagerank(run: Run, lazy_edges: bool) -> Case:
    from scipy.sparse import csr_array

    nodes, edges = run.scaled(400_000), run.scaled(4_000_000)
    rng = np.random.default_rng(run.seed)
    ranks, ends = rng.random(nodes), rng.integers(nodes, size=(2, edges))
    matrix = csr_array((np.ones(edges), tuple(ends[::-1].astype("int32"))), (nodes, nodes))
    given = (da.from_array(x, -(-edges // 20)) if lazy_edges else x for x in ends)
    bags = dx.Bags(*given, nodes, num_rows=nodes).persist(scheduler="threads", num_workers=2)
    # As in every round but the first, the ranks have the chunks of the round before.
    chunks = dx.embedding_bag(da.from_array(ranks), bags).chunks
    build = partial(dx.embedding_bag, da.from_array(ranks, chunks).persist(), bags)
    return THREADS.case(build, {"SciPy CSR product": lambda: matrix @ ranks}, rtol=1e-9)


def first_rows(run: Run, job: str) -> Case:
    rows = run.scaled(10_000_000, least=2000)
    x = da.arange(rows, dtype="float64", chunks=rows // 100)
    ids, reads = np.arange(rows), {}

    def build() -> Array:
        whole = dx.gather(x, ids) if job == "gather" else dx.segment_sum(x, ids // 2)
        needed = whole[:10].dask.cull(set(whole[:10].__dask_keys__()))
        reads["chunks read of 100"] = sum(key[0] == x.name for key in needed)
        return whole[:10]

    expected = np.arange(10.0) if job == "gather" else np.arange(1.0, 40, 4)
    return THREADS.case(build, reference=lambda: expected, figures=lambda: reads)


def months(run: Run, width: int) -> Case:
    """Sum 30 years of days by NumPy ids, beside lazy ids, for which no result is cut for slices."""
    days = run.scaled(10_950, least=610)
    x, lazy_x = whole_and_chunked(Table(CPU, width), days, 61)
    ids = (np.arange(days) / 30.4).astype("int64")
    size, lazy_ids = int(ids[-1]) + 1, da.from_array(ids, lazy_x.chunks[:1]).persist()
    return THREADS.case(
        partial(dx.segment_sum, lazy_x, ids, size),
        baselines={"lazy ids": partial(dx.segment_sum, lazy_x, lazy_ids, size)},
        reference=partial(formulas.sums, CPU, x, ids, size),
    )


def assignment(run: Run) -> Case:
    rows = run.scaled(2_000_000)
    x, lazy_x = whole_and_chunked(Table(CPU, 32), rows, 100)
    ids = np.random.default_rng(run.seed).permutation(rows)[:100]

    def assigned(table: Array) -> Array:
        table = table.copy()
        table[ids] = -x[ids]
        return table

    build, peers = partial(dx.scatter, lazy_x, ids, -x[ids]), {"Dask": partial(assigned, lazy_x)}
    return THREADS.case(build, peers, reference=partial(assigned, x))


def pick(run: Run, reduce: str) -> Case:
    rows, groups, chunks = run.scaled(10_000_000), run.scaled(1_000_000), run.scaled(1000, 10)
    x, lazy_x = whole_and_chunked(Table(CPU, 4), rows, chunks)
    ids, lazy_ids = whole_and_chunked(Uniform(groups, run.seed), rows, chunks)
    picked, way = np.zeros((groups, 4), x.dtype), -1 if reduce == "first" else 1
    picked[ids[::way]] = x[::way]
    return THREADS.case(
        partial(dx.segment_reduce, lazy_x, lazy_ids, groups, reduce=reduce, fill_value=0),
        baselines={"a sum": partial(dx.segment_sum, lazy_x, lazy_ids, groups)},
        reference=lambda: picked,
    )


def graph(run: Run, job: str, gib: int) -> Case:
    chunks, rows, tasks = run.scaled(4 * gib), 2**21, {}
    table = da.empty((chunks * rows, 32), dtype="float32", chunks=(rows, 32))
    per_chunk, size = rows // 2 if job == "gather" else rows, chunks * rows // 2
    ids = da.zeros(chunks * per_chunk, dtype="int64", chunks=per_chunk)

    def build() -> Array:
        if job == "gather":
            lazy = dx.gather(table, ids)
        else:
            lazy = dx.segment_sum(table, ids, size, sorted=job == "sorted sum")
        tasks["tasks"] = count_tasks(lazy)
        return np.array(lazy.shape)

    check = partial(assert_close, expected=np.array([size, 32]))
    return Case(build, check=check, once=True, figures=lambda: tasks)


def rows(run: Run) -> Iterator[Row]:
    for chunks, over_dask, over_flox in (20, 0.95, 2), (200, 10, 4):
        case = partial(gather, run, run.scaled(chunks, least=8))
        yield Row(f"gather 2M x 32, {chunks} chunks", case, {"Dask": over_dask})
        case = partial(total, run, chunks)
        yield Row(f"sum 20M into 1M, {chunks} chunks", case, {"Dask": 0.95, "flox": over_flox})
        yield Row(f"bag of 4M edges, {chunks} chunks", partial(bag, run, chunks), {"SciPy": 0.5})
    for kind in "persisted", "concrete":
        case = partial(pagerank, run, kind == "persisted")
        yield Row(f"a round of PageRank, {kind} Bags", case, {"SciPy CSR product": 1 / 1.2})
    for job in "gather", "sorted sum":
        yield Row(f"ten rows of a {job} by NumPy ids", partial(first_rows, run, job))
    for width in 8, 4608:
        case = partial(months, run, run.scaled(width, least=8))
        yield Row(f"sorted sum of 61 chunks, width {width:,}", case, {"lazy ids": 0.5})
    yield Row("100 rows into 100 chunks", partial(assignment, run), {"Dask": 0.95})
    for reduce in "first", "last":
        yield Row(f"{reduce}, 1,000 chunks", partial(pick, run, reduce), {"a sum": 1 / 3})
    for job in "gather", "sum", "sorted sum":
        for gib in 256, 2560:
            yield Row(f"graph of a {job}, {gib:,} GiB", partial(graph, run, job, gib))
