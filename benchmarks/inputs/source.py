"""Random arrays, made on the device when a row first asks and shared within its group."""

import math
import zlib
from collections.abc import Callable
from typing import Any

from benchmarks.harness import Array, Device


def power_law(xp: Any, random: Any, count: int, limit: int, skew: float) -> Array:
    """Draw int64 ids below ``limit``, whose shares fall as their rank to the power ``-skew``.

    The ranks are shuffled, so that the common ids are not neighbours.
    """
    u = random.random(count)
    if skew == 1:
        ranks = xp.exp(u * math.log(limit))
    else:
        ranks = (1 + u * ((limit + 1) ** (1 - skew) - 1)) ** (1 / (1 - skew))
    # The modulus guards against a rank that rounds up past the last.
    return xp.argsort(random.random(limit))[(ranks.astype("int64") - 1) % limit]


class Source:
    """Each array follows from the seed and its own name, whichever rows were selected."""

    def __init__(self, device: Device, seed: int) -> None:
        self.xp = device.xp
        self._seed = seed
        self._kept: dict[str, Array] = {}

    def normal(self, name: str, *shape: int, room: int = 0) -> Array:
        """Return float32 values: the start of ``room`` of them, which other shapes can share."""
        size = math.prod(shape)
        room = max(room, size)
        pool = self._once(
            f"{name} {room}", lambda random: random.standard_normal(room, dtype="float32")
        )
        return pool[:size].reshape(shape)

    def uniform(self, name: str, limit: int, *shape: int) -> Array:
        """Return int64 values below ``limit``."""

        def draw(random: Any) -> Array:
            return (random.random(math.prod(shape)) * limit).astype("int64").reshape(shape) % limit

        return self._once(f"{name} {limit} {shape}", draw)

    def skewed(self, name: str, limit: int, count: int, skew: float) -> Array:
        """Return unsorted int64 ids below ``limit`` that follow a power law."""
        return self._once(
            f"{name} {limit} {count} {skew}",
            lambda random: power_law(self.xp, random, count, limit, skew),
        )

    def distinct(self, name: str, limit: int, count: int) -> Array:
        """Return int64 ids below ``limit`` of which no two are equal."""
        order = self._once(f"{name} {limit}", lambda random: self.xp.argsort(random.random(limit)))
        return order[:count]

    def lengths(self, name: str, count: int, longest: int) -> Array:
        """Return int64 lengths from 1 to ``longest``, more short than long: a third on average."""

        def draw(random: Any) -> Array:
            u = random.random(count)
            return (u * u * longest).astype("int64") % longest + 1

        return self._once(f"{name} {count} {longest}", draw)

    def _once(self, key: str, draw: Callable[[Any], Array]) -> Array:
        if key not in self._kept:
            seed = zlib.crc32(f"{self._seed} {key}".encode())
            self._kept[key] = draw(self.xp.random.default_rng(seed))
        return self._kept[key]
