"""A table as a Zarr group. docs/tables.md states the format."""

from __future__ import annotations

import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import FLOAT32, DType
from dindex._io.completeness import CHECKPOINT_FORMAT
from dindex._io.destinations import Destination, destination_for
from dindex._io.locations import (
    Location,
    explaining_errors,
    flush,
    map_requests,
    names_below,
    read_end,
    zarr_store,
)
from dindex._table.optimizers import OPTIMIZERS, Optimizer
from dindex._table.schema import Progress, Schema

VERSION = 1
_CRC_BYTES = 4
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
#: What Zarr, JSON and the checks of settings raise for content that makes no sense.
_NONSENSE = (AttributeError, FileNotFoundError, LookupError, TypeError, ValueError)
#: The drafts that one process makes for one path have one folder.
_DRAFTING = threading.Lock()


class Manifest(NamedTuple):
    schema: Schema
    progress: Progress
    piece_rows: int
    #: The names of the arrays to load.
    arrays: tuple[str, ...]
    #: Differs between any two saves.
    id: str

    def with_optimizer(self, optimizer: Optimizer) -> Manifest:
        """Describe a table that starts anew from these weights, with another optimizer."""
        schema = replace(self.schema, optimizer=optimizer)
        return self._replace(
            schema=schema, progress=Progress(0, uuid.uuid4().hex), arrays=("weights",)
        )


@dataclass(frozen=True)
class Draft:
    """A checkpoint that is being written, by any number of processes."""

    destination: Destination

    def write_piece(self, name: str, rows: slice, block: Array) -> None:
        import zarr

        path = self.destination.draft / name
        with self.destination.writing(), zarr_store(path) as store:
            array = zarr.open_array(store, mode="r+", zarr_format=3)
            array.with_config({"write_empty_chunks": True})[rows] = np.asarray(block, array.dtype)
            flush(_chunk_file(path, array, rows))


def save(
    path: Location,
    overwrite: bool,
    schema: Schema,
    piece_rows: int,
    fill: Callable[[Draft], Progress],
) -> int:
    """Lay out a draft, have ``fill`` write its arrays and give the steps, and put it in place."""
    import zarr
    from zarr.codecs import Crc32cCodec

    with _DRAFTING, destination_for(path, overwrite) as destination:
        nbytes = sum(n * _stored(dtype).itemsize for n, dtype in schema.arrays.values())
        destination.check_space(schema.rows * nbytes, "the checkpoint")
        draft = destination.draft
        with zarr_store(draft) as store:
            group = zarr.create_group(store, zarr_format=3)
            for name, (columns, dtype) in schema.arrays.items():
                group.create_array(
                    name,
                    shape=(schema.rows, columns),
                    dtype=_stored(dtype),
                    chunks=(piece_rows, columns),
                    compressors=Crc32cCodec(),
                )
        steps, state = fill(Draft(destination))
        optimizer = {"name": type(schema.optimizer).__name__, **asdict(schema.optimizer)}
        attributes: dict[str, Any] = {
            "format": CHECKPOINT_FORMAT, "version": VERSION, "id": uuid.uuid4().hex,
            "steps": steps, "dtype": schema.dtype.name, "optimizer": optimizer, "state": state,
        }  # fmt: skip
        with explaining_errors(draft):
            attributes["checksum"] = _checksum(draft, group, attributes, schema)
            group.update_attributes(attributes)
        # Or a power cut could keep the rename that drops the old checkpoint, and lose the new data.
        if isinstance(draft, Path):
            for entry in [*draft.glob("**/zarr.json"), *draft.glob("**/")]:
                flush(entry)
        destination.publish()
        flush(path.resolve().parent)
    return steps


def find(path: Location) -> Location:
    """Return where the last whole checkpoint of a path is, even if a save was cut short."""
    if _description(path) is not None or not path.parents:
        return path
    with _DRAFTING:
        found = destination_for(path, overwrite=False).find_published()
    return path if found == path.resolve() else found


def manifest_of(path: Location) -> Manifest:
    """Read what a checkpoint says of itself, and check that its files are those of one save."""
    import zarr

    if not path.exists():
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    try:
        with zarr_store(path) as store:
            group = zarr.open_group(store, mode="r", use_consolidated=False)
        attributes: dict[str, Any] = group.attrs.asdict()
    except (*_NONSENSE, FileExistsError, NotADirectoryError) as error:
        raise ValueError(f"{path} is no checkpoint of a table, or is damaged: {error}") from error
    if attributes.get("format") != CHECKPOINT_FORMAT:
        raise ValueError(f"{path} is a Zarr group, but no checkpoint of a table")
    version = attributes.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"the checkpoint {path} has format version {version}, which is newer than the "
            f"version {VERSION} that this dindex reads: upgrade dindex"
        )
    try:
        with explaining_errors(path):
            return _parse(path, group, attributes)
    except KeyError as error:
        raise _damaged(path, f"{error} is missing or unknown") from error
    except _NONSENSE as error:
        raise _damaged(path, error) from error


