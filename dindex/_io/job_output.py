"""The output of a job: its format, its draft, and errors in the command's words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from dindex._io.destinations import destination_for
from dindex._io.errors import naming
from dindex._io.locations import Location, locate, versions
from dindex._io.resuming import ResumeState


class JobOutput:
    """Write to ``draft`` within a ``with`` block, and then call ``publish``."""

    def __init__(self, name: str, overwrite: bool, resume: bool = False) -> None:
        with naming(name):
            self.path = locate(name)
        self.is_zarr, self.is_npy = self.path.suffix == ".zarr", self.path.suffix == ".npy"
        self.is_parquet = self.path.suffix.lower() in (".parquet", ".pq")
        #: Whether it is a folder of Parquet parts.
        self.as_parts = self.is_parquet and name.endswith("/")
        with naming(self):
            self._destination = destination_for(
                self.path,
                overwrite,
                overwrite_flag="--overwrite",
                as_parts=self.as_parts,
                resumable=resume,
            )
        self.resume = ResumeState(self._destination) if resume else None

    def __str__(self) -> str:
        return f"{self.path}{'/' * self.as_parts}"

    def __enter__(self) -> Self:
        with naming(self):
            self._destination.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._destination.__exit__(*details)

    @property
    def draft(self) -> Location:
        return self._destination.draft

    def restore(self) -> None:
        """Put back a local output that a killed job had moved aside."""
        if isinstance(self.path, Path):
            with naming(self):
                self._destination.find_published()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Guard a worker's write to the draft."""
        with naming(self), self._destination.writing():
            yield

    def check_space(self, nbytes: int, what: str) -> None:
        with naming(self):
            self._destination.check_space(nbytes, what)

    def written_bytes(self) -> int:
        with naming(self):
            return sum(version.size for version in versions(self.draft).values())

    def publish(self) -> None:
        with naming(self):
            self._destination.publish()
