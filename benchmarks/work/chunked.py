"""The peers' forms of chunked work."""

import warnings

from dask.array import PerformanceWarning

from benchmarks.harness import Array

warnings.simplefilter("ignore", PerformanceWarning)  # Dask's own x[ids] warns of its size.


def flox_sum(data: Array, ids: Array, size: int) -> Array:
    """Return flox's lazy sum, with the engine that it picks."""
    import flox
    import pandas as pd

    groups = pd.RangeIndex(size)  # With these, flox need not factorize the ids.
    sums, *_ = flox.groupby_reduce(data.T, ids, func="sum", expected_groups=groups, fill_value=0)
    return sums.T
