"""Mark a Zarr array as having a file for every chunk, so that a lost one is not read as zeros.

The mark is a file in the array's folder. An attribute would not do: xarray copies attributes to
new stores, in which it leaves out the chunks that equal the fill value.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from dindex._io.locations import Location, map_requests, version_of
from dindex._io.urls import Url

if TYPE_CHECKING:
    import zarr

MARK = "dindex.json"
#: The attribute ``format`` of a group that ``Table.save`` wrote.
CHECKPOINT_FORMAT = "dindex.Table"


def mark_complete(path: Location, array: zarr.Array) -> None:
    """Record that every chunk of the array has a file. The writer must see to that."""
    (path / MARK).write_bytes(json.dumps({"complete_shape": array.shape}).encode())


def require_chunks(path: Location, array: zarr.Array, at: tuple[slice, ...] | None = None) -> None:
    """Raise an error if a chunk file, within ``at``, was lost or, being a shard, emptied."""
    if not array.size:
        return
    sizes = partial(_sizes, path, at is None)
    at = tuple(slice(0, n) for n in array.shape) if at is None else at
    if array.shards:
        # Zarr would take a shard of no bytes for one that was never written.
        for key, size in sizes(_chunk_keys(array, at)):
            if size == 0:
                raise ValueError(f"{key} is empty")
    if _is_in_checkpoint(path):
        written, advice = at, "restore the checkpoint from a copy"
    elif (shape := _marked_shape(path, array)) is not None:
        # Chunks that a later resize added need no files.
        written = tuple(slice(s.start, min(s.stop, n)) for s, n in zip(at, shape, strict=True))
        advice = (
            "restore it or run its job again. If you have since filled that chunk with "
            f"the fill value, for which zarr keeps no file, delete {path / MARK}"
        )
    else:
        return
    for key, size in sizes(_chunk_keys(array, written)):
        if size is None:
            raise ValueError(f"the chunk file {key}, which dindex wrote, is missing: {advice}")


def _sizes(path: Location, is_all: bool, keys: Iterable[str]) -> Iterable[tuple[str, int | None]]:
    """Pair each chunk's key with the size of its file, or with None if it has none."""
    if is_all and isinstance(path, Url):  # One request lists a thousand.
        listed = path.objects()
        return ((key, listed[key]["size"] if key in listed else None) for key in keys)

    def size(key: str) -> tuple[str, int | None]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return key, version_of(path / key).size
        return key, None

    return map_requests(path, size, keys)


def _chunk_keys(array: zarr.Array, at: tuple[slice, ...]) -> map[str]:
    sizes = array.shards or array.chunks
    spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(at, sizes, strict=True)]
    return map(array.metadata.encode_chunk_key, itertools.product(*spans))


def _marked_shape(path: Location, array: zarr.Array) -> list[int] | None:
    try:
        shape = [int(n) for n in json.loads((path / MARK).read_bytes())["complete_shape"]]
    except FileNotFoundError:
        return None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its {MARK} is cut short or damaged ({error})") from error
    return shape if len(shape) == array.ndim else None


def _is_in_checkpoint(path: Location) -> bool:
    """Tell whether ``Table.save`` wrote the array, as it too writes every chunk."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        group = json.loads((path.resolve().parent / "zarr.json").read_bytes())
        return group["attributes"]["format"] == CHECKPOINT_FORMAT
    return False
