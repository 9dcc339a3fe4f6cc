"""Work from real models, beside PyTorch, JAX and CuPy on a GPU, or PyTorch on one CPU core.

The 48 rows are graph layers, embedding batches, ragged batches and grouped tables, with float32
data and int64 ids. Their sizes, widths and skews are drawn from the seed and given in each name;
an id's share falls as its rank to the power of minus the skew. dindex's checks are on, and the
peers check nothing. Both sides pay for their result and for all that follows from a batch's ids,
offsets or lengths; only a graph's bag may put its edges in CSR order beforehand.

The rows named "fixed" are outside the mean.
"""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import BEST_PEER, Array, Case, Row, Run
from benchmarks.inputs.source import Source
from benchmarks.work import bags, indexing, ragged, segments
from benchmarks.work.forms import LIBRARIES, Work, offsets_of

PRECOMPILE = True

# A size is drawn between its usual value over this and times this.
_SPREAD = 1.3


@dataclass(frozen=True)
class Entry:
    """A name that gives the sizes, and a maker of the work. Naming it makes no array."""

    name: str
    make: Callable[[Source], Work]


class _Sizes:
    """Draws sizes. What a seed gives does not depend on the scale, except by that factor."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._random = random.Random(run.seed)

    def around(self, usual: float) -> int:
        return round(usual * _SPREAD ** self._random.uniform(-1, 1))

    def count(self, gpu: float, cpu: float | None = None) -> int:
        """Draw a number of rows, which follows the device and the scale."""
        usual = cpu if cpu and not self._run.gpu else gpu
        return self._run.scaled(self.around(usual))

    def width(self, usual: int, steps: tuple[int, ...] = (1, 1, 4, 16)) -> int:
        """Draw a multiple of one of the ``steps``: by default, one width in four is odd."""
        step = self._random.choice(steps)
        return max(1, round(self.around(usual) / step)) * step

    def skew(self, low: float, high: float) -> float:
        return round(self._random.uniform(low, high), 2)


def _groups(run: Run) -> list[list[Entry]]:
    """Return the rows of the mean, in groups that share their inputs."""
    draw = _Sizes(run)
    kinds = [
        _graph(draw, "small", draw.count(1e4), degree=4, width=64),
        _graph(draw, "medium", draw.count(1e6, 1e5), degree=8, width=96),
        _graph(draw, "large", draw.count(1e7, 1e6), degree=25, width=48),
        _tokens(draw),
        _items(draw),
        _along_axes(draw),
        _sequences(draw),
        _tables(draw),
    ]
    return [list(rows) for rows in kinds]


def rows(run: Run) -> Iterator[Row]:
    # A smoke run on the CPU also tries the peers that are timed on a GPU only.
    libraries = LIBRARIES if run.gpu or run.scale < 1 else ["torch"]

    def case(group: int, entry: Entry, libraries: Collection[str], **options: bool) -> Case:
        source = run.shared(group, lambda _: Source(run.device, run.seed))
        return entry.make(source).case(run, libraries, **options)

    def fixed(entry: Entry, libraries: Collection[str], target: float, **options: bool) -> Row:
        make = partial(case, -1, entry, libraries, **options)
        return Row(f"fixed {entry.name}", make, {BEST_PEER: target}, in_mean=False)

    for group, entries in enumerate(_groups(run)):
        for entry in entries:
            yield Row(entry.name, partial(case, group, entry, libraries), {BEST_PEER: 0.7})
    if run.gpu:
        yield fixed(_sum(30_000, 64, 3_000), libraries, 0.7, wait_each=True)
        yield fixed(_sum(30_000, 64, 3_000, mode="drop"), libraries, 0.7, wait_each=False)
        return
    for width in 16, 1:
        yield fixed(_sum(100, width, 10), libraries, 1 / 1.5)
    count, size = run.scaled(4_000_000), run.scaled(250_000)
    gather = Entry(
        f"gather {count:,} of {size:,} x 1",
        lambda s: indexing.gather(s.normal("table", size), s.uniform("ids", size, count)),
    )
    yield fixed(gather, ["arrays"], 0.95)
    yield fixed(_sum(count, 1, size), ["arrays"], 0.95)


def mean_targets(run: Run) -> dict[str, float]:
    return {BEST_PEER: 1.4 if run.gpu else 1.2}


def _sum(rows: int, width: int, size: int, **options: str) -> Entry:
    """Return a sum by uniform ids. A width of 1 gives 1-d data."""
    shape = (rows, width) if width > 1 else (rows,)
    return Entry(
        ", ".join([f"sum {rows:,} x {width} into {size:,}", *options.values()]),
        lambda s: segments.total(
            s.normal("data", *shape), s.uniform("ids", size, rows), size, **options
        ),
    )


def _graph(draw: _Sizes, size: str, edges: int, degree: int, width: int) -> Iterator[Entry]:
    nodes = max(2, edges // draw.around(degree))
    skew = draw.skew(0.5, 0.8)

    def ends(s: Source, which: str = "targets") -> Array:
        return s.skewed(which, nodes, edges, skew)

    def on_nodes(s: Source, w: int) -> Array:
        return s.normal("nodes", nodes, w, room=nodes * widest)

    def on_edges(s: Source, w: int) -> tuple[Array, Array, int]:
        return s.normal("edges", edges, w, room=edges * widest), ends(s), nodes

    ops: dict[str, Callable[..., Work]] = {
        "gather": lambda s, w: indexing.gather(on_nodes(s, w), ends(s, "sources")),
        "sum": lambda s, w: segments.total(*on_edges(s, w)),
        "mean": lambda s, w: segments.mean(*on_edges(s, w)),
        "max": lambda s, w: segments.maximum(*on_edges(s, w)),
        "var": lambda s, w: segments.variance(*on_edges(s, w)),
        "softmax": lambda s, w: segments.softmax(*on_edges(s, w)),
        "bag": lambda s, w: bags.graph(on_nodes(s, w), ends(s, "sources"), ends(s)),
        "max gradient": lambda s, w: segments.max_gradient(*on_edges(s, w), on_nodes(s, w)),
    }
    widths = {op: draw.width(6, (1, 2, 4)) if op == "softmax" else draw.width(width) for op in ops}
    widest = max(widths.values())
    for op, w in widths.items():
        name = f"{size} graph {op} {edges:,} x {w}, {nodes:,} nodes, skew {skew}"
        yield Entry(name, partial(ops[op], w=w))


@dataclass(frozen=True)
class _Embedding:
    """A table, and the rows that read or write a batch of it."""

    name: str
    rows: int
    width: int
    skew: float

    def lookup(self, batch: int) -> Entry:
        return self._row(
            f"lookup {batch:,}", lambda s: indexing.gather(self._table(s), self._ids(s, batch))
        )

    def gradient(self, batch: int) -> Entry:
        return self._row(
            f"gradient {batch:,}",
            lambda s: indexing.gather_gradient(
                self._batch(s, batch), self._ids(s, batch), self.rows
            ),
        )

    def scatter(self, batch: int, reduce: str) -> Entry:
        def make(s: Source) -> Work:
            # Where ids repeat, no peer on a GPU says which row is set last.
            ids = s.distinct("set", self.rows, batch) if reduce == "set" else self._ids(s, batch)
            return indexing.scatter(self._table(s), ids, self._batch(s, len(ids)), reduce)

        return self._row(f"scatter {reduce} {batch:,}", make)

    def weighted_bags(self, count: int, longest: int) -> Entry:
        def make(s: Source) -> Work:
            offsets = offsets_of(s.lengths("bags", count, longest))
            entries = int(offsets[-1])
            weights = s.normal("weights", entries)
            return bags.weighted(self._table(s), self._ids(s, entries), offsets, weights)

        return self._row(f"weighted bags {count:,} x 1..{longest}", make)

    def _row(self, work: str, make: Callable[[Source], Work]) -> Entry:
        return Entry(f"{self.name} {work} of {self.rows:,} x {self.width}, skew {self.skew}", make)

    def _table(self, s: Source) -> Array:
        return s.normal("table", self.rows, self.width)

    def _batch(self, s: Source, count: int) -> Array:
        return s.normal("batch", count, self.width)

    def _ids(self, s: Source, count: int) -> Array:
        return s.skewed("ids", self.rows, count, self.skew)


def _tokens(draw: _Sizes) -> Iterator[Entry]:
    rows, batch = draw.count(50_000, 30_000), draw.count(16_000, 4_000)
    table = _Embedding("token", rows, draw.width(768, (64, 128)), draw.skew(0.9, 1.1))
    yield table.lookup(batch)
    yield table.gradient(batch)
    yield table.scatter(batch, "sum")
    yield table.weighted_bags(draw.count(512, 128), draw.around(100))


def _items(draw: _Sizes) -> Iterator[Entry]:
    rows, batch = draw.count(4e6, 3e5), draw.count(200_000, 20_000)
    table = _Embedding("item", rows, draw.width(96), draw.skew(0.7, 1.05))
    yield table.lookup(batch)
    yield table.gradient(batch)
    yield table.scatter(batch, "sum")
    yield table.scatter(batch, "set")
    yield table.weighted_bags(draw.count(4_000, 1_000), draw.around(60))
    yield table.weighted_bags(draw.count(60_000, 8_000), draw.around(30))


def _along_axes(draw: _Sizes) -> Iterator[Entry]:
    rows, columns, picks = draw.count(16_000, 4_000), draw.width(1000), draw.width(200)
    examples, classes = draw.count(4_000, 1_000), draw.width(1000)
    images, side, channels = draw.count(32, 8), draw.around(128), draw.width(48)
    points = draw.count(500_000, 100_000)

    def scores(s: Source) -> tuple[Array, Array]:
        return s.normal("scores", rows, columns), s.uniform("picks", columns, rows, picks)

    def labels(s: Source) -> Array:
        return s.uniform("labels", classes, examples)

    def at_points(s: Source) -> Work:
        limits = {"image": images, "y": side, "x": side}
        axes = [s.uniform(axis, limit, points) for axis, limit in limits.items()]
        return indexing.gather_points(
            s.normal("images", *limits.values(), channels), s.xp.stack(axes, axis=1)
        )

    shape = f"{picks} of each row of {rows:,} x {columns}"
    yield Entry(f"take_along_axis {shape}", lambda s: indexing.take_along(*scores(s)))
    yield Entry(
        f"scatter_along_axis sum {shape}",
        lambda s: indexing.scatter_along(*scores(s), s.normal("updates", rows, picks)),
    )
    yield Entry(f"gather_nd {points:,} of {images} x {side} x {side} x {channels}", at_points)
    yield Entry(
        f"take_along_axis 1 of each row of {examples:,} x {classes}",
        lambda s: indexing.take_along(
            s.normal("logits", examples, classes), labels(s).reshape(-1, 1)
        ),
    )
    yield Entry(f"one_hot {examples:,} x {classes}", lambda s: ragged.one_hot(labels(s), classes))


def _sequences(draw: _Sizes) -> Iterator[Entry]:
    count, longest, width = draw.count(512, 96), draw.width(400), draw.width(256)

    def lengths(s: Source) -> Array:
        return s.lengths("lengths", count, longest)

    def batch(s: Source) -> tuple[Array, Array]:
        return s.normal("batch", count, longest, width), lengths(s)

    def pad(s: Source) -> Work:
        values = s.normal("values", int(lengths(s).cumsum()[-1]), width)
        return ragged.pad(values, lengths(s), longest)

    shape = f"{count:,} x 1..{longest}"
    yield Entry(f"pad {shape} x {width}", pad)
    yield Entry(f"unpad {shape} x {width}", lambda s: ragged.unpad(*batch(s)))
    yield Entry(f"reverse_sequence {shape} x {width}", lambda s: ragged.reverse(*batch(s)))
    yield Entry(f"sequence_mask {shape}", lambda s: ragged.mask(lengths(s), longest))


def _tables(draw: _Sizes) -> Iterator[Entry]:
    events, users, skew = draw.count(2e7, 2e6), draw.count(1e6, 1e5), draw.skew(0.9, 1.1)
    days, cells = draw.around(3650), draw.count(65_000, 4_000)

    def ids(s: Source) -> Array:
        return s.skewed("users", users, events, skew)

    def factorize(s: Source) -> Work:
        vocabulary = (s.uniform("gaps", 2**40, users) + 1).cumsum()
        return segments.factorize(vocabulary.take(ids(s)))

    def amounts(s: Source) -> Work:
        return segments.total(s.normal("amounts", events).astype("float64"), ids(s), users)

    def climate(s: Source, periods: int) -> Work:
        period = s.xp.asarray([day % 365 * periods // 365 for day in range(days)], "int64")
        return segments.mean(s.normal("weather", days, cells), period, periods)

    shape = f"{events:,} events of {users:,} users, skew {skew}"
    yield Entry(f"factorize {shape}", factorize)
    yield Entry(f"float64 sum {shape}", amounts)
    yield Entry(f"counts {shape}", lambda s: segments.counts(ids(s), users))
    for name, periods in [("month", 12), ("day of year", 365)]:
        yield Entry(
            f"climate mean by {name} {days:,} x {cells:,}", partial(climate, periods=periods)
        )
