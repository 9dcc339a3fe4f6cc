"""Mark a Zarr array as having a file for every chunk, so that a lost one is not read as zeros.

The mark is a file in the array's folder. An attribute would not do: xarray copies attributes to
new stores, in which it leaves out the chunks that equal the fill value.
"""

from __future__ import annotations

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zarr

MARK = "dindex.json"
#: The attribute ``format`` of a group that ``Table.save`` wrote.
CHECKPOINT_FORMAT = "dindex.Table"


def mark_complete(path: Path, array: zarr.Array) -> None:
    """Record that every chunk of the array has a file. The writer must see to that."""
    (path / MARK).write_text(json.dumps({"complete_shape": array.shape}))


def require_chunks(path: Path, array: zarr.Array, at: tuple[slice, ...]) -> None:
    """Raise an error if a chunk file within ``at`` was lost or, being a shard, emptied."""
    if not array.size:
        return
    if array.shards:
        # Zarr would take a shard of no bytes for one that was never written.
        for key in _chunk_keys(array, at):
            if (path / key).exists() and not (path / key).stat().st_size:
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
    for key in _chunk_keys(array, written):
        if not (path / key).is_file():
            raise ValueError(f"the chunk file {key}, which dindex wrote, is missing: {advice}")


def _chunk_keys(array: zarr.Array, at: tuple[slice, ...]) -> map[str]:
    sizes = array.shards or array.chunks
    spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(at, sizes, strict=True)]
    return map(array.metadata.encode_chunk_key, itertools.product(*spans))


def _marked_shape(path: Path, array: zarr.Array) -> list[int] | None:
    try:
        shape = [int(n) for n in json.loads((path / MARK).read_bytes())["complete_shape"]]
    except FileNotFoundError:
        return None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its {MARK} is cut short or damaged ({error})") from error
    return shape if len(shape) == array.ndim else None


def _is_in_checkpoint(path: Path) -> bool:
    """Tell whether ``Table.save`` wrote the array, as it too writes every chunk."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        group = json.loads((path.resolve().parent / "zarr.json").read_bytes())
        return group["attributes"]["format"] == CHECKPOINT_FORMAT
    return False