@contextmanager
def reading(path: Location) -> Iterator[None]:
    """Report a checkpoint that a save replaces meanwhile as that, and not as damaged."""
    before = _description(path)
    try:
        yield
    except (OSError, ValueError) as error:
        if before is not None and _description(path) != before:
            raise replaced(path) from error
        raise


def replaced(path: Location) -> RuntimeError:
    return RuntimeError(f"the checkpoint {path} was replaced while it was being read: try again")


def read_piece(path: Location, name: str, rows: slice) -> Array:
    """Read the rows of one chunk."""
    import zarr

    # Opened by each reader: one that cannot see the files must fail, and not read zeros.
    if not path.exists():
        raise FileNotFoundError(f"the checkpoint {path} is gone, or a worker cannot see it")
    try:
        with zarr_store(path / name) as store:
            array = zarr.open_array(store, mode="r", zarr_format=3)
            block = np.asarray(array[rows])
        _require_chunk(path / name, array, rows)
    except _NONSENSE as error:
        raise _damaged(path, f"rows {rows.start} to {rows.stop - 1} of {name}: {error}") from error
    return block


def _parse(path: Location, group: Any, attributes: dict[str, Any]) -> Manifest:
    version, steps = attributes["version"], attributes["steps"]
    if version != VERSION or type(steps) is not int or steps < 0:
        raise ValueError(f"its version is {version!r} and its steps are {steps!r}")
    settings, weights = dict(attributes["optimizer"]), group["weights"]
    optimizer = OPTIMIZERS[settings.pop("name")](**settings)
    if lacking := asdict(optimizer).keys() - settings.keys():
        raise KeyError(*lacking)
    (rows, width), piece_rows = weights.shape, weights.chunks[0]
    schema = Schema(rows, width, np.dtype(attributes["dtype"]), optimizer)
    for name, (columns, dtype) in schema.arrays.items():
        array = group[name]
        found = array.shape, array.chunks, str(array.dtype)
        if found != (wanted := ((rows, columns), (piece_rows, columns), str(_stored(dtype)))):
            raise ValueError(f"the shape, chunks and dtype of {name} are {found}, not {wanted}")
    if attributes["checksum"] != _checksum(path, group, attributes, schema):
        raise ValueError(
            "its settings and chunks do not match its checksum: "
            "a file was changed, or comes from another save"
        )
    progress = Progress(steps, str(attributes.get("state", attributes["id"])))
    return Manifest(schema, progress, piece_rows, tuple(schema.arrays), attributes["id"])


def _checksum(path: Location, group: Any, attributes: dict[str, Any], schema: Schema) -> str:
    """Tie each chunk to its place and the settings, as its CRC covers only its own bytes."""
    piece_rows = group["weights"].chunks[0]
    settings = [attributes[name] for name in ("steps", "dtype", "optimizer")]
    text = json.dumps([*settings, schema.rows, schema.width, piece_rows], sort_keys=True)
    digest = hashlib.sha256(text.encode())
    for name in sorted(schema.arrays):
        read_crc = partial(_read_crc, path / name, group[name])
        digest.update(b"".join(map_requests(path, read_crc, range(0, schema.rows, piece_rows))))
    return digest.hexdigest()


def _read_crc(path: Location, array: Any, start: int) -> bytes:
    return read_end(_require_chunk(path, array, slice(start, start + 1)), _CRC_BYTES)


def _description(path: Location) -> bytes | None:
    try:
        return (path / "zarr.json").read_bytes()
    except OSError:
        return None


def _stored(dtype: DType) -> DType:
    """Return the dtype to store: few readers of Zarr know bfloat16."""
    return FLOAT32 if dtype == _BFLOAT16 else dtype


def _chunk_file(path: Location, array: Any, rows: slice) -> Location:
    return path / str(array.metadata.encode_chunk_key((rows.start // array.chunks[0], 0)))


def _require_chunk(path: Location, array: Any, rows: slice) -> Location:
    """Return the file of a chunk. Zarr would read a missing one as zeros."""
    if not (file := _chunk_file(path, array, rows)).is_file():
        raise ValueError(f"the chunk {'/'.join(names_below(path.parent, file))} is missing")
    return file


def _damaged(path: Location, why: object) -> ValueError:
    return ValueError(f"the checkpoint {path} is damaged: {why}")
