"""Replace a local file or folder by renaming a draft."""

from __future__ import annotations

import errno
import glob
import os
import shutil
from contextlib import suppress
from pathlib import Path

from dask.utils import format_bytes

from dindex._io.destinations.base import Destination
from dindex._io.locations import versions


class LocalDestination(Destination[Path]):
    """The hidden folder is ``.NAME.partial.OWNER``."""

    def check_space(self, nbytes: int, what: str) -> None:
        free = shutil.disk_usage(self._folder).free
        if self._resumable:  # A kept draft is either a part of the result, or is removed first.
            free += sum(version.size for version in versions(self._folder).values())
        if nbytes > free:
            raise self._refusal(
                errno.ENOSPC,
                f"{what} would take {format_bytes(nbytes)}; "
                f"the limit is the free space there, {format_bytes(free)}",
            )

    def find_published(self) -> Path:
        for folder in self._folders().values():
            self._put_back(folder)
        return self._path

    def _folder_of(self, owner: str) -> Path:
        return self._path.with_name(f".{self._path.name}.partial.{owner}")

    def _folders(self) -> dict[str, Path]:
        stem = self._folder_of("").name
        found = self._path.parent.glob(f"{glob.escape(stem)}*")
        return {folder.name.removeprefix(stem): folder for folder in found}

    def _prepare(self) -> None:
        if not self._path.parent.is_dir():
            raise self._refusal(errno.ENOENT, f"there is no folder {self._path.parent}")
        self.find_published()

    def _make_folder(self) -> None:
        self._folder.mkdir(exist_ok=self._resumable)

    def _replace(self) -> None:
        try:
            self._swap()
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            self._swap()  # Another process may have put the old one back between the renames.

    def _swap(self) -> None:
        self._check_replaceable()
        draft = self.draft
        if self._path.exists() and self._path.is_dir() == draft.is_dir():
            shutil.copymode(self._path, draft)
        # A rename replaces only a file by a file; anything else must step aside first.
        if self._path.exists() and (self._path.is_dir() or draft.is_dir()):
            self._path.rename(self._folder / "old")
        draft.replace(self._path)

    def _put_back(self, folder: Path) -> bool:
        stopped_between_renames = os.path.exists(folder / "old") and any(folder.glob("new*"))
        if stopped_between_renames and not self._path.exists():
            try:
                (folder / "old").rename(self._path)
            except OSError:
                if not self._path.exists():  # Or else its process is alive, and was quicker.
                    raise
        return True

    def _remove_if_empty(self, folder: Path) -> None:
        with suppress(OSError):
            folder.rmdir()
