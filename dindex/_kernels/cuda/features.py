"""The program that checks the bags of many features, and finds their rows, with one wait."""

from dataclasses import dataclass

from dindex._core.dtypes import DType
from dindex._core.errors import UNBOUNDED
from dindex._core.programs import NULL, Context, FeaturesArg, Pointer
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import Kernel, load
from dindex._kernels.cuda.offsets import BLOCK, Offsets, plan_offsets
from dindex._kernels.cuda.status import runs_flag


@dataclass(frozen=True, slots=True)
class FeatureRows:
    offsets: Offsets
    length_bytes: int
    drop: bool
    kernel: Kernel[int, int, int, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer]

    def __call__(
        self, context: Context, given: FeaturesArg, offsets: Pointer, rows: Pointer, ids: Pointer,
        runs: Pointer,
    ) -> tuple[int, int]:  # fmt: skip
        count, features, samples, values, lengths, edges = given
        stream, flag, bags = context.stream, runs_flag(), features * samples
        _memory, sums = context.allocate(8 * BLOCK)
        self.offsets.launch(
            stream, lengths, self.length_bytes, bags, UNBOUNDED, offsets, sums, flag.status
        )
        if bags:
            status = NULL if self.drop else flag.status
            self.kernel(
                stream, max(count, bags), count, features, samples, values, edges, offsets, rows,
                ids, runs, status,
            )  # fmt: skip
        return flag.wait_for_runs(stream)[1:]


def plan_features(values: DType, lengths: DType, drop: bool) -> FeatureRows:
    kernel = load(signatures.features, {"Value": values})
    return FeatureRows(plan_offsets(lengths, False), lengths.itemsize, drop, kernel)
