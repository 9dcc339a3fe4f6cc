"""Decide whether a job may go on with the draft that an earlier job has kept."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from dindex._io.destinations import Destination
from dindex._io.locations import Location, map_requests, versions


class ResumeState:
    """A draft is kept with a record of its command, and of the versions of its inputs' files."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._job: dict[str, str] = {}
        #: What first passes over the inputs have found, such as the number of segments.
        self.found: dict[str, int] = {}
        #: The chunks that were taken over, and all chunks.
        self.reused = self.total = 0

    def begin(
        self, command: Mapping[str, Any], inputs: Mapping[str, Sequence[Location]]
    ) -> str | None:
        """Adopt a kept draft of the same job. If there is one of another, return what differs."""
        self._job = {name: repr(value) for name, value in command.items()}
        self._job |= {f"the input {spec}": _digest(paths) for spec, paths in inputs.items()}
        if not (kept := self._destination.kept_record()):
            return None
        try:
            record = json.loads(kept[1])
            earlier, found = dict(record["job"]), dict(record["found"])
        except (KeyError, TypeError, ValueError):
            return "its record is damaged"
        for name in self._job | earlier:
            if self._job.get(name) != earlier.get(name):
                return f"{name} has changed"
        self._destination.adopt(kept[0])
        self.found = found
        return None

    def keep_draft(self) -> None:
        """Record the job, so that its draft stays if it stops. Any other draft is removed."""
        self._destination.keep(json.dumps({"job": self._job, "found": self.found}).encode())


def _digest(paths: Sequence[Location]) -> str:
    listings = map_requests(paths[0], versions, paths)
    # The path as it was typed holds the partition keys, which a link can change on its own.
    described = [
        (str(path), str(path.resolve()), sorted(x.items()))
        for path, x in zip(paths, listings, strict=True)
    ]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
