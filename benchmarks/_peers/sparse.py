"""SciPy: a sum by segments is a product with a sparse matrix of ones."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csc_array, csr_array

from benchmarks import _jobs
from benchmarks._device import Device
from benchmarks._peers import Form
from benchmarks._peers.arrays import export, wait

__all__ = ["export", "forms", "wait"]


def forms(job: _jobs.Work, device: Device) -> Iterator[Form]:
    """Yield the ways to do ``job``. No form sorts or converts the matrix."""
    match job:
        case _jobs.Reduce(data, ids, segments, "sum", reproducible=False, view=view):
            data, shape = view(data), (segments, ids.size)
            ones, steps = np.ones(ids.size, data.dtype), np.arange(ids.size + 1, dtype=ids.dtype)
            yield Form("CSC product", lambda: csc_array((ones, ids, steps), shape) @ data)
        case _jobs.OffsetSum(data, offsets):
            rows = np.arange(len(data), dtype="int32")
            yield from forms(_jobs.Bag(data, rows, offsets.astype("int32")), device)
        case _jobs.Bag(table, indices, offsets):
            ones, shape = np.ones(indices.size, table.dtype), (offsets.size - 1, len(table))
            yield Form("CSR product", lambda: csr_array((ones, indices, offsets), shape) @ table)
