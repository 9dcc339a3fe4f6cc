"""A path at which a result appears whole or not at all."""

from __future__ import annotations

import glob
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
import zarr
from dask.utils import format_bytes

from dindex._cli.failures import JobError, naming


class Destination:
    """Write to ``draft``, in a hidden folder beside the path, and then call ``publish``."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.label = path
        self._path = path.resolve()
        self._overwrite = overwrite
        self._prefix = f".{self._path.name}.partial.{socket.gethostname()}."
        self._folder = self._path.with_name(f"{self._prefix}{os.getpid()}")
        self._alive = self._folder / "alive"
        self.draft = self._folder / "new"

    def __enter__(self) -> Self:
        with naming(self.label):
            if not self._path.parent.is_dir():
                raise FileNotFoundError(f"there is no folder {self._path.parent}")
            self._clear_after_killed_jobs()
            self._check_replaceable()
            self._folder.mkdir()
            self._alive.touch()
        return self

    def __exit__(self, *_: object) -> None:
        self._clear(self._folder)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For workers. On a joined cluster a write can outlast its job, and remake the draft."""
        try:
            yield
        finally:
            if not self._alive.exists():
                shutil.rmtree(self.draft, ignore_errors=True)
                with suppress(OSError):
                    self._folder.rmdir()
                raise FileNotFoundError(f"{self._folder} is gone, or this worker cannot see it")

    def check_room(self, nbytes: int, what: str) -> None:
        free = shutil.disk_usage(self._folder).free
        if nbytes > free:
            raise JobError(
                f"{self.label}: {what} would take {format_bytes(nbytes)}; "
                f"the limit is the free space there, {format_bytes(free)}"
            )

    def publish(self) -> None:
        with naming(self.label):
            self._check_replaceable()
            if self._path.exists() and self._path.is_dir() == self.draft.is_dir():
                shutil.copymode(self._path, self.draft)
            # A rename replaces only a file by a file; anything else must step aside first.
            if self._path.exists() and (self._path.is_dir() or self.draft.is_dir()):
                self._path.rename(self._folder / "old")
            self.draft.replace(self._path)

    def _check_replaceable(self) -> None:
        if self._path.is_dir():
            try:
                zarr.open(self._path, mode="r")
            except (OSError, ValueError):
                raise FileExistsError("a folder that is no Zarr store is never replaced") from None
        elif self._path.exists() and not self._path.is_file():
            raise FileExistsError("only a plain file or a Zarr store is ever replaced")
        if self._path.exists() and not self._overwrite:
            raise FileExistsError("it already exists; pass --overwrite to replace it")

    def _clear_after_killed_jobs(self) -> None:
        for folder in self._path.parent.glob(f"{glob.escape(self._prefix)}*"):
            pid = folder.name.removeprefix(self._prefix)
            if pid.isdigit() and (folder == self._folder or not psutil.pid_exists(int(pid))):
                self._clear(folder)

    def _clear(self, folder: Path) -> None:
        stopped_between_renames = (folder / "old").exists() and (folder / "new").exists()
        if stopped_between_renames and not self._path.exists():
            (folder / "old").rename(self._path)
        # Only now may a late writer remove the draft, which the test above looks for.
        with suppress(OSError):
            (folder / self._alive.name).unlink()
        for inner, _, _ in os.walk(folder):
            with suppress(OSError):  # An old store may have folders that are read-only.
                os.chmod(inner, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
