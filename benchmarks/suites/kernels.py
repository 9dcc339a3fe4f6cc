"""Calls of 1 GiB on one GPU, beside CuPy, PyTorch, JAX and a plain copy.

Data is 2^28 float32 values, as rows of the given width (w), with int32 ids. Uniform ids are drawn
from a 32nd as many segments as there are rows, and "few" from 1,000. With skewed ids, a segment's
share falls as one over its rank. A Segments is made outside the timing. The copy reads and writes
as many bytes as the call must, so it is the floor.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

from benchmarks.harness import ANY_FORM, BEST_PEER, Array, Case, Row, Run
from benchmarks.inputs.source import power_law
from benchmarks.work import bags, indexing, ragged, segments
from benchmarks.work.forms import Work

PRECOMPILE = True

WIDTHS, PATTERNS = (1, 16, 128), ("uniform", "skewed", "few")
REDUCTIONS = [
    ("sum", segments.total, PATTERNS),
    ("max", segments.maximum, PATTERNS[:1]),
    ("reproducible sum", partial(segments.total, reproducible=True), PATTERNS[:1]),
    ("sorted sum", partial(segments.total, sorted=True), PATTERNS),
]


class Inputs:
    """Each kind of row is a method that returns its work, and the bytes that it must read."""

    def __init__(self, run: Run) -> None:
        self.xp, self.elements = run.device.xp, run.scaled(2**28)
        self.random = self.xp.random.default_rng(run.seed)
        self.normal = self.random.standard_normal(self.elements, dtype="float32")
        self.ids = cache(self.draw_ids)

    def draw_ids(self, count: int, limit: int, pattern: str) -> Array:
        if pattern == "skewed":
            return power_law(self.xp, self.random, count, limit, 1).astype("int32")
        # The modulus guards against a product that rounds up to the limit.
        return (self.random.random(count) * limit).astype("int32") % limit

    def values(self, width: int, dtype: str = "float32") -> Array:
        values = self.normal[: self.elements // width * width].astype(dtype, copy=False)
        return values if width == 1 else values.reshape(-1, width)

    def segment_ids(self, rows: int, pattern: str, sort: bool) -> tuple[Array, int]:
        size = 1000 if pattern == "few" else math.ceil(rows / 32)
        ids = self.ids(rows, size, "uniform" if pattern == "few" else pattern)
        return (self.xp.sort(ids) if sort else ids), size

    def gather(self, width: int, dtype: str = "float32") -> tuple[Work, int]:
        x = self.values(width, dtype)
        ids = self.ids(math.ceil(len(x) / 2) if width == 1 else len(x), len(x), "uniform")
        return indexing.gather(x, ids), ids.nbytes + len(ids) * x[0].nbytes

    def reduce(self, work: Callable, width: int, pattern: str, sort: bool) -> tuple[Work, int]:
        data = self.values(width)
        ids, size = self.segment_ids(len(data), pattern, sort)
        return work(data, ids, size), data.nbytes + ids.nbytes

    def runs(self, width: int, pattern: str) -> tuple[Work, int]:
        data = self.values(width)
        ids, size = self.segment_ids(len(data), pattern, sort=True)
        offsets = self.xp.searchsorted(ids, self.xp.arange(size + 1, dtype="int32"))
        return segments.total_of_runs(data, offsets), data.nbytes + offsets.nbytes

    def ranges(self) -> tuple[Work, int]:
        ids, size = self.segment_ids(self.elements, "uniform", sort=True)
        return segments.ranges(ids, size), ids.nbytes

    def sequence_mask(self, rows: int, maxlen: int) -> tuple[Work, int]:
        return ragged.mask(self.ids(rows, maxlen + 1, "uniform"), maxlen), 4 * rows

    def one_hot(self, rows: int, depth: int) -> tuple[Work, int]:
        return ragged.one_hot(self.ids(rows, depth, "uniform"), depth), 4 * rows

    def one_hot_to_index(self, rows: int, depth: int) -> tuple[Work, int]:
        return ragged.one_hot_to_index(self.ids(rows, depth, "uniform"), depth), 4 * rows * depth

    def bag(self, width: int) -> tuple[Work, int]:
        """Sum bags of 32 rows, reading each of the table's rows twice on average."""
        table = self.values(width)
        entries = 32 * math.ceil(len(table) / 16)
        offsets = self.xp.arange(0, entries + 1, 32, dtype="int32")
        work = bags.runs(table, self.ids(entries, len(table), "uniform"), offsets)
        return work, entries * (4 + table[0].nbytes) + offsets.nbytes


def case(run: Run, kind: Callable[..., tuple[Work, int]], *arguments: object) -> Case:
    work, read = kind(run.shared("inputs", lambda _: Inputs(run)), *arguments)
    result, xp = work.dindex(), run.device.xp
    written = sum(x.nbytes for x in (result if isinstance(result, tuple) else [result]))
    source, target = (xp.ones((read + written) // 8, "int32") for _ in range(2))
    return work.case(run, baselines={"copy": partial(xp.copyto, target, source)})


def rows(run: Run) -> Iterator[Row]:
    def row(name: str, *arguments: object) -> Row:
        return Row(name, partial(case, run, *arguments))

    for width in WIDTHS:
        yield row(f"gather w{width}", Inputs.gather, width)
    yield row("gather w100 float16", Inputs.gather, 100, "float16")
    for name, work, patterns in REDUCTIONS:
        for width in WIDTHS:
            for pattern in patterns:
                sort = name == "sorted sum"
                yield row(f"{name} w{width} {pattern}", Inputs.reduce, work, width, pattern, sort)
    for pattern in PATTERNS[:2]:
        yield row(f"offsets sum w128 {pattern}", Inputs.runs, 128, pattern)
    yield row("segment_ranges sorted", Inputs.ranges)
    for kind, shapes in [
        (Inputs.sequence_mask, [(21, 512), (24, 61)]),
        (Inputs.one_hot, [(18, 1000), (24, 10)]),
        (Inputs.one_hot_to_index, [(18, 1000), (24, 10)]),
    ]:
        for power, width in shapes:
            yield row(f"{kind.__name__} 2^{power} x {width}", kind, run.scaled(2**power), width)
    yield row("embedding_bag w128", Inputs.bag, 128)


def mean_targets(run: Run) -> dict[str, float]:
    return {BEST_PEER: 0, ANY_FORM: 0, "copy": 0}
