"""Bags beside F.embedding_bag on a GPU; on one CPU core, half precision and PageRank.

On a GPU, 65,536 bags are summed from a table of 10 million rows, by int32 ids. A bag has 20 uniform
ids, or 64 from a Zipf law with the exponent 1.15. dindex checks the ids in each call, and its
Segments is made outside the timing. The targets are for the mean of each kind of ids.

On the CPU, bags of half-precision rows are timed beside dindex's own in float32. A round of
PageRank is the product with a graph of 4 million edges, as a Bags and as SciPy's CSR matrix.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import torch

import dindex as dx
import dindex.torch as dt
from benchmarks.harness import BEST_PEER, Case, Row, Run
from benchmarks.inputs.source import Source
from benchmarks.work.bags import torch_bag

torch.set_num_threads(1)

#: The ids in a bag, and the target for the mean.
PATTERNS = {"uniform": (20, 2.9), "Zipf": (64, 4.8)}


def large_table(run: Run, pattern: str, dtype: str, width: int) -> Case:
    xp, source = run.device.xp, run.shared("ids", lambda _: Source(run.device, run.seed))
    rows, size = run.scaled(10**7), PATTERNS[pattern][0]
    entries = run.scaled(65_536) * size
    if pattern == "uniform":
        indices = source.uniform("ids", rows, entries).astype("int32")
    else:
        indices = source.skewed("ids", rows, entries, 1.15).astype("int32")
    offsets = xp.arange(0, entries + 1, size, dtype="int32")
    torch.manual_seed(run.seed)
    table = torch.randn(rows, width, dtype=getattr(torch, dtype), device=run.device.torch)
    peer = partial(torch_bag, table, torch.from_dlpack(indices), torch.from_dlpack(offsets))
    error = 1e-2 if dtype == "float16" else 1e-4
    return Case(
        partial(
            dx.embedding_bag, xp.from_dlpack(table), indices, dx.Segments.from_offsets(offsets)
        ),
        {peer_name(pattern): peer},
        rtol=error,
        atol=error,
    )


def peer_name(pattern: str) -> str:
    return f"F.embedding_bag on {pattern} ids"


def half_precision(run: Run, dtype: str) -> Case:
    torch.manual_seed(run.seed)
    half = torch.randn(run.scaled(100_000), 64).to(getattr(torch, dtype))
    single, entries = half.float(), 20 * run.scaled(8192)
    indices, offsets = torch.randint(len(half), (entries,)), torch.arange(0, entries + 1, 20)
    bags = dt.Segments.from_offsets(offsets)
    return Case(
        partial(dt.embedding_bag, half, indices, bags),
        baselines={"float32": partial(dt.embedding_bag, single, indices, bags)},
        reference=partial(torch_bag, single, indices, offsets),
        rtol=1e-2,
        atol=1e-4,
    )


def pagerank(run: Run) -> Case:
    from scipy.sparse import csr_array

    nodes, edges, rng = run.scaled(400_000), run.scaled(4_000_000), np.random.default_rng(run.seed)
    sources, targets = rng.integers(nodes, size=(2, edges))
    ranks_per_edge = rng.random(nodes) / np.bincount(sources, minlength=nodes).clip(1)
    ends = targets.astype("int32"), sources.astype("int32")
    matrix = csr_array((np.ones(edges), ends), (nodes, nodes))
    return Case(
        partial(dx.embedding_bag, ranks_per_edge, dx.Bags(sources, targets, nodes, num_rows=nodes)),
        {"SciPy CSR product": lambda: matrix @ ranks_per_edge},
        rtol=1e-9,
    )


def rows(run: Run) -> Iterator[Row]:
    # A smoke run on the CPU also tries the rows that are timed on a GPU only.
    if run.gpu or run.scale < 1:
        for kind in product(PATTERNS, ("float32", "float16"), (32, 64, 128, 256)):
            yield Row("{} ids, {}, w{}".format(*kind), partial(large_table, run, *kind))
    if not run.gpu:
        for dtype in "bfloat16", "float16":
            yield Row(f"{dtype} bags", partial(half_precision, run, dtype), {"float32": 1 / 1.5})
        yield Row("a round of PageRank", partial(pagerank, run), {BEST_PEER: 1 / 1.2})


def mean_targets(run: Run) -> dict[str, float]:
    return {peer_name(pattern): target for pattern, (_, target) in PATTERNS.items()}
