"""A table as a Zarr group. docs/tables.md states the format."""

from __future__ import annotations

import hashlib
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import FLOAT32, DType
from dindex._io.completeness import CHECKPOINT_FORMAT
from dindex._io.destination import Destination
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
        with self.destination.writing():
            array = zarr.open_array(path, mode="r+").with_config({"write_empty_chunks": True})
            array[rows] = np.asarray(block, array.dtype)
            _flush(_chunk_file(path, array, rows))


def save(
    path: Path, overwrite: bool, schema: Schema, piece_rows: int, fill: Callable[[Draft], Progress]
) -> int:
    """Lay out a draft, have ``fill`` write its arrays and give the steps, and put it in place."""
    import zarr
    from zarr.codecs import Crc32cCodec

    with _DRAFTING, Destination(path, overwrite) as destination:
        nbytes = sum(n * _stored(dtype).itemsize for n, dtype in schema.arrays.values())
        destination.check_room(schema.rows * nbytes, "the checkpoint")
        group = zarr.create_group(destination.draft, zarr_format=3)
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
        attributes["checksum"] = _checksum(destination.draft, group, attributes, schema)
        group.update_attributes(attributes)
        for file in destination.draft.glob("**/zarr.json"):
            _flush(file)
        for folder, _, _ in os.walk(destination.draft):
            _flush_folder(folder)
        destination.publish()
        _flush_folder(path.resolve().parent)
    return steps


def manifest_of(path: Path) -> Manifest:
    """What the checkpoint says of itself, once its files are seen to be those of one save."""
    import zarr

    if not path.exists():
        with _DRAFTING:
            Destination(path, overwrite=False).recover()
    if not path.exists():
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    try:
        group = zarr.open_group(path, mode="r", use_consolidated=False)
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
        return _parse(path, group, attributes)
    except KeyError as error:
        raise _damaged(path, f"{error} is missing or unknown") from error
    except _NONSENSE as error:
        raise _damaged(path, error) from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A checkpoint that a save replaces meanwhile must not be called damaged or missing."""
    before = _description(path)
    try:
        yield
    except (OSError, ValueError) as error:
        if before is not None and _description(path) != before:
            raise replaced(path) from error
        raise


def replaced(path: Path) -> RuntimeError:
    return RuntimeError(f"the checkpoint {path} was replaced while it was being read: try again")


def read_piece(path: Path, name: str, rows: slice) -> Array:
    """The rows of one chunk."""
    import zarr

    # Opened by each reader: one that cannot see the files must fail, and not read zeros.
    if not path.exists():
        raise FileNotFoundError(f"the checkpoint {path} is gone, or a worker cannot see it")
    try:
        array = zarr.open_array(path / name, mode="r")
        block = np.asarray(array[rows])
        _require_chunk(path / name, array, rows)
    except _NONSENSE as error:
        raise _damaged(path, f"rows {rows.start} to {rows.stop - 1} of {name}: {error}") from error
    return block


def _parse(path: Path, group: Any, attributes: dict[str, Any]) -> Manifest:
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


def _checksum(path: Path, group: Any, attributes: dict[str, Any], schema: Schema) -> str:
    """Ties each chunk to its place and to the settings. Its CRC vouches only for its own bytes."""
    piece_rows = group["weights"].chunks[0]
    settings = [attributes[name] for name in ("steps", "dtype", "optimizer")]
    text = json.dumps([*settings, schema.rows, schema.width, piece_rows], sort_keys=True)
    digest = hashlib.sha256(text.encode())
    for name in sorted(schema.arrays):
        array = group[name]
        for start in range(0, schema.rows, piece_rows):
            file = _require_chunk(path / name, array, slice(start, start + piece_rows))
            with file.open("rb") as opened:
                opened.seek(max(opened.seek(0, os.SEEK_END) - _CRC_BYTES, 0))
                digest.update(opened.read())
    return digest.hexdigest()


def _description(path: Path) -> bytes | None:
    try:
        return (path / "zarr.json").read_bytes()
    except OSError:
        return None


def _stored(dtype: DType) -> DType:
    """Few readers of Zarr know bfloat16."""
    return FLOAT32 if dtype == _BFLOAT16 else dtype


def _chunk_file(path: Path, array: Any, rows: slice) -> Path:
    return path / str(array.metadata.encode_chunk_key((rows.start // array.chunks[0], 0)))


def _require_chunk(path: Path, array: Any, rows: slice) -> Path:
    """Zarr would read a missing chunk as zeros."""
    if not (file := _chunk_file(path, array, rows)).is_file():
        raise ValueError(f"the chunk {file.relative_to(path.parent)} is missing")
    return file


def _damaged(path: Path, why: object) -> ValueError:
    return ValueError(f"the checkpoint {path} is damaged: {why}")


def _flush(file: Path) -> None:
    """Or a power cut could keep the rename that drops the old checkpoint, and lose the new data."""
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def _flush_folder(folder: str | Path) -> None:
    """The names in it, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
