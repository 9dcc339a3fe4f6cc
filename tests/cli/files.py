"""Inputs for jobs, and the answer for them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DATA = np.arange(120, dtype="float32").reshape(40, 3)
IDS = np.arange(40) * 7 % 5
SUMS = np.array([DATA[segment == IDS].sum(axis=0) for segment in range(5)])


def save(**arrays):
    for name, array in arrays.items():
        np.save(name, array)


def save_parquet(path, **columns):
    def column(values):
        if getattr(values, "ndim", 1) == 1:
            return values
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    table = pa.table({name: column(values) for name, values in columns.items()})
    pq.write_table(table, path, row_group_size=7)
