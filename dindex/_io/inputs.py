"""Open .npy, Zarr and Parquet as Dask arrays, whose chunks the workers read."""

from __future__ import annotations

import re
import uuid
from pathlib import Path

import dask.array as da
import numpy as np

from dindex._io.errors import naming
from dindex._io.folders import is_pattern, matches, missing, parquet_files
from dindex._io.layout import Reader, ReadPlan
from dindex._io.locations import Location, locate
from dindex._io.npy import is_zip, plan_npy
from dindex._io.overlap import file_task

#: How the names of a function's further arrays begin: more_0, more_1 and so on.
MORE = "more_"


def is_labels(name: str) -> bool:
    """Tell whether the input of this name may hold strings, and must keep its values apart."""
    return name in ("labels", "vocabulary") or name.startswith(MORE)


class Input:
    """``a.npy``, ``a.zarr`` or ``a.parquet:column``, in C order and native byte order."""

    def __init__(
        self, spec: str, raw: bool = False, as_labels: bool = False, plan: ReadPlan | None = None
    ) -> None:
        self.spec = spec
        with naming(spec):
            self.plan = plan or _plan(spec, raw, as_labels)
            if self.plan.dtype.hasobject and not as_labels:
                raise TypeError("it holds strings or other objects; only fixed-size types work")

    def array(self) -> da.Array:
        """Return the values. A null among integers or bools is an error when it is read."""
        return self._chunks(masked=False)

    def array_and_nulls(self) -> tuple[da.Array, da.Array]:
        """Return the values, and where they are null, from one reading."""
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


def locate_input(name: str) -> Location:
    """Parse the path, pattern or URL of an input."""
    if not name:
        raise missing(Path())
    path = locate(name)
    return path.expanduser() if isinstance(path, Path) else path


def split_input(spec: str) -> tuple[Location, str | None]:
    """Split an input into its path and its column, either of which may have a colon in it."""
    ends = [len(spec), *reversed([x.start() for x in re.finditer(":(?!//)", spec)])]
    readings = [(locate_input(spec[:end]), spec[end + 1 :] or None) for end in ends]
    denied = None
    for path, column in readings:
        try:
            if path.exists():
                return path, column
        except PermissionError as error:
            # To a caller who may not list it, a bucket denies a key that it does not have.
            denied = error
    if denied:
        raise denied
    for path, column in readings:
        if is_pattern(path) and matches(path):
            return path, column
    raise missing(readings[-1][0])


def paths_of(spec: str) -> list[Location]:
    """Return the files or the store that an input is read from, by the paths that were typed."""
    with naming(spec):
        path, column = split_input(spec)
        return parquet_files(path) if column else [path]


def _read_chunk(spec: str, read: Reader, masked: bool, dtype: np.dtype) -> np.ndarray:
    with naming(spec):
        return (np.asanyarray if masked else np.asarray)(read(masked), dtype, order="C")


def _plan(spec: str, raw: bool, as_labels: bool) -> ReadPlan:
    path, column = split_input(spec)
    suffix = path.suffix.lower()
    if suffix in (".npz", ".zip") and is_zip(path):
        raise ValueError(
            f"a {suffix} archive cannot be read in chunks: unzip it, and pass what it holds"
        )
    if column is not None and suffix in (".npy", ".zarr"):
        raise ValueError("only Parquet takes :COLUMN; for an array in a Zarr group, write /NAME")
    # Each format's library is imported only by a job that reads the format.
    if column is not None or suffix in (".parquet", ".pq"):
        from dindex._io.parquet import plan_parquet

        return plan_parquet(path, column, as_labels)
    if is_pattern(path):
        raise ValueError("only Parquet takes a pattern, as in 'log/*.parquet:COLUMN'")
    if path.is_dir():
        from dindex._io.stores import plan_zarr

        return plan_zarr(path.absolute(), raw)
    return plan_npy(path.absolute())
