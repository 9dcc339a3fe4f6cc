"""The rows: sizes, widths and skews drawn from a seed, and how to make each row's inputs."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._everyday import jobs
from benchmarks._everyday.source import Source
from benchmarks._options import Options

# A size is drawn between its usual value over this and times this.
_SPREAD = 1.3


@dataclass(frozen=True)
class Row:
    """A name that gives the sizes, and a maker of the work. Naming a row makes no array."""

    name: str
    make: Callable[[Source], _jobs.Work]


class _Sizes:
    """Draws sizes. What a seed gives does not depend on the scale, except by that factor."""

    def __init__(self, options: Options, seed: int) -> None:
        self._options = options
        self._random = random.Random(seed)

    def around(self, usual: float) -> int:
        return round(usual * _SPREAD ** self._random.uniform(-1, 1))

    def count(self, gpu: float, cpu: float | None = None) -> int:
        """Draw a number of rows, which follows the device and the scale."""
        usual = cpu if cpu and self._options.device is Device.CPU else gpu
        return max(2, self._options.scaled(self.around(usual)))

    def width(self, usual: int, steps: tuple[int, ...] = (1, 1, 4, 16)) -> int:
        """Draw a multiple of one of the ``steps``: by default, one width in four is odd."""
        step = self._random.choice(steps)
        return max(1, round(self.around(usual) / step)) * step

    def skew(self, low: float, high: float) -> float:
        return round(self._random.uniform(low, high), 2)


def groups(options: Options, seed: int) -> list[list[Row]]:
    """Return the rows of the mean, in groups that share their inputs."""
    draw = _Sizes(options, seed)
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


def fixed_sum(rows: int, width: int, segments: int) -> Row:
    """Return a sum of a given size by even ids. A width of 1 gives 1-d data."""
    shape = (rows, width) if width > 1 else (rows,)
    return Row(
        f"fixed sum {rows:,} x {width} into {segments:,}",
        lambda s: _jobs.Reduce(
            s.normal("data", *shape), s.uniform("ids", segments, rows), segments
        ),
    )


def fixed_gather(count: int, rows: int) -> Row:
    """Return a gather of a given size from a 1-d table."""
    return Row(
        f"fixed gather {count:,} of {rows:,} x 1",
        lambda s: _jobs.Gather(s.normal("table", rows), s.uniform("ids", rows, count)),
    )


def _graph(draw: _Sizes, size: str, edges: int, degree: int, width: int) -> Iterator[Row]:
    nodes = max(2, edges // draw.around(degree))
    skew = draw.skew(0.5, 0.8)

    def ends(s: Source, which: str = "targets") -> Array:
        return s.skewed(which, nodes, edges, skew)

    def on_nodes(s: Source, w: int) -> Array:
        return s.normal("nodes", nodes, w, room=nodes * widest)

    def on_edges(s: Source, w: int) -> tuple[Array, Array, int]:
        return s.normal("edges", edges, w, room=edges * widest), ends(s), nodes

    ops: dict[str, Callable[..., _jobs.Work]] = {
        "gather": lambda s, w: _jobs.Gather(on_nodes(s, w), ends(s, "sources")),
        "sum": lambda s, w: _jobs.Reduce(*on_edges(s, w)),
        "mean": lambda s, w: jobs.Mean(*on_edges(s, w)),
        "max": lambda s, w: _jobs.Reduce(*on_edges(s, w), "max"),
        "var": lambda s, w: jobs.Variance(*on_edges(s, w)),
        "softmax": lambda s, w: jobs.Softmax(*on_edges(s, w)),
        "bag": lambda s, w: jobs.GraphBag(on_nodes(s, w), ends(s, "sources"), ends(s)),
        "max gradient": lambda s, w: jobs.MaxGradient(*on_edges(s, w), on_nodes(s, w)),
    }
    widths = {op: draw.width(6, (1, 2, 4)) if op == "softmax" else draw.width(width) for op in ops}
    widest = max(widths.values())
    for op, w in widths.items():
        name = f"{size} graph {op} {edges:,} x {w}, {nodes:,} nodes, skew {skew}"
        yield Row(name, partial(ops[op], w=w))


@dataclass(frozen=True)
class _Embedding:
    """A table, and the rows that read or write a batch of it."""

    name: str
    rows: int
    width: int
    skew: float

    def lookup(self, batch: int) -> Row:
        return self._row(
            f"lookup {batch:,}", lambda s: _jobs.Gather(self._table(s), self._ids(s, batch))
        )

    def gradient(self, batch: int) -> Row:
        return self._row(
            f"gradient {batch:,}",
            lambda s: jobs.LookupGradient(self._batch(s, batch), self._ids(s, batch), self.rows),
        )

    def scatter(self, batch: int, reduce: str) -> Row:
        def make(s: Source) -> jobs.Scatter:
            # Where ids repeat, no peer on a GPU says which row is set last.
            ids = s.distinct("set", self.rows, batch) if reduce == "set" else self._ids(s, batch)
            return jobs.Scatter(self._table(s), ids, self._batch(s, len(ids)), reduce)

        return self._row(f"scatter {reduce} {batch:,}", make)

    def bags(self, count: int, longest: int) -> Row:
        def make(s: Source) -> jobs.WeightedBag:
            offsets = jobs.offsets_of(s.xp, s.lengths("bags", count, longest))
            entries = int(offsets[-1])
            weights = s.normal("weights", entries)
            return jobs.WeightedBag(self._table(s), self._ids(s, entries), offsets, weights)

        return self._row(f"weighted bags {count:,} x 1..{longest}", make)

    def _row(self, work: str, make: Callable[[Source], _jobs.Work]) -> Row:
        return Row(f"{self.name} {work} of {self.rows:,} x {self.width}, skew {self.skew}", make)

    def _table(self, s: Source) -> Array:
        return s.normal("table", self.rows, self.width)

    def _batch(self, s: Source, count: int) -> Array:
        return s.normal("batch", count, self.width)

    def _ids(self, s: Source, count: int) -> Array:
        return s.skewed("ids", self.rows, count, self.skew)


def _tokens(draw: _Sizes) -> Iterator[Row]:
    rows, batch = draw.count(50_000, 30_000), draw.count(16_000, 4_000)
    table = _Embedding("token", rows, draw.width(768, (64, 128)), draw.skew(0.9, 1.1))
    yield table.lookup(batch)
    yield table.gradient(batch)
    yield table.scatter(batch, "sum")
    yield table.bags(draw.count(512, 128), draw.around(100))


def _items(draw: _Sizes) -> Iterator[Row]:
    rows, batch = draw.count(4e6, 3e5), draw.count(200_000, 20_000)
    table = _Embedding("item", rows, draw.width(96), draw.skew(0.7, 1.05))
    yield table.lookup(batch)
    yield table.gradient(batch)
    yield table.scatter(batch, "sum")
    yield table.scatter(batch, "set")
    yield table.bags(draw.count(4_000, 1_000), draw.around(60))
    yield table.bags(draw.count(60_000, 8_000), draw.around(30))


def _along_axes(draw: _Sizes) -> Iterator[Row]:
    rows, columns, picks = draw.count(16_000, 4_000), draw.width(1000), draw.width(200)
    examples, classes = draw.count(4_000, 1_000), draw.width(1000)
    images, side, channels = draw.count(32, 8), draw.around(128), draw.width(48)
    points = draw.count(500_000, 100_000)

    def scores(s: Source) -> tuple[Array, Array]:
        return s.normal("scores", rows, columns), s.uniform("picks", columns, rows, picks)

    def labels(s: Source) -> Array:
        return s.uniform("labels", classes, examples)

    def at_points(s: Source) -> jobs.GatherPoints:
        limits = {"image": images, "y": side, "x": side}
        axes = [s.uniform(axis, limit, points) for axis, limit in limits.items()]
        return jobs.GatherPoints(
            s.normal("images", *limits.values(), channels), s.xp.stack(axes, axis=1)
        )

    shape = f"{picks} of each row of {rows:,} x {columns}"
    yield Row(f"take_along_axis {shape}", lambda s: jobs.TakeAlong(*scores(s)))
    yield Row(
        f"scatter_along_axis sum {shape}",
        lambda s: jobs.ScatterAlong(*scores(s), s.normal("updates", rows, picks)),
    )
    yield Row(f"gather_nd {points:,} of {images} x {side} x {side} x {channels}", at_points)
    yield Row(
        f"take_along_axis 1 of each row of {examples:,} x {classes}",
        lambda s: jobs.TakeAlong(s.normal("logits", examples, classes), labels(s).reshape(-1, 1)),
    )
    yield Row(
        f"one_hot {examples:,} x {classes}", lambda s: _jobs.OneHot(labels(s), classes, "float32")
    )


def _sequences(draw: _Sizes) -> Iterator[Row]:
    count, longest, width = draw.count(512, 96), draw.width(400), draw.width(256)

    def lengths(s: Source) -> Array:
        return s.lengths("lengths", count, longest)

    def batch(s: Source) -> tuple[Array, Array]:
        return s.normal("batch", count, longest, width), lengths(s)

    def pad(s: Source) -> jobs.Pad:
        values = s.normal("values", int(lengths(s).cumsum()[-1]), width)
        return jobs.Pad(values, lengths(s), longest)

    shape = f"{count:,} x 1..{longest}"
    yield Row(f"pad {shape} x {width}", pad)
    yield Row(f"unpad {shape} x {width}", lambda s: jobs.Unpad(*batch(s)))
    yield Row(f"reverse_sequence {shape} x {width}", lambda s: jobs.Reverse(*batch(s)))
    yield Row(f"sequence_mask {shape}", lambda s: _jobs.Mask(lengths(s), longest, "bool"))


def _tables(draw: _Sizes) -> Iterator[Row]:
    events, users, skew = draw.count(2e7, 2e6), draw.count(1e6, 1e5), draw.skew(0.9, 1.1)
    days, cells = draw.around(3650), draw.count(65_000, 4_000)

    def ids(s: Source) -> Array:
        return s.skewed("users", users, events, skew)

    def factorize(s: Source) -> jobs.Factorize:
        vocabulary = (s.uniform("gaps", 2**40, users) + 1).cumsum()
        return jobs.Factorize(vocabulary.take(ids(s)), vocabulary, ids(s))

    def amounts(s: Source) -> _jobs.Reduce:
        return _jobs.Reduce(s.normal("amounts", events).astype("float64"), ids(s), users)

    def climate(s: Source, periods: int) -> jobs.Mean:
        period = s.xp.asarray([day % 365 * periods // 365 for day in range(days)], "int64")
        return jobs.Mean(s.normal("weather", days, cells), period, periods)

    shape = f"{events:,} events of {users:,} users, skew {skew}"
    yield Row(f"factorize {shape}", factorize)
    yield Row(f"float64 sum {shape}", amounts)
    yield Row(f"counts {shape}", lambda s: jobs.Counts(s.xp.ones(events, "int64"), ids(s), users))
    for name, periods in [("month", 12), ("day of year", 365)]:
        yield Row(f"climate mean by {name} {days:,} x {cells:,}", partial(climate, periods=periods))
