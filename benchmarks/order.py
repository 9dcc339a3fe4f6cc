"""Medians, top-k, sorting and scans within segments.

On a GPU the ids are sorted, and the peers sort one 64-bit key that joins a row's id and its value.
That gives their top 10 no positions, which dindex finds too. On the CPU the ids are in any order,
and pandas gets them as a categorical, so that it has no labels to hash.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import dindex as dx
from benchmarks import _options
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Report, Row, cell
from benchmarks._timing import Timer

TOP = 10
#: Group i has a share of the rows that falls as this power of i: the first has a fifth of them.
SKEW = 1.2

Forms = dict[str, Callable[[], Array]]


class Data(NamedTuple):
    values: Array
    ids: Array
    size: int


@cache
def draw(device: Device, rows: int, size: int, skew: float) -> Data:
    """Normal values. No group is empty, and their lengths are in no order."""
    rng, xp = np.random.default_rng(0), device.xp
    shares = np.arange(1.0, size + 1) ** -skew
    lengths = rng.permutation(1 + rng.multinomial(rows - size, shares / shares.sum()))
    ids = xp.searchsorted(xp.asarray(lengths.cumsum()), xp.arange(rows), side="right")
    if device is Device.CPU:
        return Data(rng.standard_normal(rows), rng.permutation(ids), size)
    return Data(xp.random.default_rng(0).standard_normal(rows, dtype="f4"), ids, size)


def by_sorting(data: Data, pick: Callable[..., Array]) -> Forms:
    """``pick`` takes a way to read the sorted values, and each group's start and stop."""
    xp = Device.GPU.xp
    # The bits of a float sort as it does once the sign bit is flipped, or all of them if it is set.
    join = xp.ElementwiseKernel(
        "int64 id, int32 b", "int64 key", "key = id << 32 | unsigned(b ^ (b >> 31 | 1u << 31))"
    )
    split = xp.ElementwiseKernel(
        "int64 key", "float32 x", "int b = key; x = __int_as_float(b ^ (~b >> 31 | 1u << 31))"
    )

    def answer(sort: Callable[[Array], Array]) -> Array:
        keys = sort(join(data.ids, data.values.view("i4")))
        offsets = xp.searchsorted(data.ids, xp.arange(data.size + 1))
        return pick(lambda places: split(keys[places]), offsets[:-1], offsets[1:])

    forms: Forms = {"cupy": partial(answer, lambda keys: keys.sort() or keys)}
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            forms["torch"] = partial(answer, lambda k: xp.asarray(torch.from_dlpack(k).sort()[0]))
    return forms


def gpu_median(data: Data) -> Forms:
    def pick(read: Callable[[Array], Array], starts: Array, stops: Array) -> Array:
        return (read((starts + stops - 1) // 2) + read((starts + stops) // 2)) / 2

    ours = partial(dx.segment_reduce, *data, reduce="median", sorted=True)
    return {"dindex": ours} | by_sorting(data, pick)


def gpu_top(data: Data) -> Forms:
    def pick(read: Callable[[Array], Array], starts: Array, stops: Array) -> Array:
        places = stops[:, None] - Device.GPU.xp.arange(1, TOP + 1)
        return Device.GPU.xp.where(places >= starts[:, None], read(places), -np.inf)

    ours = partial(dx.segment_topk, *data, k=TOP, sorted=True)
    return {"dindex": lambda: ours()[0]} | by_sorting(data, pick)


def beside_pandas(method: str, ours: Callable[..., Array], data: Data) -> Forms:
    import pandas as pd

    series, by = pd.Series(data.values), pd.Categorical.from_codes(data.ids, range(data.size))

    def theirs() -> Any:
        return getattr(series.groupby(by, observed=False), method)().to_numpy()

    return {"dindex": partial(ours, *data), "pandas": theirs}


def cpu_argsort(data: Data) -> Forms:
    return {"dindex": partial(dx.segment_argsort, *data), "numpy": partial(np.lexsort, data[:2])}


def row(
    make: Callable[[Data], Forms], shape: tuple[int, int, float], target: float, options: Options
) -> Outcome:
    """Check every peer against dindex, then time them all."""
    device, (rows, size, skew) = options.device, shape
    forms = make(draw(device, options.scaled(rows), options.scaled(size), skew))
    ms, expected = {}, device.to_host(forms["dindex"]())
    for name in forms if options.peers else ["dindex"]:
        np.testing.assert_allclose(device.to_host(forms[name]()), expected, 1e-6, 1e-6)
        ms[name] = 1e3 * Timer(2).seconds(forms[name], lambda _: device.synchronize())
        device.release()
    ratios = {name: time / ms["dindex"] for name, time in ms.items() if name != "dindex"}
    text = cell(ms["dindex"]) + "".join(f"{cell(x)}x {name}" for name, x in ratios.items())
    if not (target and ratios):
        return Outcome(text, {"ms": ms})
    return Outcome(text, {"ms": ms}, f"{target:g}x", min(ratios.values()) >= target)


def rows_of(options: Options) -> Iterator[Row]:
    jobs: list[tuple[str, Callable[[Data], Forms], float]]
    if options.device is Device.GPU:
        jobs = [("median", gpu_median, 2), (f"top {TOP}", gpu_top, 2)]
        shapes = {"skewed": (10**8, 10**6, SKEW), "even": (10**8, 10**6, 0)}
    else:
        median, nunique = (
            partial(dx.segment_reduce, reduce=name) for name in ("median", "nunique")
        )
        jobs = [
            ("median", partial(beside_pandas, "median", median), 2),
            ("nunique", partial(beside_pandas, "nunique", nunique), 0),
            ("scan", partial(beside_pandas, "cumsum", dx.segment_scan), 0),
            ("argsort", cpu_argsort, 0),
        ]
        shapes = {
            "skewed": (10**7, 10**5, SKEW),
            "even": (10**7, 10**5, 0),
            "few": (10**7, 1000, 0),
        }
    for groups, shape in shapes.items():
        for name, make, target in jobs:
            yield f"{name}, {groups} groups", partial(row, make, shape, target, options)


def main() -> None:
    options, _ = _options.parse("order", __doc__)
    report = Report(options)
    report.heading("", "      ms   speed-up over each peer")
    report.run(rows_of(options))
    report.finish()


if __name__ == "__main__":
    main()
