"""Medians, top-k, several statistics at once, factorize and a climatology.

A GPU has 10^8 float32 values in 10^6 skewed groups, with sorted int64 ids. Its peers sort one
64-bit key that joins a row's id and value; that gives their top 10 no positions, which dindex finds
too. On the CPU, 10^7 values have ids in any order, which pandas gets as a categorical. Two threads
take the mean by day of year of 30 years on a 48 x 96 grid, whose chunks are made as they are read.
They also run three xarray expressions on that grid, timed from the call to the computed values.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

import dindex as dx
from benchmarks.harness import BEST_PEER, Array, Call, Case, Row, Run
from benchmarks.work.forms import torch

TOP = 10
FIVE = ("count", "mean", "std", "min", "max")
#: Group i has a share of the rows that falls as this power of i: the first has a fifth of them.
SKEW = 1.2
#: The share of a masked grid that is NaN, as the land is in a field of sea temperatures.
MASKED = 0.3
RESAMPLE, FIRST_MONTH, ANOMALIES = "monthly resample", "first month of a resample", "anomalies"


def draw(run: Run, rows: int, size: int, skew: float) -> tuple[Array, Array, int]:
    """Return normal values, ids and the number of groups, of which none is empty."""
    rng, xp = np.random.default_rng(run.seed), run.device.xp
    rows, size = run.scaled(rows), run.scaled(size)
    shares = np.arange(1.0, size + 1) ** -skew
    lengths = rng.permutation(1 + rng.multinomial(rows - size, shares / shares.sum()))
    ids = xp.searchsorted(xp.asarray(lengths.cumsum()), xp.arange(rows), side="right")
    if not run.gpu:
        return rng.standard_normal(rows), rng.permutation(ids), size
    return xp.random.default_rng(run.seed).standard_normal(rows, dtype="f4"), ids, size


def beside_a_sort(run: Run, median: bool) -> Case:
    xp = run.device.xp
    values, ids, size = run.shared("sorted", lambda _: draw(run, 10**8, 10**6, SKEW))
    # The bits of a float sort as it does once the sign bit is flipped, or all of them if it is set.
    join = xp.ElementwiseKernel(
        "int64 id, int32 b", "int64 key", "key = id << 32 | unsigned(b ^ (b >> 31 | 1u << 31))"
    )
    split = xp.ElementwiseKernel(
        "int64 key", "float32 x", "int b = key; x = __int_as_float(b ^ (~b >> 31 | 1u << 31))"
    )

    def by_sorting(sort: Callable[[Array], Array]) -> Array:
        keys = sort(join(ids, values.view("i4")))
        offsets = xp.searchsorted(ids, xp.arange(size + 1))
        starts, stops = offsets[:-1], offsets[1:]
        if median:
            return (split(keys[(starts + stops - 1) // 2]) + split(keys[(starts + stops) // 2])) / 2
        places = stops[:, None] - xp.arange(1, TOP + 1)
        return xp.where(places >= starts[:, None], split(keys[places]), -np.inf)

    def ours() -> Array:
        if median:
            return dx.segment_reduce(values, ids, size, reduce="median", sorted=True)
        return dx.segment_topk(values, ids, size, k=TOP, sorted=True)[0]

    peers = {"CuPy sort": partial(by_sorting, lambda keys: keys.sort() or keys)}
    if run.wants("torch"):
        peers["PyTorch sort"] = partial(
            by_sorting, lambda k: xp.asarray(torch.from_dlpack(k).sort()[0])
        )
    return Case(ours, peers, rtol=1e-6, atol=1e-6)


def beside_pandas(run: Run, size: int, skew: float) -> Case:
    import pandas as pd

    values, ids, size = draw(run, 10**7, size, skew)
    series, by = pd.Series(values), pd.Categorical.from_codes(ids, range(size))
    peers = {"pandas": lambda: series.groupby(by, observed=False).median().to_numpy()}
    return Case(partial(dx.segment_reduce, values, ids, size, reduce="median"), peers, atol=1e-9)


def five_statistics(run: Run, given: str) -> Case:
    xp, rows = run.device.xp, run.scaled(10**8 if run.gpu else 10**7)
    size, rng = max(rows // 100, 2), xp.random.default_rng(run.seed)
    ids = (size ** rng.random(rows)).astype("i8") - 1  # Group k's share falls as 1 / (k + 1).
    data, ordered = rng.random(rows, dtype=np.float32), given != "unsorted ids"
    if ordered:
        ids.sort()

    def reference() -> tuple[Array, ...]:
        wide, count = data.astype("f8"), xp.bincount(ids, minlength=size)
        least, most = xp.full(size, np.inf, "f4"), xp.full(size, -np.inf, "f4")
        xp.minimum.at(least, ids, data)
        xp.maximum.at(most, ids, data)
        mean = xp.bincount(ids, wide, size) / count
        std = xp.sqrt(xp.bincount(ids, (wide - mean[ids]) ** 2, size) / count)
        return count, mean, std, least, most

    groups = dx.Segments.from_ids(ids, size, sorted=True) if given == "a Segments" else ids
    call = partial(dx.segment_reduce, data, groups, size, sorted=ordered)
    baselines = {"one sum": partial(call, reduce="sum")}
    return Case(partial(call, reduce=FIVE), baselines=baselines, reference=reference, atol=1e-5)


def factorize(run: Run, keys: int, strings: bool) -> Case:
    import pandas as pd
    import pyarrow as pa

    rng = np.random.default_rng(run.seed)
    labels = rng.choice(rng.integers(0, 2**62, run.scaled(keys)), run.scaled(10**7))
    if strings:
        labels = pd.Series(pa.array(labels).cast(pa.string()), dtype="string[pyarrow]")
    peer = partial(pd.factorize, labels, sort=True)

    def check(result: tuple[Array, Array]) -> None:
        for found, expected in zip(result, peer(), strict=True):
            np.testing.assert_array_equal(np.asarray(found), np.asarray(expected))

    return Case(partial(dx.factorize, labels), {"pandas": peer}, check=check)


def daily_grid(
    run: Run, chunk_days: int, leap_years: bool = True, masked: bool = False
) -> tuple[Array, Array, Array]:
    """Return 30 years of dates, a grid of values for each, and the same as a Dask array."""
    import dask.array as da

    dates = np.arange("1991", "2021" if run.scale >= 1 else "1994", dtype="M8[D]")
    dates = dates if leap_years else dates[day_of_year(dates) < 365]
    values = np.random.default_rng(run.seed).random((dates.size, 48, run.scaled(96)), "f4")
    if masked:
        values[:, values[0] < MASKED] = np.nan
    return (
        dates,
        values,
        da.from_array(values, (chunk_days, -1, -1), name=False).map_blocks(np.copy),
    )


def day_of_year(dates: Array) -> Array:
    return (dates - dates.astype("M8[Y]")).astype("i8")


def computed(build: Call, *arguments: object) -> Call:
    return lambda: np.asarray(build(*arguments).compute(scheduler="threads", num_workers=2))


def climatology(run: Run, chunk_days: int, leap_years: bool) -> Case:
    import pandas as pd

    from benchmarks.harness.memory import peak_mib

    dates, values, data = daily_grid(run, chunk_days, leap_years)
    days = day_of_year(dates)
    size = int(days.max()) + 1

    def with_flox(method: str, engine: str) -> Array:
        import flox

        options = {"expected_groups": pd.RangeIndex(size), "method": method, "engine": engine}
        means, *_ = flox.groupby_reduce(data.transpose(1, 2, 0), days, func="mean", **options)
        return means.transpose(2, 0, 1)

    forms = product(("cohorts", "map-reduce"), ("numpy", "flox")) if run.wants("flox") else ()
    peers = {f"flox {', '.join(form)}": computed(with_flox, *form) for form in forms}
    ours = computed(dx.segment_mean, data, days, size)

    def figures() -> dict[str, float]:
        least = {"least peak MiB of flox": min(map(peak_mib, peers.values()))} if peers else {}
        return {"peak MiB": peak_mib(ours), **least}

    def reference() -> Array:
        return np.stack([values[days == day].mean(0, "f8") for day in range(size)])

    return Case(ours, peers, reference=reference, atol=1e-5, figures=figures)


def in_xarray(run: Run, job: str, chunk_days: int, masked: bool = False) -> Case:
    import xarray as xr
    from xarray.groupers import TimeResampler

    from dindex.xarray import groupby_reduce, sel

    dates, values, data = daily_grid(run, chunk_days, masked=masked)
    x = xr.DataArray(data, {"time": dates.astype("M8[s]")}, ("time", "lat", "lon"))
    months = slice(1 if job == FIRST_MONTH else None)

    def ours() -> Array:
        if job == ANOMALIES:
            return x - sel(groupby_reduce(x, "time.month", reduce="mean"), month=x["time.month"])
        return groupby_reduce(x, {"time": TimeResampler("MS")}, reduce="mean")[months]

    def with_flox() -> Array:
        if job == ANOMALIES:
            return x.groupby("time.month") - x.groupby("time.month").mean()
        return x.resample(time="MS").mean()[months]

    def reference() -> Array:
        ids = (dates.astype("M8[M]") - dates[0].astype("M8[M]")).astype("i8")
        ids = ids % 12 if job == ANOMALIES else ids
        means = np.stack([values[ids == k].mean(0, "f8") for k in np.unique(ids)]).astype("f4")
        return values - means[ids] if job == ANOMALIES else means[months]

    peers = {"xarray with flox": computed(with_flox)} if run.wants("flox") else {}
    return Case(computed(ours), peers, reference=reference, atol=1e-5)


def rows(run: Run) -> Iterator[Row]:
    for given in "sorted ids", "a Segments", "unsorted ids":
        targets = {"one sum": 1 / 2.5} if run.gpu and given != "unsorted ids" else {}
        yield Row(f"five statistics by {given}", partial(five_statistics, run, given), targets)
    if run.gpu:
        yield Row("median", partial(beside_a_sort, run, median=True), {BEST_PEER: 2})
        yield Row(f"top {TOP}", partial(beside_a_sort, run, median=False), {BEST_PEER: 2})
        return
    for size, skew in (10**5, SKEW), (10**5, 0), (10**3, 0):
        name = f"median, {size:,} {'skewed' if skew else 'even'} groups"
        yield Row(name, partial(beside_pandas, run, size, skew), {BEST_PEER: 2})
    for keys in 10**3, 10**5, 10**6:
        make = partial(factorize, run, keys, strings=False)
        yield Row(f"factorize integers, {keys:,} keys", make, {BEST_PEER: 0.95})
    yield Row("factorize strings, 100,000 keys", partial(factorize, run, 10**5, strings=True))
    # Without leap years, every chunk of 73 has one of five sets of days, which suits flox best.
    for days, leap_years in (365, True), (30, True), (73, False):
        make = partial(climatology, run, days, leap_years)
        yield Row(f"climatology, chunks of {days} days", make, {BEST_PEER: 1.5})
    for job, days in *product((RESAMPLE, FIRST_MONTH), (365, 30)), (ANOMALIES, 365):
        targets = {BEST_PEER: 0.95 if job == FIRST_MONTH else 2}
        yield Row(
            f"xarray {job}, chunks of {days} days", partial(in_xarray, run, job, days), targets
        )
    make = partial(in_xarray, run, RESAMPLE, 365, masked=True)
    yield Row(f"xarray {RESAMPLE} of a masked grid", make, {BEST_PEER: 2})
