"""Look for cliffs away from the headline rows: no row may be 25% behind its best peer.

Data is 2^26 values, as rows of the given width (w): float32 with uniform int32 ids unless the row
says otherwise. The columns are those of ``benchmarks.kernels``.
"""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import _options, _peers
from benchmarks._contest import Ahead, Contest
from benchmarks._device import Device
from benchmarks._inputs import Inputs, Maker
from benchmarks._jobs import Job, View
from benchmarks._report import Report
from benchmarks._timing import Timer

_Rows = Iterator[tuple[str, Callable[[], Job]]]

# Name, the width of the array underneath, and the view.
_VIEWS: list[tuple[str, int, View]] = [
    ("w1 unaligned", 1, lambda x: x[1:]),
    ("w16 unaligned", 17, lambda x: x[:, 1:]),
    ("w16 every other row", 16, lambda x: x[::2]),
    ("w16 transposed", 16, lambda x: x.reshape(16, -1).T),
]


def _gathers(make: Inputs) -> _Rows:
    for width in (2, 3, 7, 33, 255, 1024):
        yield f"gather w{width}", partial(make.gather, width)
    for width, dtype in [(1, "float16"), (129, "float16"), (16, "float64"), (5, "int8")]:
        yield f"gather w{width} {dtype}", partial(make.gather, width, dtype=dtype)
    yield "gather w1 int64 ids", partial(make.gather, 1, id_dtype="int64")
    for width in (1, 64):
        yield f"gather w{width} from 1000 rows", partial(make.gather, width, table_rows=1000)
    for width in (64, 16384):
        yield f"gather last axis of {width}", partial(make.gather, width, axis=1)
    for name, width, view in _VIEWS:
        yield f"gather {name}", partial(make.gather, width, view=view)


def _sums(make: Inputs, options: _options.Options) -> _Rows:
    for width in (2, 3, 7, 33, 100, 255, 1024):
        yield f"sum w{width}", partial(make.reduce, width)
    for dtype in ("float16", "float64", "int64"):
        for width in (1, 64):
            yield f"sum w{width} {dtype}", partial(make.reduce, width, dtype=dtype)
    yield "sum w1 int64 ids", partial(make.reduce, 1, id_dtype="int64")
    for name, width, view in _VIEWS:
        yield f"sum {name}", partial(make.reduce, width, view=view)
    for width, power in [(1, 0), (1, 5), (1, 14), (1, 17), (1, 26), (16, 0), (16, 13), (16, 22)]:
        job = partial(make.reduce, width, segments=options.scaled(2**power))
        yield f"sum w{width} 2^{power} segments", job
    for width, pattern in [(1, "equal"), (16, "equal"), (7, "skewed")]:
        yield f"sum w{width} {pattern} ids", partial(make.reduce, width, pattern)
    for width in (1, 16, 128):
        yield f"sum w{width} ascending ids", partial(make.reduce, width, "ascending")


def _sorted_sums(make: Inputs, options: _options.Options) -> _Rows:
    reduce = partial(make.reduce, sorted=True)
    for width in (3, 33, 255, 1024):
        yield f"sorted sum w{width}", partial(reduce, width)
    for width, dtype in [(64, "float16"), (16, "float64"), (1, "int64")]:
        yield f"sorted sum w{width} {dtype}", partial(reduce, width, dtype=dtype)
    yield "sorted sum w1 int64 ids", partial(reduce, 1, id_dtype="int64")
    name, width, view = _VIEWS[0]
    yield f"sorted sum {name}", partial(reduce, width, view=view)
    for width, power in [(1, 26), (16, 22)]:
        job = partial(reduce, width, segments=options.scaled(2**power))
        yield f"sorted sum w{width} 2^{power} segments", job
    yield "sorted sum w1 equal ids", partial(reduce, 1, "equal")


def _others(make: Inputs, options: _options.Options) -> _Rows:
    for width, pattern in [(1, "equal"), (1, "skewed"), (16, "few")]:
        yield f"max w{width} {pattern} ids", partial(make.reduce, width, pattern, reduce="max")
    yield "max w7 float64", partial(make.reduce, 7, dtype="float64", reduce="max")
    yield "offsets sum w1", partial(make.offset_sum, 1)
    yield "segment_ranges unsorted", partial(make.ranges, sorted=False)
    yield "embedding_bag w3", partial(make.bag, 3)
    yield "embedding_bag w100 in bags of 2", partial(make.bag, 100, size=2)
    shapes: list[tuple[str, Maker, int]] = [
        ("sequence_mask", make.mask, 7),
        ("sequence_mask float32", partial(make.mask, dtype="float32"), 1001),
        ("one_hot", make.one_hot, 3),
        ("one_hot float16", partial(make.one_hot, dtype="float16"), 50257),
        ("one_hot_to_index", make.one_hot_to_index, 3),
        ("one_hot_to_index", make.one_hot_to_index, 50257),
    ]
    for name, maker, width in shapes:
        yield f"{name} w{width}", partial(maker, options.scaled(2**26 // width), width)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("sweep", __doc__, Device.GPU)
    report = Report(options)
    contest = Contest(report, options, _peers.accelerated(options.device), Timer(budget=0.015))
    make = Inputs(options.device, options.scaled(2**26))
    rows = [
        *_gathers(make),
        *_sums(make, options),
        *_sorted_sums(make, options),
        *_others(make, options),
    ]
    contest.run((name, job, Ahead(1 / 1.25)) for name, job in rows)
    report.finish()


if __name__ == "__main__":
    main()
