"""The CPU back end: Numba loops, cached on disk, that release the GIL. Dask owns the threads.

Two loops do most of the work. ``points`` walks the points of a gather or a scatter, and ``sweep``
takes rows to the cells of their segments. ``jit`` and ``memory`` say how any loop is written, and
``policy`` chooses among them.
"""

from dindex._kernels.cpu.distinct import unique
from dindex._kernels.cpu.dots import plan_dot
from dindex._kernels.cpu.features import plan_features
from dindex._kernels.cpu.finishing import cast, finish
from dindex._kernels.cpu.folds import fold
from dindex._kernels.cpu.gradients import plan_divide_by_count, plan_extreme_grad
from dindex._kernels.cpu.indexing import plan_bounds_check, plan_gather, plan_scatter
from dindex._kernels.cpu.keys import cells_of, stable_groups
from dindex._kernels.cpu.one_hot import find_hot, plan_one_hot
from dindex._kernels.cpu.optimizers import optimizer_step
from dindex._kernels.cpu.pointers import context, pointer
from dindex._kernels.cpu.ragged import plan_ragged
from dindex._kernels.cpu.reductions import plan_reduce
from dindex._kernels.cpu.scans import scan, scan_unsorted
from dindex._kernels.cpu.segments import groups_of, plan_id_check, plan_offsets, plan_row_ids
from dindex._kernels.cpu.selection import least, select
from dindex._kernels.cpu.shards import locate_rows
from dindex._kernels.cpu.softmax import plan_softmax, plan_softmax_grad
from dindex._kernels.cpu.sorting import argsort, count_distinct
from dindex._kernels.cpu.updates import plan_last_points, plan_scatter_reduce

__all__ = [
    "argsort",
    "cast",
    "cells_of",
    "context",
    "count_distinct",
    "find_hot",
    "finish",
    "fold",
    "groups_of",
    "least",
    "locate_rows",
    "optimizer_step",
    "plan_bounds_check",
    "plan_divide_by_count",
    "plan_dot",
    "plan_extreme_grad",
    "plan_features",
    "plan_gather",
    "plan_id_check",
    "plan_last_points",
    "plan_offsets",
    "plan_one_hot",
    "plan_ragged",
    "plan_reduce",
    "plan_row_ids",
    "plan_scatter",
    "plan_scatter_reduce",
    "plan_softmax",
    "plan_softmax_grad",
    "pointer",
    "scan",
    "scan_unsorted",
    "select",
    "stable_groups",
    "unique",
]  # fmt: skip
