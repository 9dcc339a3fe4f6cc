"""A path at which a result appears whole or not at all."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil
from dask.utils import format_bytes


class Destination:
    """Write to ``draft``, in a hidden folder beside the path, and then call ``publish``."""

    #: How the user allows a path to be replaced.
    OVERWRITE = "overwrite=True"

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.label = path
        self._path = path.resolve()
        self._overwrite = overwrite
        self._stem = f".{self._path.name}.partial."
        self._prefix = f"{self._stem}{socket.gethostname()}."
        self._folder = self._path.with_name(f"{self._prefix}{os.getpid()}")
        # The next draft of this process has the same folder, and no late writer may reach it.
        own = uuid.uuid4().hex[:12]
        self._alive = self._folder / f"alive-{own}"
        self.draft = self._folder / f"new-{own}"

    def __enter__(self) -> Self:
        if not self._path.parent.is_dir():
            raise self._refusal(errno.ENOENT, f"there is no folder {self._path.parent}")
        self.recover()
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
            raise self._refusal(
                errno.ENOSPC,
                f"{what} would take {format_bytes(nbytes)}; "
                f"the limit is the free space there, {format_bytes(free)}",
            )

    def publish(self) -> None:
        try:
            self._swap()
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            self._swap()  # Another process may have called ``recover`` between the renames.

    def _swap(self) -> None:
        self._check_replaceable()
        if self._path.exists() and self._path.is_dir() == self.draft.is_dir():
            shutil.copymode(self._path, self.draft)
        # A rename replaces only a file by a file; anything else must step aside first.
        if self._path.exists() and (self._path.is_dir() or self.draft.is_dir()):
            self._path.rename(self._folder / "old")
        self.draft.replace(self._path)

    def recover(self) -> None:
        """Put back what a process, on any machine, had moved aside when it was killed."""
        for folder in self._path.parent.glob(f"{glob.escape(self._stem)}*"):
            self._put_back(folder)

    def _check_replaceable(self) -> None:
        import zarr

        if self._path.is_dir():
            try:
                zarr.open(self._path, mode="r")
            except (OSError, ValueError):
                why = "a folder that is no Zarr store is never replaced"
                raise self._refusal(errno.EEXIST, why) from None
        elif self._path.exists() and not self._path.is_file():
            raise self._refusal(errno.EEXIST, "only a plain file or a Zarr store is ever replaced")
        if self._path.exists() and not self._overwrite:
            why = f"it already exists; pass {self.OVERWRITE} to replace it"
            raise self._refusal(errno.EEXIST, why)

    def _refusal(self, number: int, why: str) -> OSError:
        """Python picks the subclass by the number."""
        return OSError(number, why, str(self.label))

    def _clear_after_killed_jobs(self) -> None:
        for folder in self._path.parent.glob(f"{glob.escape(self._prefix)}*"):
            pid = folder.name.removeprefix(self._prefix)
            if pid.isdigit() and (folder == self._folder or not psutil.pid_exists(int(pid))):
                self._clear(folder)

    def _put_back(self, folder: Path) -> None:
        stopped_between_renames = os.path.exists(folder / "old") and any(folder.glob("new*"))
        if stopped_between_renames and not self._path.exists():
            try:
                (folder / "old").rename(self._path)
            except OSError:
                if not self._path.exists():  # Or else its process is alive, and was quicker.
                    raise

    def _clear(self, folder: Path) -> None:
        self._put_back(folder)
        # Only now may a late writer remove the draft, which that looks for.
        with suppress(OSError):
            for alive in folder.glob("alive*"):
                alive.unlink()
        for inner, _, _ in os.walk(folder):
            with suppress(OSError):  # An old store may have folders that are read-only.
                os.chmod(inner, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
