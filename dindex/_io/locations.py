"""A local path or a URL, and the operations on either that ``pathlib`` does not have."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import unquote

from dindex._io.redaction import redacted
from dindex._io.urls import BACK_ENDS, Url

Location: TypeAlias = Path | Url
T = TypeVar("T")
R = TypeVar("R")

#: The requests that one process has under way at a time.
REQUESTS = 16
_ALIASES = {"s3a": "s3", "gcs": "gs"}
_storage_options: dict[str, Any] = {}


class Version(NamedTuple):
    """What tells a file from an earlier one of the same name."""

    size: int
    stamp: str


@contextmanager
def using_storage_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Give these options to each URL that is located in the block, and so to the workers."""
    _storage_options.update(options)
    try:
        yield
    finally:
        _storage_options.clear()


def locate(name: str | os.PathLike[str]) -> Location:
    """Parse a path or a URL. ``file://`` gives a path."""
    text = os.fspath(name)
    if not (match := re.fullmatch(r"([A-Za-z][A-Za-z0-9+]+)://(.*)", text, re.DOTALL)):
        return Path(text)
    protocol, rest = _ALIASES.get(match[1].lower(), match[1].lower()), match[2]
    if protocol == "file":
        rest = re.sub("^localhost(?=/)", "", rest)
        # ``Path.as_uri`` escapes a path, and fsspec does not.
        return Path(rest if os.path.exists(rest) else unquote(rest))
    if protocol not in BACK_ENDS:
        raise ValueError(f"{protocol}:// is not supported; use s3://, gs:// or a path")
    if redacted(text) != text:
        raise ValueError("credentials do not belong in a URL; give them as storage options")
    if not rest.strip("/"):
        raise ValueError("the URL names no bucket")
    return Url(protocol, rest.strip("/"), dict(_storage_options))


def names_below(folder: Location, path: Location) -> tuple[str, ...]:
    """Return the names that lead from a folder to a path within it."""
    return path.parts[len(folder.parts) :]


def children(folder: Location) -> dict[str, bool]:
    """Return the names in a folder, and whether each is a folder too."""
    if isinstance(folder, Url):
        return folder.children()
    return {entry.name: entry.is_dir() for entry in folder.iterdir()}


def version_of(file: Location) -> Version:
    if isinstance(file, Url):
        return _object_version(file.info())
    # A copy can keep the time of modification, but not that of the last change of status.
    status = file.stat()
    return Version(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def versions(path: Location) -> dict[str, Version]:
    """Return the files at or below a path, by their relative names. That of a file is empty."""
    found = {"": version_of(path)} if path.is_file() else {}
    if isinstance(path, Url):
        return found | {key: _object_version(info) for key, info in path.objects().items()}
    seen = set()
    for folder, inner, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        for file in filter(Path.exists, (Path(folder, name) for name in names)):
            found[file.relative_to(path).as_posix()] = version_of(file)
    return found


def read_end(file: Location, count: int) -> bytes:
    """Read the last bytes of a file."""
    with file.open("rb") as opened:
        opened.seek(max(opened.seek(0, os.SEEK_END) - count, 0))
        return opened.read()


def remove(path: Location) -> None:
    """Remove a file, or a folder with all that is in it, if it is there."""
    if isinstance(path, Url):
        map_requests(path, lambda key: (path / key).unlink(), versions(path))
    elif path.is_dir() and not path.is_symlink():
        for inner, _, _ in os.walk(path):
            with suppress(OSError):  # An old store may have folders that are read-only.
                os.chmod(inner, 0o700)
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush(path: Location) -> None:
    """Write a local file or folder to the disk, so that no later rename can get there first."""
    if isinstance(path, Url):
        return
    with suppress(*[OSError] * path.is_dir()):  # Not every file system can do it for a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def map_requests(where: Location, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call a function for each item, and overlap the calls if they wait for a bucket."""
    if isinstance(where, Path):
        return list(map(function, items))
    with ThreadPoolExecutor(REQUESTS) as pool:
        return list(pool.map(function, items))


def explaining_errors(path: Location) -> AbstractContextManager[None]:
    """Explain a bucket's errors in a block where a library reads from it."""
    return path.explaining_errors() if isinstance(path, Url) else nullcontext()


@contextmanager
def zarr_store(path: Location) -> Iterator[Any]:
    """Give what zarr opens for a location, and explain a bucket's errors within the block."""
    if isinstance(path, Path):
        yield path
        return
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore

    with path.file_system() as fs:
        # Wrapped, it keeps its connections on fsspec's event loop, and any other loop can call it.
        store = FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), path=path.path)
    with path.explaining_errors():
        yield store


def _object_version(info: Mapping[str, Any]) -> Version:
    marks = (str(info[name]) for name in ("ETag", "LastModified", "generation") if name in info)
    return Version(info["size"], " ".join(marks))
