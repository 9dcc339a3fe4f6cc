"""Places at which a result appears whole or not at all."""

from pathlib import Path
from typing import Any

from dindex._io.destinations.base import Destination
from dindex._io.destinations.bucket import BucketDestination
from dindex._io.destinations.local import LocalDestination
from dindex._io.locations import Location

__all__ = ["Destination", "destination_for"]


def destination_for(path: Location, overwrite: bool, **options: Any) -> Destination:
    """Choose the kind of destination that suits a location."""
    if isinstance(path, Path):
        return LocalDestination(path, overwrite, **options)
    return BucketDestination(path, overwrite, **options)
