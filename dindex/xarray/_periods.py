"""Preparing the ids of a resample, whose groups are consecutive periods."""

from typing import Any

import numpy as np


def keep_ascending(ids: Any, size: int) -> Any:
    """Drop the last elements by the id ``size`` in place of -1, as after an incomplete season.

    Ids that ascend let a slice of a lazy result read only the chunks that it needs.
    """
    if not isinstance(ids, np.ndarray) or ids.ndim != 1 or not ids.size or ids[-1] >= 0:
        return ids
    return np.where(np.logical_and.accumulate(ids[::-1] < 0)[::-1], size, ids)
