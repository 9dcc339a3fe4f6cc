"""Several statistics from one reading of the data, and a daily climatology.

Count, mean, std, min and max of float32 values in skewed groups are timed beside one sum: 10^8
values in 10^6 groups on a GPU, and a tenth of each on the CPU. On the CPU, two threads then take
the mean by day of year of 30 years on a 48 x 96 grid, whose chunks are made as they are needed.
flox is given its quickest method and engine, and its least memory.
"""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import dask.array as da
import numpy as np

import dindex as dx
from benchmarks import _options
from benchmarks._answer import Answer
from benchmarks._device import Array, Device
from benchmarks._report import Outcome, Report, Row, cell
from benchmarks._timing import Timer

_FIVE = ("count", "mean", "std", "min", "max")
_MOST_SUMS, _LEAST_SPEEDUP, _MOST_MEMORY = 2.5, 1.5, 2


def _five_answers(device: Device, data: Array, ids: Array, size: int) -> list[Answer]:
    xp, wide = device.xp, data.astype("f8")
    count = xp.bincount(ids, minlength=size)
    least, most = xp.full(size, np.inf, "f4"), xp.full(size, -np.inf, "f4")
    xp.minimum.at(least, ids, data)
    xp.maximum.at(most, ids, data)
    with np.errstate(invalid="ignore"):
        mean = xp.bincount(ids, wide, size) / count
        std = xp.sqrt(xp.bincount(ids, (wide - mean[ids]) ** 2, size) / count)
    return [Answer(count), Answer(mean, 1e-5), Answer(std, 1e-5), Answer(least), Answer(most)]


def _five(options: _options.Options, form: str) -> Outcome:
    device = options.device
    rows = options.scaled(10**8 if device is Device.GPU else 10**7)
    size, rng = max(rows // 100, 2), device.xp.random.default_rng(0)
    # Group k has rows in proportion to 1 / (k + 1).
    ids = (size ** rng.random(rows)).astype("i8") - 1
    data = rng.random(rows, dtype=np.float32)
    if form != "unsorted ids":
        ids.sort()
    answers = _five_answers(device, data, ids, size)
    given = dx.Segments.from_ids(ids, size, sorted=True) if form == "Segments" else ids
    call = partial(dx.segment_reduce, data, given, size, sorted=form != "unsorted ids")
    for answer, result in zip(answers, call(reduce=_FIVE), strict=True):
        answer.check(result)

    def seconds(*calls: Callable[[], object]) -> float:
        def all_of_them() -> object:
            return [each() for each in calls]

        all_of_them()
        return Timer(budget=1).seconds(all_of_them, lambda _: device.synchronize())

    one, five = seconds(partial(call, reduce="sum")), seconds(partial(call, reduce=_FIVE))
    apart = seconds(*(partial(call, reduce=name) for name in _FIVE))
    figures = {"sum_ms": one * 1e3, "together_ms": five * 1e3, "apart_ms": apart * 1e3}
    text = "".join(map(cell, (*figures.values(), five / one)))
    if device is Device.CPU or form == "unsorted ids":
        return Outcome(text, figures)
    return Outcome(text, figures, f"at most {_MOST_SUMS} sums", five / one <= _MOST_SUMS)


def _flox_forms(data: Array, days: Array) -> Iterator[Callable[[], Array]]:
    import flox
    import pandas as pd

    groups = pd.RangeIndex(days.max() + 1)

    def means(method: str, engine: str) -> Array:
        result, *_ = flox.groupby_reduce(
            data.transpose(1, 2, 0), days, func="mean", expected_groups=groups, method=method,
            engine=engine,
        )  # fmt: skip
        return result.transpose(2, 0, 1)

    for method, engine in product(("cohorts", "map-reduce"), ("numpy", "flox")):
        yield partial(means, method, engine)


def _time_and_memory(build: Callable[[], Array], answer: Answer) -> tuple[float, float]:
    """Seconds and peak MiB, from building the graph to a NumPy array."""

    def compute() -> Array:
        return build().compute(scheduler="threads", num_workers=2)

    answer.check(compute())
    seconds = Timer(budget=1, calls=1).seconds(compute, lambda _: None)
    tracemalloc.start()
    try:
        compute()
        return seconds, tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def _climatology(options: _options.Options, chunk_days: int, leap_years: bool) -> Outcome:
    dates = np.arange("1991", "2021", dtype="M8[D]")
    days = (dates - dates.astype("M8[Y]")).astype("i8")
    days = days if leap_years else days[days < 365]
    values = np.random.default_rng(0).random((days.size, 48, options.scaled(96)), "f4")
    size = int(days.max()) + 1
    answer = Answer(np.stack([values[days == k].mean(0, "f8") for k in range(size)]), 1e-5)
    data = da.from_array(values, (chunk_days, -1, -1), name=False).map_blocks(np.copy)
    seconds, memory = _time_and_memory(partial(dx.segment_mean, data, days, size), answer)
    figures = {"ms": seconds * 1e3, "mib": memory}
    if not options.peers:
        return Outcome("".join(map(cell, figures.values())), figures)
    measured = [_time_and_memory(form, answer) for form in _flox_forms(data, days)]
    quickest, least = map(min, zip(*measured, strict=True))
    figures |= {"flox_ms": quickest * 1e3, "flox_mib": least}
    return Outcome(
        "".join(map(cell, (*figures.values(), quickest / seconds, memory / least))),
        figures,
        f"{_LEAST_SPEEDUP}x, in {_MOST_MEMORY} times the memory",
        quickest / seconds >= _LEAST_SPEEDUP and memory / least <= _MOST_MEMORY,
    )


def _climatology_rows(options: _options.Options) -> Iterator[Row]:
    yield "climatology, chunks of a year", partial(_climatology, options, 365, True)
    yield "climatology, of 30 days", partial(_climatology, options, 30, True)
    # Every chunk then has one of five sets of days, which suits flox best.
    yield "climatology, of 73 days, no leap", partial(_climatology, options, 73, False)


def _columns(*names: str) -> str:
    return "".join(f"{name:>8}" for name in names)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("summaries", __doc__)
    report = Report(options)
    report.heading("ms", _columns("sum", "five", "apart", "sums"))
    forms = "sorted ids", "Segments", "unsorted ids"
    report.run((f"five statistics, {form}", partial(_five, options, form)) for form in forms)
    if options.device is Device.CPU:
        report.heading("two threads", _columns("ms", "MiB", "flox ms", "MiB", "speed", "memory"))
        report.run(_climatology_rows(options))
    report.finish()


if __name__ == "__main__":
    main()
