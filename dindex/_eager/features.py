"""The bags of many features, whose values name consecutive ranges of one table's rows."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from dindex._core.arrays import Array, device_of, namespace, to_host
from dindex._core.dtypes import INT64
from dindex._core.errors import IndexRangeError, Rejected
from dindex._core.programs import FeaturesArg, program_for
from dindex._core.segments import SegmentIndex
from dindex._eager.checks import first_true, flat
from dindex._eager.lengths import check_total, runs_of
from dindex._kernels import backend_of


class FeatureEntries(NamedTuple):
    """Checked entries, in arrays of their own. A dropped one has the table's length as its row."""

    rows: Array
    #: The bags as runs, feature by feature.
    by_feature: SegmentIndex
    #: The same bags as ids, which count sample by sample. A dropped entry has -1.
    by_sample: SegmentIndex


def feature_entries(
    values: Array, lengths: Array, edges: Array, names: Sequence[str], drop: bool
) -> FeatureEntries:
    """Check flat values, and their lengths with the axes (features, samples).

    ``edges`` has each feature's first row and then the table's length, as int64.
    """
    backend, (features, samples) = backend_of(values), lengths.shape
    values, lengths, count, bags = flat(values), flat(lengths), values.size, lengths.size
    # One allocation saves time. Each part starts at a multiple of 16 bytes.
    room, pointer = count + count % 2, backend.pointer
    memory = namespace(values).ndarray((2 * room + bags + 1,), INT64)
    rows, ids, offsets = memory[:count], memory[room : room + count], memory[2 * room :]
    given = FeaturesArg(count, features, samples, pointer(values), pointer(lengths), pointer(edges))
    program = program_for(
        device_of(memory), backend.plan_features, values.dtype, lengths.dtype, drop
    )
    try:
        total, longest = program(
            backend.context(), given, pointer(offsets), pointer(rows), pointer(ids)
        )
    except Rejected:
        check_total(values, runs_of(lengths).stop, count)
        _raise_outside(values, rows, offsets[::samples], edges, names)
    check_total(values, total, count)
    return FeatureEntries(
        rows,
        SegmentIndex(None, bags, True, False, True, (count,), offsets, 0, longest),
        SegmentIndex(ids, bags, False, drop, True, None, None, 0, longest),
    )


def _raise_outside(
    values: Array, rows: Array, starts: Array, edges: Array, names: Sequence[str]
) -> NoReturn:
    """Name the first value outside its feature. ``starts`` has where each feature's begin."""
    edges, at = to_host(edges), first_true(rows == edges[-1])
    if at is None:
        raise RuntimeError("the lengths changed while they were being read") from None
    k = bisect_right(to_host(starts), at) - 1
    size, noun = int(edges[k + 1] - edges[k]), f"in feature {names[k]!r}, value"
    raise IndexRangeError(int(values[at]), at, 0, size, noun) from None
