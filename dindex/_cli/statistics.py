"""The statistics of ``aggregate``, for each kind of column.

The array functions wrap around and overflow as NumPy's do. The functions here look at their
results, and then compute them again with more range or refuse them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import compress
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
import pyarrow as pa

import dindex
from dindex._cli.copies import to_gpu, to_host
from dindex._cli.scheduling import persisted
from dindex._cli.tables import Field
from dindex._core.reducers import Fold, Grad, reducers_with
from dindex._io import columns

if TYPE_CHECKING:
    from distributed import Client

#: The results by reducer, with one value for each group. ``count`` is always among them.
Results = dict[str, da.Array]

#: The reducers that add or multiply, and so can overflow on the way to a result that fits.
_ACCUMULATING = reducers_with(lambda r: r.grad in (Grad.LINEAR, Grad.PRODUCT, Grad.VARIANCE))
_VARIANCES = reducers_with(lambda r: r.fold is Fold.MOMENTS)
#: Scaled by this, no sum of float64 values or of their squares overflows. It changes no digit.
_SHRINK = 2.0**-600
#: Below this, float64 holds every integer and every half.
_EXACT = 2.0**52
_INT64 = np.iinfo(np.int64)


@dataclass
class Grouping:
    """The groups of a job, and how to reduce a column by them."""

    client: Client | None
    keys: dict[str, Field]
    #: The groups in each chunk of a result.
    chunk_rows: int
    gpu: bool
    ddof: int
    #: For the job's summary: the results that needed a wider type than usual.
    widened: list[str] = field(default_factory=list)

    def reduce(self, data: da.Array, ids: da.Array, reducers: Collection[str]) -> Results:
        """Build the lazy results, on the host. A row whose id is -1 is left out."""
        names: Any = tuple(dict.fromkeys([*reducers, "count"]))
        size = next(iter(self.keys.values())).values.size
        if gpu := self.gpu and data.dtype.kind in "biuf":
            data, ids = to_gpu(data), to_gpu(ids)
        results = dindex.segment_reduce(
            data, ids, size, reduce=names, mode="drop", skipna=True, ddof=self.ddof,
            chunks=self.chunk_rows,
        )  # fmt: skip
        return dict(zip(names, map(to_host, results) if gpu else results, strict=True))

    def compute(self, results: Results) -> Results:
        """Compute results together, so that their column is read once, and keep them."""
        return dict(zip(results, persisted(self.client, list(results.values())), strict=True))

    def refuse(self, overflows: da.Array, reducer: str, limit: object, advice: str) -> None:
        """Raise an error that names the first key for which ``overflows`` is true."""
        if not _any(overflows):
            return
        at = int(overflows.argmax().compute())
        key = ", ".join(
            f"{name}={_shown(columns.from_numpy(x.values[at : at + 1].compute(), None, x.type))}"
            for name, x in self.keys.items()
        )
        raise OverflowError(f"the {reducer} for the key {key} overflows {limit}: {advice}")


def of_floats(
    groups: Grouping, name: str, data: da.Array, ids: da.Array, reducers: Sequence[str]
) -> Results:
    """Reduce floats in their own dtype, and once more with room to spare if that overflows."""
    results = groups.compute(groups.reduce(data, ids, reducers))
    suspects = {
        r: _is_suspect(r, results[r]) & (results["count"] > (r in _VARIANCES) * groups.ddof)
        for r in reducers
        if r in _ACCUMULATING
    }
    found = dask.compute(*(suspect.any() for suspect in suspects.values()))
    again = list(compress(suspects, found))
    wide: Results = {}
    if sums := [r for r in again if r != "prod"]:
        scale = _SHRINK if data.dtype == np.float64 else 1.0
        scaled = groups.reduce(data.astype(np.float64) * scale, ids, sums)
        wide = {
            r: _map_blocks(_unscaled, np.float64, scaled[r], scale, 1 + (r == "var")) for r in sums
        }
    if "prod" in again:
        shape = (*data.chunks, (3,))
        logs = data.map_blocks(_to_logs, new_axis=1, chunks=shape, meta=np.empty((0, 0)))
        logs = groups.reduce(logs, ids, ["sum"])["sum"].rechunk({1: -1})
        wide["prod"] = logs.map_blocks(_from_logs, drop_axis=1, meta=np.empty(0))
    for r, x in groups.compute(wide).items() if wide else ():
        x = da.where(suspects[r], x, results[r].astype(np.float64))
        if _any(da.isfinite(x) & (abs(x) > float(np.finfo(data.dtype).max))):
            groups.widened.append(f"{name}_{r}: float64, as {data.dtype} cannot hold every result")
            results[r] = x
        else:
            results[r] = x.astype(data.dtype)
    return results


def of_integers(
    groups: Grouping, data: da.Array, ids: da.Array, reducers: Sequence[str]
) -> Results:
    """Reduce integers, and refuse a sum or a product that 64 bits cannot hold.

    A result that wrapped around is right modulo 2^64, whatever its partial results did. It is
    therefore either exact, or at least 2^64 from a float estimate.
    """
    variances = [r for r in reducers if r in _VARIANCES]
    extra = ["mean"] if variances or "sum" in reducers else []
    lazy = groups.reduce(data, ids, [*reducers, *extra])
    if "prod" in reducers:
        lazy["estimate"] = groups.reduce(data.astype(np.float64), ids, ["prod"])["prod"]
    results = groups.compute(lazy)
    advice = "store the column as floats"
    if "sum" in reducers:
        wrapped = _wrapped(results["sum"], results["mean"] * results["count"])
        groups.refuse(wrapped, "sum", results["sum"].dtype, f"{advice} or decimals")
    if "prod" in reducers:
        wrapped = _wrapped(results["prod"], results["estimate"])
        groups.refuse(wrapped, "product", results["prod"].dtype, advice)
    if variances and _any(abs(results["mean"]) >= _EXACT):
        centres = _map_blocks(_truncated, data.dtype, results["mean"], data.dtype)
        results |= groups.compute(groups.reduce(_deviations(data, ids, centres), ids, variances))
    return results


def of_times(
    groups: Grouping, ticks: da.Array, ids: da.Array, reducers: Sequence[str], unit: pa.DataType
) -> Results:
    """Reduce dates, times or durations, given as int64. Fractions are cut off, as in pandas."""
    results = groups.compute(groups.reduce(ticks, ids, [*reducers, "sum", "mean"]))
    total, mean, count = results["sum"], results["mean"], results["count"]
    advice = "store the column in a coarser unit"
    if "sum" in reducers:
        # NumPy and pandas would read the least int64 as NaT.
        groups.refuse(_wrapped(total, mean * count) | (total == _INT64.min), "sum", unit, advice)
    results["mean"] = _map_blocks(_exact_mean, np.int64, total, mean, count)

    rounded = [r for r in reducers if r in ("median", "std")]
    centres, estimate = da.zeros_like(count), results.get("median", mean)
    if rounded and _any(abs(estimate) >= _EXACT):
        # As float64, today's dates in nanoseconds are rounded to 256 of them.
        centres = _map_blocks(_truncated, np.int64, estimate, np.int64)
        results |= groups.compute(groups.reduce(_deviations(ticks, ids, centres), ids, rounded))
    if "median" in reducers:
        results["median"] = _map_blocks(_shifted, np.int64, centres, results["median"])
    if "std" in reducers:
        groups.refuse(results["std"] >= 2.0**63, "std", unit, advice)
        results["std"] = _map_blocks(_whole_ticks, "m8", results["std"])
    return results


def decimal_sum(
    groups: Grouping, name: str, limbs: da.Array, ids: da.Array, given: pa.DataType
) -> Field:
    """Add up decimals exactly, from the limbs of ``columns.to_limbs``."""
    sums = groups.reduce(limbs, ids, ["sum"])["sum"].rechunk({1: -1})
    meta = np.empty(0, object)
    lazy = sums.map_blocks(_from_limbs, limbs.dtype.itemsize * 8, drop_axis=1, meta=meta)
    totals = groups.compute({"sum": lazy})["sum"]
    as_type = pa.decimal256(76, given.scale)
    if given.bit_width > 128:
        groups.refuse(
            _map_blocks(_is_longer, bool, totals, 76), "sum", as_type, "store it as floats"
        )
    elif _any(_map_blocks(_is_longer, bool, totals, 38)):
        groups.widened.append(f"{name}_sum: {as_type}, as 38 digits cannot hold every result")
    else:
        as_type = pa.decimal128(38, given.scale)
    return Field(_map_blocks(_as_decimals, object, totals, given.scale), as_type)


def _any(x: da.Array) -> bool:
    return bool(x.any().compute())


def _map_blocks(function: Any, dtype: Any, *arguments: Any) -> da.Array:
    return da.map_blocks(function, *arguments, meta=np.empty(0, dtype))


def _shown(key: pa.Array) -> str:
    # Python's dates and durations lack the range and the digits.
    if pa.types.is_duration(key.type):
        return f"{key[0].value} {key.type.unit}"
    if pa.types.is_temporal(key.type):
        return key.cast(pa.string())[0].as_py()
    value = key[0].as_py()
    return repr(value) if isinstance(value, str) else str(value)


def _wrapped(result: da.Array, estimate: da.Array) -> da.Array:
    """Tell where a result wrapped around. A NaN estimate, as for an empty group, means no."""
    return abs(estimate - result) >= 2.0**63


def _is_suspect(reducer: str, result: da.Array) -> da.Array:
    """Tell where a partial result may have left the range of its dtype."""
    return ~da.isfinite(result) | (result == 0) if reducer == "prod" else ~da.isfinite(result)


def _to_logs(x: np.ndarray) -> np.ndarray:
    """Split floats into three terms that add up: exponent, log2 of the mantissa, and sign bit."""
    mantissa, exponent = np.frexp(x.astype(np.float64))
    with np.errstate(divide="ignore"):
        return np.stack([exponent, np.log2(np.abs(mantissa)), x < 0], axis=1)


def _from_logs(sums: np.ndarray) -> np.ndarray:
    exponent, log, negatives = sums.T
    whole = np.floor(np.where(np.isfinite(log), log, 0))
    with np.errstate(over="ignore"):
        size = np.ldexp(np.exp2(log - whole), (exponent + whole).clip(-9999, 9999).astype(np.int32))
    return np.where(negatives % 2, -size, size)


def _unscaled(x: np.ndarray, scale: float, power: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        return x / scale / scale ** (power - 1)


def _truncated(x: np.ndarray, dtype: Any) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.nan_to_num(x).clip(limits.min, np.nextafter(float(limits.max), 0)).astype(dtype)


def _deviations(data: da.Array, ids: da.Array, centres: da.Array) -> da.Array:
    """Subtract from each integer its group's centre, and only then round it to float64."""
    own = dindex.gather(centres, ids, mode="clip").rechunk(data.chunks, method="tasks")
    return _map_blocks(_difference, np.float64, data, own)


