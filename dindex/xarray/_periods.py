"""Preparing the ids and the result's chunks of a resample, whose groups are consecutive periods."""

from typing import Any

import numpy as np

from dindex._core.arrays import is_lazy

#: Data in up to twice as many chunks has its result cut wherever the data is.
_RESULT_CHUNKS = 32
#: Reading so much takes about as long as building and scheduling the tasks that it saves.
_MERGED_BYTES = 8 << 20


def keep_ascending(ids: Any, size: int) -> Any:
    """Drop the last elements by the id ``size`` in place of -1, as after an incomplete season.

    Ids that ascend let a slice of a lazy result read only the chunks that it needs.
    """
    if not isinstance(ids, np.ndarray) or ids.ndim != 1 or not ids.size or ids[-1] >= 0:
        return ids
    return np.where(np.logical_and.accumulate(ids[::-1] < 0)[::-1], size, ids)


def periods_per_chunk(data: Any, ids: Any, size: int) -> int | None:
    """Return a chunk length for the result if the data has many small chunks, or else ``None``.

    By default the result is cut at each edge of the data's chunks, and a period that spans one is
    merged by tasks of its own. For small chunks, those tasks cost more than the reduction.
    """
    if not (is_lazy(data) and isinstance(ids, np.ndarray) and ids.ndim == 1 and size <= ids.size):
        return None
    if data.numblocks[0] <= 2 * _RESULT_CHUNKS or (ids[1:] < ids[:-1]).any():
        return None
    column_bytes = data.nbytes // max(data.npartitions // data.numblocks[0], 1)
    periods = min(-(-size // _RESULT_CHUNKS), _MERGED_BYTES * size // max(column_bytes, 1))
    return periods if periods * data.numblocks[0] > size else None
