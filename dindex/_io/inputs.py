"""Open .npy, Zarr and Parquet as Dask arrays, whose chunks the workers read."""

from __future__ import annotations

import uuid
import zipfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks

from dindex._io.errors import naming
from dindex._io.folders import parquet_files
from dindex._io.layout import Plan, Reader, contiguous_chunks
from dindex._io.overlap import file_task
from dindex._io.parquet import plan_parquet
from dindex._io.stores import plan_zarr

#: How the names of a function's further arrays begin: more_0, more_1 and so on.
MORE = "more_"


def is_labels(name: str) -> bool:
    """Whether the input of this name may hold strings, and must keep its values apart."""
    return name in ("labels", "vocabulary") or name.startswith(MORE)


class Input:
    """``a.npy``, ``a.zarr`` or ``a.parquet:column``, in C order and native byte order."""

    def __init__(
        self, spec: str, raw: bool = False, as_labels: bool = False, plan: Plan | None = None
    ) -> None:
        self.spec = spec
        with naming(spec):
            self.plan = plan or _plan(spec, raw, as_labels)
            if self.plan.dtype.hasobject and not as_labels:
                raise TypeError("it holds strings or other objects; only fixed-size types work")

    def array(self) -> da.Array:
        """The values. A null among integers or bools is an error when it is read."""
        return self._chunks(masked=False)

    def array_and_nulls(self) -> tuple[da.Array, da.Array]:
        """The values, and where they are null, from one reading."""
        x = self._chunks(masked=True)
        return (
            x.map_blocks(np.ma.getdata, meta=np.empty((0,) * x.ndim, x.dtype)),
            x.map_blocks(np.ma.getmaskarray, meta=np.empty((0,) * x.ndim, bool)),
        )

    def _chunks(self, masked: bool) -> da.Array:
        dtype, chunks = self.plan.dtype, self.plan.chunks
        dtype = np.dtype(object) if dtype.hasobject else dtype.newbyteorder("=")
        # Never the same twice: a shared scheduler may still hold chunks of a file that has changed.
        name = f"read-{uuid.uuid4().hex}"
        keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
        graph = {
            key: file_task(key, _read_chunk, self.spec, read, masked, dtype)
            for key, read in zip(keys, self.plan.readers, strict=True)
        }
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def paths_of(spec: str) -> list[Path]:
    """The files or the store that an input is read from, with links followed."""
    path, column = _split(spec)
    return [file.resolve() for file in (parquet_files(path) if column else [path])]


def _read_chunk(spec: str, read: Reader, masked: bool, dtype: np.dtype) -> np.ndarray:
    with naming(spec):
        return (np.asanyarray if masked else np.asarray)(read(masked), dtype, order="C")


def _plan(spec: str, raw: bool, as_labels: bool) -> Plan:
    path, column = _split(spec)
    suffix = path.suffix.lower()
    if suffix in (".npz", ".zip") and zipfile.is_zipfile(path):
        raise ValueError(
            f"a {suffix} archive cannot be read in chunks: unzip it, and pass what it holds"
        )
    if column is not None and suffix in (".npy", ".zarr"):
        raise ValueError("only Parquet takes :COLUMN; for an array in a Zarr group, write /NAME")
    if column is not None or suffix in (".parquet", ".pq"):
        return plan_parquet(path, column, as_labels)
    return plan_zarr(path, raw) if path.is_dir() else _plan_npy(path)


def _split(spec: str) -> tuple[Path, str | None]:
    """The path and the column, either of which may have a colon in it."""
    parts = spec.split(":")
    for count in range(len(parts), 0, -1):
        path = Path(":".join(parts[:count])).expanduser()
        if spec and path.exists():
            return path.absolute(), ":".join(parts[count:]) or None
    raise FileNotFoundError("no such file or folder")


def _plan_npy(path: Path) -> Plan:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from error
        if "mmap length" in str(error) or "EOF" in str(error):
            raise ValueError("the file is cut short") from error
        if zipfile.is_zipfile(path):
            raise ValueError("it is an .npz archive: unzip it, and pass what it holds") from error
        raise ValueError(f"not a .npy file, and pickles are never loaded ({error})") from error
    chunks = normalize_chunks(contiguous_chunks(array.shape, array.dtype), array.shape)
    readers = [partial(_read_npy, path, at) for at in slices_from_chunks(chunks)]
    return Plan(array.dtype, chunks, readers)


def _read_npy(path: Path, at: tuple[slice, ...], masked: bool) -> np.ndarray:
    return np.array(np.lib.format.open_memmap(path, mode="r")[at], order="C")
