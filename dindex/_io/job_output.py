"""The path of a job's output, with refusals in the command's words."""

from typing import Self

from dindex._io import destination
from dindex._io.errors import naming


class Destination(destination.Destination):
    OVERWRITE = "--overwrite"

    def __enter__(self) -> Self:
        with naming(self.label):
            return super().__enter__()

    def check_room(self, nbytes: int, what: str) -> None:
        with naming(self.label):
            super().check_room(nbytes, what)

    def publish(self) -> None:
        with naming(self.label):
            super().publish()
