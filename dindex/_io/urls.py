"""An object or a prefix in a bucket, with the methods of ``pathlib.Path`` that dindex needs.

fsspec makes the requests, pages the listings and retries passing errors. Each error that leaves
this module names its URL and its cause, and holds no secret.
"""

from __future__ import annotations

import errno
import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import IO, Any

from dindex._io.redaction import redacted, secrets_of_options

#: The package that serves each protocol.
BACK_ENDS = {"s3": "s3fs", "gs": "gcsfs"}
#: The packages whose errors come from a store, and not from the format that is being read.
_CLIENTS = {*BACK_ENDS.values(), "aiobotocore", "aiohttp", "botocore", "google"}
_NO_CREDENTIALS = ("NoCredentialsError", "DefaultCredentialsError")
NO_BUCKET = "no such bucket"
#: The most objects that GCS joins in one request.
_GCS_COMPOSE_LIMIT = 32


@dataclass(frozen=True, order=True)
class Url:
    protocol: str
    #: The bucket and the key, with no slash at either end.
    path: str
    #: For fsspec. Dask shows the ``repr`` of a task's arguments, so they are left out of it.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.protocol}://{self.path}"

    def __truediv__(self, name: str) -> Url:
        return replace(self, path=f"{self.path}/{name}") if name else self

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.path.split("/"))

    @property
    def parent(self) -> Url:
        return replace(self, path=self.path.rpartition("/")[0] or self.path)

    @property
    def parents(self) -> tuple[Url, ...]:
        return (self.parent, *self.parent.parents) if "/" in self.path else ()

    def absolute(self) -> Url:
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def lacks_bucket(self) -> bool:
        """Tell whether the bucket is known to be missing. GCS answers for that as for a key."""
        with suppress(OSError):  # The right to use a prefix is no right to ask about its bucket.
            return not replace(self, path=self.parts[0]).exists()
        return False

    def children(self) -> dict[str, bool]:
        """Return the names directly below a prefix, and whether each is a prefix too."""
        with self.file_system() as fs:
            return {
                x: info["type"] == "directory" for x, info in self._below(fs.ls(self.path, True))
            }

    def objects(self) -> dict[str, dict[str, Any]]:
        """Return fsspec's details of all objects below a prefix, by the rest of their keys."""
        with self.file_system() as fs:
            return dict(self._below(list(fs.find(self.path, detail=True).values())))

    def info(self) -> dict[str, Any]:
        with self.file_system() as fs:
            return fs.info(self.path)

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        with self.file_system() as fs:
            return fs.cat_file(self.path, start=start, end=end)

    def write_bytes(self, data: bytes) -> None:
        with self.file_system() as fs:
            fs.pipe_file(self.path, data)

    @contextmanager
    def open(self, mode: str) -> Iterator[IO[bytes]]:
        with self.file_system() as fs:
            # Arrow asks for exactly the bytes that it needs.
            file = fs.open(self.path, mode, cache_type="none")
        with self.explaining_errors(), file:
            yield file

    def unlink(self, missing_ok: bool = True) -> None:
        # ``rm`` would take a key with * or [ in it for a pattern.
        with suppress(FileNotFoundError), self.file_system() as fs:
            fs.rm_file(self.path)

    def copy_from(self, source: Url) -> None:
        """Have the store copy an object. The copy appears whole or not at all."""
        with self.file_system() as fs:
            fs.cp_file(source.path, self.path)

    def join_from(self, sources: list[Url]) -> None:
        """Have the store concatenate objects, of which all but the last have 5 MiB or more."""
        paths = [x.path for x in sources]
        most = _GCS_COMPOSE_LIMIT if self.protocol == "gs" else len(paths)
        with self.file_system() as fs:
            while len(paths) > most:
                fs.merge(self.path, paths[:most])
                paths[:most] = [self.path]
            fs.merge(self.path, paths)

    @contextmanager
    def file_system(self) -> Iterator[Any]:
        """Give fsspec's file system, and explain whatever goes wrong with it."""
        import fsspec

        try:
            importlib.import_module(back_end := BACK_ENDS[self.protocol])
        except ImportError as error:
            raise ImportError(
                f"{self.protocol}:// needs the package {back_end} here and on every worker: "
                "pip install 'dindex[cloud]'"
            ) from error
        try:
            # Other processes write to the same prefixes, so a cached listing would be stale.
            yield fsspec.filesystem(self.protocol, **{**self.options, "use_listings_cache": False})
        except Exception as error:
            raise self._explained(error) from None

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Explain the store's errors in a block where zarr or Arrow may also raise their own."""
        try:
            yield
        except Exception as error:
            is_new = isinstance(error, OSError) and not error.filename
            if is_new or type(error).__module__.partition(".")[0] in _CLIENTS:
                raise self._explained(error) from None
            raise

    def _type(self) -> str | None:
        try:
            return self.info()["type"]
        except FileNotFoundError as error:
            if error.strerror == NO_BUCKET:
                raise
            return None

    def _below(self, listing: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
        for info in listing:
            # Consoles and Hadoop stand for a folder by an empty object with such a name.
            is_placeholder = not info["size"] and info["name"].endswith(("/", "_$folder$"))
            if not is_placeholder and info["name"].startswith(f"{self.path}/"):
                yield info["name"].removeprefix(f"{self.path}/"), info

    def _explained(self, error: Exception) -> OSError:
        text = str(error.strerror if isinstance(error, OSError) and error.strerror else error)
        # With no credentials gcsfs goes on anonymously, and it raises no PermissionError.
        is_unauthorized = getattr(error, "code", None) == HTTPStatus.UNAUTHORIZED
        if isinstance(error, FileNotFoundError):
            number, why = errno.ENOENT, NO_BUCKET if "bucket does not" in text else "no such key"
        elif type(error).__name__ in _NO_CREDENTIALS or "Anonymous caller" in text:
            number, why = errno.EACCES, "no credentials were found for it"
        elif isinstance(error, PermissionError) or is_unauthorized or text.startswith("Forbidden"):
            number, why = errno.EACCES, f"access denied ({self._redacted(text)})"
        else:
            number, why = errno.EIO, self._redacted(text) or type(error).__name__
        return OSError(number, why, str(self))

    def _redacted(self, text: str) -> str:
        variables = {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
        return redacted(text, secrets_of_options({**variables, **self.options}))
