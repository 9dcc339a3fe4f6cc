"""Decode the fill values and the packing that xarray writes, after the CF conventions."""

from __future__ import annotations

import base64
import logging
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import zarr

from dindex._io.layout import refuse_nulls
from dindex._io.locations import Location

logger = logging.getLogger("dindex")

_FILLS, _PACKING = ("_FillValue", "missing_value"), ("scale_factor", "add_offset")
ATTRIBUTES = _FILLS + _PACKING
#: Calendars that go by two names. The Gregorian ones differ only before 1582.
_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


@dataclass(frozen=True)
class Encoding:
    #: What the stored bits mean: netCDF-3 keeps unsigned integers in signed ones.
    stored: np.dtype
    fills: list[Any]
    #: The scale and the offset, if the values are packed.
    packing: tuple[float, float] | None
    applied: str

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.stored, np.float64) if self.packing else self.stored

    def decode(self, chunk: np.ndarray, masked: bool) -> np.ndarray:
        chunk = chunk.astype(self.stored, copy=False)
        nulls = np.isin(chunk, np.array(self.fills, self.stored))
        if self.packing:
            chunk = chunk.astype(self.dtype) * self.packing[0] + self.packing[1]
        if self.dtype.kind in "fc":
            return np.where(nulls, np.nan, chunk)
        if not masked and nulls.any():
            raise refuse_nulls(f"({self.applied}, which --raw reads as a number)")
        return np.ma.masked_array(chunk, nulls)


def encoding_of(array: zarr.Array, path: Location) -> Encoding | None:
    """Return how an array is encoded, or None if the stored values are the values."""
    if array.dtype.kind not in "iufc":
        return None
    attrs, dtype = array.attrs.asdict(), array.dtype.newbyteorder("=")
    found = {key: _numbers(key, attrs[key], dtype) for key in ATTRIBUTES if key in attrs}
    packed = any(map(found.get, _PACKING))
    # In format 2 xarray keeps _FillValue as Zarr's own fill value, whose default is 0.
    if array.metadata.zarr_format == 2 and (fill := array.metadata.fill_value) is not None:
        if fill or dtype.kind in "fc":
            found["_FillValue"] = [np.asarray(fill).item(), *found.get("_FillValue", [])]
        elif packed and not found.get("_FillValue"):
            logger.warning("Warning: the fill value of %s is 0, which is read as a value.", path)
    for key in _FILLS:
        found[key] = [fill for fill in found.get(key, []) if fill == fill]

    stored, applied = dtype, [f"{k}={v}" for k in ATTRIBUTES for v in found.get(k, [])]
    if (dtype.kind, sign := str(attrs.get("_Unsigned")).lower()) in (("i", "true"), ("u", "false")):
        stored = np.dtype(f"{'u' if sign == 'true' else 'i'}{dtype.itemsize}")
        applied.append(f"_Unsigned={sign}")
    fills = [_as_stored(fill, dtype, stored) for key in _FILLS for fill in found[key]]
    if stored == np.int64 and time_units(array):
        fills.append(np.iinfo(np.int64).min)  # xarray stores NaT so, and declares no fill value.
        applied.append("NaT as null")
    (scale,), (offset,) = found.get("scale_factor") or [1], found.get("add_offset") or [0]
    encoding = Encoding(
        stored,
        [fill for fill in fills if fill is not None],
        (scale, offset) if packed else None,
        ", ".join(dict.fromkeys(applied)),
    )
    return encoding if applied else None


def time_units(array: zarr.Array) -> str | None:
    """Return the units of encoded dates or durations, in one spelling, or None for other data."""
    units = str(array.attrs.get("units", ""))
    step, since, epoch = (part.strip() for part in units.partition(" since "))
    step = f"{step.lower().removesuffix('s')}s"
    if not since:
        return step if str(array.attrs.get("dtype")).startswith("timedelta64") else None
    with suppress(ValueError):
        epoch = datetime.fromisoformat(epoch).isoformat(" ") if "." not in epoch else epoch
    calendar = str(array.attrs.get("calendar", "standard")).lower()
    calendar = _CALENDARS.get(calendar, calendar)
    return f"{step} since {epoch}" + f" ({calendar} calendar)" * (calendar != "standard")


def _numbers(key: str, value: Any, dtype: np.dtype) -> list[Any]:
    """Parse an attribute's numbers. ``missing_value`` may have several."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    try:
        numbers = [_number(item) for item in items]
        if key == "_FillValue" and dtype.kind == "c" and len(numbers) == 2:
            return [complex(*numbers)]
        if key in _FILLS or len(numbers) <= 1:
            return numbers
    except (TypeError, ValueError, struct.error):
        pass
    raise ValueError(f"its {key} is {value!r}, not a number; --raw gives the stored values")


def _number(item: Any) -> float:
    if isinstance(item, str) and item.endswith("="):  # How xarray writes a float in format 3.
        return struct.unpack("<d", base64.b64decode(item))[0]
    return item if isinstance(item, int) else float(item)


def _as_stored(fill: Any, *dtypes: np.dtype) -> Any:
    """Convert a fill value to the last dtype, or return None if that cannot hold it."""
    for dtype in dtypes:
        if dtype.kind in "fc":
            with np.errstate(over="ignore"):
                cast = dtype.type(fill)
            return cast if np.isfinite(cast) or cast == fill else None
        if np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max and fill == int(fill):
            return np.array(int(fill), dtype).astype(dtypes[-1]).item()
    return None
