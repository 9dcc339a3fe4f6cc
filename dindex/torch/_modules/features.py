"""Check the bags of many features, whose values name consecutive ranges of one table's rows."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from dindex._core.arrays import Array, concrete, device_of, to_host
from dindex._core.errors import IndexRangeError, Rejected
from dindex._core.programs import FeaturesArg, Pointer, program_for
from dindex._core.segments import SegmentIndex
from dindex._eager.checks import as_int64, first_true
from dindex._eager.lengths import check_total, runs_of
from dindex._kernels import backend_of
from dindex.torch._tensors import INDEX_DTYPES, address_of, array_of


class Features(NamedTuple):
    names: Sequence[str]
    #: Each feature's first row and then the table's length, as int64 beside the values.
    edges: Array


class FeatureEntries(NamedTuple):
    """Checked entries. A dropped one has the table's length as its row, and the id -1."""

    #: Each value's row, as a tensor and as a view of that.
    rows: Tensor
    view: Array
    #: The bags as runs, feature by feature, and as ids, which count sample by sample.
    by_feature: SegmentIndex
    by_sample: SegmentIndex
    #: For each id, the number of its run.
    runs: Array


def feature_entries(
    values: Tensor, lengths: Tensor, features: Features, drop: bool
) -> FeatureEntries:
    """Check flat values, and lengths with the axes (features, samples), within ``running_on``."""
    values, lengths, edges = values.contiguous(), lengths.contiguous(), features.edges
    backend, count, bags = backend_of(edges), values.numel(), lengths.numel()
    # One allocation saves time. Each part starts at a multiple of 16 bytes.
    room, pointer = count + count % 2, backend.pointer
    last = 2 * room + bags + bags % 2
    memory = values.new_empty(last + bags + 1, dtype=torch.int64)
    whole = array_of(memory, "values")
    rows, ids = whole[:count], whole[room : room + count]
    runs, offsets = whole[2 * room : 2 * room + bags], whole[last:]
    given = FeaturesArg(
        count, len(features.names), lengths.shape[1], pointer_to(values, "values"),
        pointer_to(lengths, "lengths"), pointer(edges),
    )  # fmt: skip
    dtypes = INDEX_DTYPES[values.dtype], INDEX_DTYPES[lengths.dtype]
    program = program_for(device_of(edges), backend.plan_features, *dtypes, drop)
    try:
        total, longest = program(
            backend.context(), given, pointer(offsets), pointer(rows), pointer(ids), pointer(runs)
        )
    except Rejected:
        _raise_fault(array_of(values, "values"), array_of(lengths, "lengths"), features)
    check_total(rows, total, count)
    return FeatureEntries(
        memory[:count],
        rows,
        SegmentIndex(None, bags, True, False, True, (count,), offsets, 0, longest),
        SegmentIndex(ids, bags, False, drop, True),
        runs,
    )


def pointer_to(x: Tensor, name: str) -> Pointer:
    """Return where a tensor starts, or raise ``TypeError`` if it has no memory to be read."""
    if address := address_of(x):
        return Pointer(address)
    return backend_of(view := array_of(x, name)).pointer(view)


def _raise_fault(values: Array, lengths: Array, features: Features) -> NoReturn:
    """Name a bad length, or else the first value outside its feature."""
    values, lengths, edges = (concrete(to_host(x)) for x in (values, lengths, features.edges))
    runs, sizes = runs_of(lengths.ravel()), np.diff(concrete(edges))
    check_total(values, runs.stop, len(values))
    feature_of = np.repeat(np.arange(len(sizes)), np.diff(runs.offsets[:: lengths.shape[1]]))
    at = first_true((as_int64(values) < 0) | (as_int64(values) >= sizes[feature_of]))
    if at is None:
        raise RuntimeError("the values or lengths changed while they were being read") from None
    noun = f"in feature {features.names[feature_of[at]]!r}, value"
    raise IndexRangeError(int(values[at]), at, 0, int(sizes[feature_of[at]]), noun) from None
