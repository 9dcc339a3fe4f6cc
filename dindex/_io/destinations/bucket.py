"""Replace an object, or all objects below a prefix, in a store that has no rename.

One object is copied over the old one, which is atomic. For a prefix, a commit record first says
that the draft is whole and which objects it replaces. Then the old output is made unreadable, its
objects are deleted, the new ones are copied, and the output is made readable. A later job can
repeat those steps from the record.
"""

from __future__ import annotations

import errno
import json
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import dask
from dask.utils import format_bytes, parse_bytes

from dindex._io.destinations.base import KEPT, Destination
from dindex._io.locations import Version, children, map_requests, versions
from dindex._io.urls import NO_BUCKET, Url

#: While this part is in a folder, no reader of Parquet opens the folder. It sorts before the rest.
MARKER = "0-incomplete.parquet"
_MARKER_TEXT = b"dindex is replacing this folder. If it was stopped, its next job will finish.\n"
_COMMIT = "commit.json"
#: Without these, no Zarr array or group opens.
_ZARR_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}
#: Half a million chunks of the usual size. A larger result comes from a stray id.
_LARGEST = "64 TiB"


class _Commit(NamedTuple):
    draft: str
    as_parts: bool
    #: The objects to delete.
    old: dict[str, Version]
    #: The sizes of the objects to copy.
    new: dict[str, int]


class BucketDestination(Destination[Url]):
    """The hidden folder is ``.NAME.partial/OWNER``, so that finding it lists nothing else."""

    def check_space(self, nbytes: int, what: str) -> None:
        limit = parse_bytes(dask.config.get("dindex.max-bucket-bytes", _LARGEST))
        if nbytes > limit:
            raise self._refusal(
                errno.EFBIG,
                f"{what} would take {format_bytes(nbytes)}; the limit in a bucket is "
                f"{format_bytes(limit)}, unless DASK_DINDEX__MAX_BUCKET_BYTES sets another",
            )

    def find_published(self) -> Url:
        # A reader may have no right to write, so it reads the committed draft where it is.
        for folder in self._folders().values():
            if (commit := _read_commit(folder)) and commit.old:
                return folder / commit.draft
        return self._path

    def _folder_of(self, owner: str) -> Url:
        return self._path.parent / f".{self._path.name}.partial" / owner

    def _folders(self) -> dict[str, Url]:
        with suppress(FileNotFoundError):
            if (root := self._folder_of("")).is_dir():
                return {owner: root / owner for owner in children(root)}
        return {}

    def _prepare(self) -> None:
        if not self._path.parents:
            raise self._refusal(errno.EINVAL, "it is a whole bucket; add a name within it")
        for owner, folder in self._folders().items():
            if (commit := _read_commit(folder)) and not self._is_in_use(folder):
                is_new = not commit.old and not self._is_readable(commit)
                # An output that no reader has seen must not stop its own command's next run.
                self._overwrite |= self._carry_out(commit, folder) and is_new
                if not (owner == KEPT and self._resumable and self._overwrite):
                    self._clear(folder)

    def _make_folder(self) -> None:
        # A prefix needs no making. A job that may not delete would fail only at its very end.
        try:
            (probe := self._folder / "probe").write_bytes(b"")
        except FileNotFoundError:
            raise self._refusal(errno.ENOENT, NO_BUCKET) from None
        probe.unlink()

    def _exists(self) -> bool:
        return self._path.is_file() or (self._path.is_dir() and bool(versions(self._path)))

    def _replace(self) -> None:
        self._check_replaceable()
        folder = self._folder
        old, new = versions(self._path), versions(self.draft)
        if old.keys() <= new.keys() == {""}:
            self._path.copy_from(self.draft)
            return
        commit = _Commit(self.draft.name, self._as_parts, old, {k: v.size for k, v in new.items()})
        (record := folder / _COMMIT).write_bytes(json.dumps(commit._asdict()).encode())
        try:
            # Each writes its record before it looks for another, so two never both go on.
            if any(x != folder and (x / _COMMIT).exists() for x in self._folders().values()):
                record.unlink()
                raise self._refusal(errno.EBUSY, "another job is replacing it")
            if not self._carry_out(commit, folder):
                raise self._refusal(errno.EBUSY, "something else is writing to it")
        except OSError as error:
            is_undone = error.errno == errno.EBUSY
            with suppress(OSError):
                is_undone = is_undone or self._withdraw(commit, record)
            if is_undone:
                raise
            why = f"{error.strerror}; the result is whole, and the next job will put it in place"
            raise self._refusal(error.errno or errno.EIO, why) from None

    def _withdraw(self, commit: _Commit, record: Url) -> bool:
        """Take a commit back if no object of the old output is gone yet, and no new one there."""
        present = versions(self._path)
        if MARKER not in commit.old:
            present.pop(MARKER, None)
        if present != commit.old:
            return False
        if MARKER not in commit.old and (self._path / MARKER).exists():
            (self._path / MARKER).unlink()
        record.unlink()
        return True

    def _carry_out(self, commit: _Commit, folder: Url) -> bool:
        """Take the steps of a commit that are left, unless its draft or the output has changed."""
        path, draft = self._path, folder / commit.draft
        present = {key: x for key, x in versions(path).items() if key != MARKER}
        stale = {key for key, version in present.items() if commit.old.get(key) == version}
        is_ours = all(key in stale or commit.new.get(key) == x.size for key, x in present.items())
        if is_intact := is_ours and versions(draft).keys() == commit.new.keys():
            if commit.as_parts:
                (path / MARKER).write_bytes(_MARKER_TEXT)
            if stale:
                for keys in _metadata_first(stale | set(filter(_is_metadata, present))):
                    map_requests(path, lambda key: (path / key).unlink(), keys)
            for keys in reversed(_metadata_first(commit.new)):
                map_requests(path, lambda key: (path / key).copy_from(draft / key), keys)
            (path / MARKER).unlink()
        (folder / _COMMIT).unlink()
        return is_intact

    def _is_readable(self, commit: _Commit) -> bool:
        present = versions(self._path)
        return MARKER not in present and present.keys() >= commit.new.keys()

    def _put_back(self, folder: Url) -> bool:
        return not (folder / _COMMIT).exists()

    def _remove_if_empty(self, folder: Url) -> None:
        """Do nothing, as a prefix goes with its last object."""


def _read_commit(folder: Url) -> _Commit | None:
    try:
        commit = _Commit(**json.loads((folder / _COMMIT).read_bytes()))
    except FileNotFoundError:
        return None
    return commit._replace(old={key: Version(*version) for key, version in commit.old.items()})


def _is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] in _ZARR_METADATA


def _metadata_first(keys: Collection[str]) -> list[list[str]]:
    """Split keys into the metadata of a Zarr store's root, that of its members, and the rest."""
    return [
        [key for key in keys if key in _ZARR_METADATA],
        [key for key in keys if _is_metadata(key) and key not in _ZARR_METADATA],
        [key for key in keys if not _is_metadata(key)],
    ]
