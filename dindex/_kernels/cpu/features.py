"""The program that checks the bags of many features, and finds their rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from dindex._core.dtypes import INT64, DType
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.programs import Context, FeaturesArg, Pointer
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import entry, kind_of, view
from dindex._kernels.cpu.segments import Offsets, plan_offsets


@dataclass(frozen=True, slots=True)
class FeatureRows:
    offsets: Offsets
    length_bytes: int
    kind: int
    drop: bool

    def __call__(
        self, context: Context, given: FeaturesArg, offsets: Pointer, rows: Pointer, ids: Pointer,
        runs: Pointer,
    ) -> tuple[int, int]:  # fmt: skip
        count, features, samples, values, lengths, edges = given
        _, total, longest = self.offsets(
            context, lengths, self.length_bytes, features * samples, UNBOUNDED, offsets
        )
        if total == count:
            find_rows = _row_finder(self.kind)
            inside = find_rows(features, samples, values, edges, offsets, rows, ids, runs)
            if not (inside or self.drop):
                raise Rejected
        return total, longest


def plan_features(values: DType, lengths: DType, drop: bool) -> FeatureRows:
    return FeatureRows(plan_offsets(lengths, False), lengths.itemsize, kind_of(values), drop)


@cache
def _row_finder(kind: int) -> Callable[..., bool]:
    def find_rows(
        features: int, samples: int, values: Memory, first_rows: Memory, borders: Memory,
        rows: Memory, ids: Memory, runs: Memory,
    ) -> bool:  # fmt: skip
        """Return whether every value is within its feature."""
        edges, offsets, all_inside = view(first_rows, INT64), view(borders, INT64), True
        for feature in range(features):
            first, size = edges[feature], edges[feature + 1] - edges[feature]
            for sample in range(samples):
                bag = feature * samples + sample
                view(runs, INT64)[sample * features + feature] = bag
                for at in range(offsets[bag], offsets[bag + 1]):
                    value = entry(values, kind, at)
                    inside = 0 <= value < size
                    view(rows, INT64)[at] = first + value if inside else edges[features]
                    view(ids, INT64)[at] = sample * features + feature if inside else -1
                    all_inside &= inside
        return all_inside

    return loop(find_rows)
