"""One CPU core beside NumPy, SciPy and numbagg; then two Dask threads against one.

Data is 2^24 float32 values, as rows of the given width (w), with int32 ids. The columns are those
of ``benchmarks.kernels``. Two threads should give 1.7 times one where memory bandwidth allows;
the row for ``x + 1`` shows what it allows on this machine.
"""

from collections.abc import Callable, Iterator
from functools import partial

import dask.array as da
import numpy as np

import dindex as dx
from benchmarks import _options
from benchmarks._answer import Answer
from benchmarks._contest import LEVEL, Ahead, Contest, Entry
from benchmarks._device import Array, Device
from benchmarks._inputs import Inputs, Maker
from benchmarks._report import Outcome, Report, Row
from benchmarks._timing import Timer

_CHUNKS = 8


def _entries(options: _options.Options) -> Iterator[Entry]:
    make = Inputs(Device.CPU, options.scaled(2**24))
    for width in (1, 16, 128):
        yield f"gather w{width}", partial(make.gather, width), LEVEL
    for width in (1, 16, 128):
        target = LEVEL if width == 1 else Ahead(2, "NumPy")
        for pattern in ("uniform", "skewed", "few"):
            yield f"sum w{width} {pattern}", partial(make.reduce, width, pattern), target
        yield f"max w{width} uniform", partial(make.reduce, width, reduce="max"), target
        yield f"sorted sum w{width} uniform", partial(make.reduce, width, sorted=True), target
        yield f"offsets sum w{width} uniform", partial(make.offset_sum, width), target
    yield "segment_ranges sorted", partial(make.ranges, sorted=True), LEVEL
    shapes: list[tuple[str, Maker, int, tuple[int, int]]] = [
        ("sequence_mask", make.mask, 2**26, (61, 512)),
        ("one_hot", make.one_hot, 2**24, (10, 1000)),
        ("one_hot_to_index", make.one_hot_to_index, 2**24, (10, 1000)),
    ]
    for name, maker, elements, widths in shapes:
        for width in widths:
            job = partial(maker, options.scaled(elements // width), width)
            yield f"{name} w{width}", job, LEVEL
    yield "embedding_bag w128", partial(make.bag, 128), Ahead(2, "NumPy")


def _chunked(x: Array) -> Array:
    return da.from_array(x, (-(-len(x) // _CHUNKS), *x.shape[1:]), name=False).persist()


def _two_threads(build: Callable[[], tuple[Array, Answer]], target: float | None) -> Outcome:
    lazy, answer = build()
    answer.check_strictly(lazy.compute(scheduler="threads", num_workers=2))
    one, two = (
        Timer(budget=2, calls=1).seconds(
            partial(lazy.persist, scheduler="threads", num_workers=threads), lambda _: None
        )
        for threads in (1, 2)
    )
    text = f"{one * 1e3:8.1f}{two * 1e3:8.1f}{one / two:8.2f}"
    figures = {"one_thread_ms": one * 1e3, "two_threads_ms": two * 1e3, "speedup": one / two}
    if target is None:
        return Outcome(text, figures)
    return Outcome(text, figures, f"{target}x", one / two >= target)


def _thread_rows(options: _options.Options) -> Iterator[Row]:
    make = Inputs(Device.CPU, options.scaled(2**26))

    def add_one() -> tuple[Array, Answer]:
        x = make.gather(1).x
        return _chunked(x) + 1, Answer(x + 1)

    def gather(width: int) -> tuple[Array, Answer]:
        job = make.gather(width)
        return dx.gather(_chunked(job.x), _chunked(job.ids)), job.answers(np)[0]

    def segment_sum(width: int, pattern: str, sorted: bool) -> tuple[Array, Answer]:
        job = make.reduce(width, pattern, sorted=sorted)
        lazy = dx.segment_sum(_chunked(job.data), _chunked(job.ids), job.segments, sorted=sorted)
        return lazy, job.answers(np)[0]

    yield "threads x + 1", partial(_two_threads, add_one, None)
    for name, build in [
        ("gather w16", partial(gather, 16)),
        ("sum w1 few", partial(segment_sum, 1, "few", False)),
        ("sum w16 uniform", partial(segment_sum, 16, "uniform", False)),
        ("sorted sum w16 uniform", partial(segment_sum, 16, "uniform", True)),
    ]:
        yield f"threads {name}", partial(_two_threads, build, 1.7)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("cpu", __doc__, Device.CPU)
    if options.device is not Device.CPU:
        raise SystemExit("This benchmark is for the CPU; benchmarks.kernels is for the GPU.")
    report = Report(options)
    peers = ["NumPy", "SciPy", "numbagg"]
    Contest(report, options, peers, Timer(budget=0.2, calls=1)).run(_entries(options))
    report.heading(f"ms, 2^26 values in {_CHUNKS} chunks", f"{'one':>8}{'two':>8}{'ratio':>8}")
    report.run(_thread_rows(options))
    report.finish()


if __name__ == "__main__":
    main()
