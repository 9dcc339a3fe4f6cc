"""Pools of routed keys, which skewed ids could make too large for a worker."""

from collections.abc import Sequence
from typing import Any

from dindex._core.arrays import Array
from dindex._eager.distinct import Grouping, KeyedRows, between, group


def ask(keys: Sequence[Array], row_bytes: int, most: int | None) -> Grouping:
    """Return the distinct keys of several batches, if their rows take at most ``most`` bytes."""
    grouping = group(keys)
    if most is not None:
        check([[len(grouping[0]) * row_bytes]], most)
    return grouping


def part_bytes(parcel: KeyedRows, spans: Sequence[tuple[Any, Any]]) -> list[int]:
    parts = (between(parcel[0], *span) for span in spans)
    return [sum(x[part].nbytes for x in parcel) for part in parts]


def check(sizes: Sequence[Sequence[int]], most: int) -> None:
    """Raise if the parcels to be pooled, whose ``part_bytes`` are given, are too large."""
    nbytes = max(map(sum, zip(*sizes, strict=True)))
    if nbytes > most:
        raise MemoryError(
            f"the ids crowd into one range of rows, so one task would take {nbytes:,} bytes, "
            f"where a worker has room for {most:,}. Raise dindex.max-fan-out in dask.config until "
            "the job is routed in one stage, which any ids fit, or lower dindex.max-task-bytes"
        )
