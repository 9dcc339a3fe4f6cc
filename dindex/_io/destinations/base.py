"""A path at which a result appears whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import re
import socket
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, Self, TypeVar

import psutil

from dindex._io.locations import children, flush, remove, versions, zarr_store
from dindex._io.urls import Url

L = TypeVar("L", Path, Url)

#: Stands in place of the host and the process id in the name of a folder whose draft is kept.
KEPT = "resume"
#: The files of a folder of Parquet parts, with the notes that Spark and Dask put beside them.
_PART = re.compile(r".*\.(parquet|pq|crc)|_SUCCESS|_(common_)?metadata")


class Destination(ABC, Generic[L]):
    """Write to ``draft``, in a hidden folder beside the path, and then call ``publish``.

    Parameters
    ----------
    overwrite_flag
        How the user allows a path to be replaced.
    as_parts
        Whether the result is a folder of Parquet parts, which may replace another such folder.
    resumable
        Whether the draft outlives a job that stops, once ``keep`` has been called.
    """

    def __init__(
        self,
        path: L,
        overwrite: bool,
        *,
        overwrite_flag: str = "overwrite=True",
        as_parts: bool = False,
        resumable: bool = False,
    ) -> None:
        self._label = str(path)
        self._path: L = path.resolve()
        self._overwrite, self._overwrite_flag = overwrite, overwrite_flag
        self._as_parts, self._resumable = as_parts, resumable
        owner = KEPT if resumable else f"{socket.gethostname()}.{os.getpid()}"
        self._folder: L = self._folder_of(owner)
        # The next draft of this process has the same folder, and no late writer may reach it.
        self._id = uuid.uuid4().hex[:12]
        self._alive: L = self._folder / f"alive-{self._id}"
        self._is_published = False

    @property
    def draft(self) -> L:
        return self._folder / f"new-{self._id}"

    @property
    def _record(self) -> L:
        return self._folder / f"job-{self._id}"

    def __enter__(self) -> Self:
        self._prepare()
        self._clear_after_killed_jobs()
        self._check_replaceable()
        if self._resumable:
            self._take_over()
        self._make_folder()
        process = psutil.Process()
        owner = socket.gethostname(), process.pid, process.create_time()
        self._alive.write_bytes(json.dumps(owner).encode())
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # What cannot be removed now is left to the next job.
            if self._resumable and not self._is_published:
                if not self._alive.exists():
                    return
                if self._entries(self._folder, "job-"):
                    self._put_back(self._folder)
                    self._alive.unlink()
                    return
            self._clear(self._folder)
            # If the folder holds an unfinished replacement, any other job may now finish that.
            self._alive.unlink(missing_ok=True)
            if self._is_published and not self._is_in_use(kept := self._folder_of(KEPT)):
                self._clear(kept)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Guard a worker's write, which on a joined cluster can outlast its job."""
        try:
            yield
        finally:
            if not self._alive.exists():
                if not self._record.exists():
                    remove(self.draft)
                    self._remove_if_empty(self._folder)
                raise FileNotFoundError(f"{self._folder} is gone, or this worker cannot see it")

    def publish(self) -> None:
        """Put the draft in place of whatever is at the path."""
        if not self._alive.exists():
            raise self._refusal(errno.ENOENT, "another job has taken or removed its draft")
        self._replace()
        self._is_published = True

    def kept_record(self) -> tuple[str, bytes] | None:
        """Return the id and the record of the draft that an earlier job has kept, if any."""
        for record in self._entries(self._folder, "job-"):
            return record.name.removeprefix("job-"), record.read_bytes()
        return None

    def adopt(self, draft_id: str) -> None:
        """Go on with a kept draft, in place of a new one."""
        self._id = draft_id

    def keep(self, record: bytes) -> None:
        """Keep the draft from now on, with a record of its job, and remove any earlier draft."""
        for prefix in "job-", "new-", "old":
            for entry in self._entries(self._folder, prefix):
                if entry not in (self._record, self.draft):
                    remove(entry)
        if not self._record.exists():
            self._record.write_bytes(record)
            flush(self._record)

    @abstractmethod
    def check_space(self, nbytes: int, what: str) -> None:
        """Refuse a result that is too large for the place."""

    @abstractmethod
    def find_published(self) -> L:
        """Return where the last whole result can be read, even if a replacement was cut short."""

    @abstractmethod
    def _folder_of(self, owner: str) -> L:
        """Return the hidden folder for the drafts of an owner."""

    @abstractmethod
    def _folders(self) -> dict[str, L]:
        """Return the hidden folders that exist, by their owners."""

    @abstractmethod
    def _prepare(self) -> None:
        """Refuse a place that cannot be written, and finish or undo a replacement cut short."""

    @abstractmethod
    def _make_folder(self) -> None: ...

    @abstractmethod
    def _replace(self) -> None: ...

    @abstractmethod
    def _put_back(self, folder: L) -> bool:
        """Undo a folder's unfinished replacement. Return False if the folder is needed for it."""

    @abstractmethod
    def _remove_if_empty(self, folder: L) -> None: ...

    def _exists(self) -> bool:
        return self._path.exists()

    def _check_replaceable(self) -> None:
        if not self._exists():
            return
        if self._path.is_dir():
            if not (self._as_parts and self._holds_only_parts()) and not self._is_zarr():
                kind = "holds more than Parquet parts" if self._as_parts else "is no Zarr store"
                raise self._refusal(errno.EEXIST, f"a folder that {kind} is never replaced")
        elif not self._path.is_file():
            raise self._refusal(errno.EEXIST, "only a plain file or a Zarr store is ever replaced")
        if not self._overwrite:
            why = f"it already exists; pass {self._overwrite_flag} to replace it"
            raise self._refusal(errno.EEXIST, why)

    def _holds_only_parts(self) -> bool:
        return all(_PART.fullmatch(key.rpartition("/")[2]) for key in versions(self._path))

    def _is_zarr(self) -> bool:
        import zarr

        with suppress(FileNotFoundError, ValueError), zarr_store(self._path) as store:
            zarr.open(store, mode="r")
            return True
        return False

    def _refusal(self, number: int, why: str) -> OSError:
        """Make the subclass of ``OSError`` that goes with an error number."""
        return OSError(number, why, self._label)

    def _clear_after_killed_jobs(self) -> None:
        for owner, folder in self._folders().items():
            host, _, pid = owner.rpartition(".")
            is_local = host == socket.gethostname() and pid.isdigit()
            if is_local and (folder == self._folder or not psutil.pid_exists(int(pid))):
                self._clear(folder)

    def _take_over(self) -> None:
        if self._is_in_use(self._folder):
            raise self._refusal(errno.EBUSY, "another job on this machine is writing its draft")
        # A job on another machine may be alive too. Without its mark, it stops at its next write.
        for alive in self._entries(self._folder, "alive"):
            remove(alive)

    def _is_in_use(self, folder: L) -> bool:
        """Tell whether another process on this machine is working in a hidden folder."""
        for alive in self._entries(folder, "alive"):
            with suppress(FileNotFoundError, ValueError, psutil.Error):
                host, pid, started = json.loads(alive.read_bytes())
                if host == socket.gethostname() and pid != os.getpid():
                    process = psutil.Process(pid)
                    is_same = abs(process.create_time() - started) < 2
                    if is_same and process.status() != psutil.STATUS_ZOMBIE:
                        return True
        return False

    def _clear(self, folder: L) -> None:
        if self._put_back(folder):
            # Only now may a late writer remove the draft, which an undoing looks for.
            with suppress(OSError):
                for entry in self._entries(folder, ("alive", "job-")):
                    entry.unlink()
            remove(folder)

    def _entries(self, folder: L, prefix: str | tuple[str, ...]) -> list[L]:
        with suppress(FileNotFoundError):
            if folder.is_dir():
                return [folder / name for name in children(folder) if name.startswith(prefix)]
        return []