def _difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distance = (np.maximum(a, b) - np.minimum(a, b)).view(np.uint64).astype(np.float64)
    return np.where(a < b, -distance, distance)


def _exact_mean(total: np.ndarray, estimate: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Divide a total that may have wrapped around. What the estimate leaves of it is exact."""
    base = _truncated(estimate, np.int64)
    whole, rest = np.divmod(total - base * count, np.maximum(count, 1))
    return _towards_zero(base + whole, rest)


def _shifted(centres: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    whole, rest = np.divmod(np.nan_to_num(deviations), 1)
    return _towards_zero(centres + _truncated(whole, np.int64), rest)


def _towards_zero(floor: np.ndarray, rest: np.ndarray) -> np.ndarray:
    return floor + ((floor < 0) & (rest > 0))


def _whole_ticks(std: np.ndarray) -> np.ndarray:
    """Cut to whole ticks, and NaN to NaT. A whole number that is a few bits short stays whole."""
    return np.where(np.isnan(std), _INT64.min, _truncated(std + 1e-6, np.int64)).view("m8")


def _from_limbs(sums: np.ndarray, bits: int) -> np.ndarray:
    weights = [1 << bits * k for k in range(sums.shape[1])]
    weights[-1] *= -1  # The last limb is the sign.
    return sums.astype(object) @ np.array(weights, object)


def _is_longer(totals: np.ndarray, digits: int) -> np.ndarray:
    return np.abs(totals) >= 10**digits


def _as_decimals(totals: np.ndarray, scale: int) -> np.ndarray:
    # Decimal arithmetic would round to the precision of the thread's context.
    return np.array([Decimal(f"{total}E{-scale}") for total in totals], object)
