"""The CUDA back end. Kernels run on the current device and stream."""

from dindex._kernels.cuda.atomic import plan_scatter_reduce
from dindex._kernels.cuda.casts import cast
from dindex._kernels.cuda.distinct import unique
from dindex._kernels.cuda.dots import plan_dot
from dindex._kernels.cuda.features import plan_features
from dindex._kernels.cuda.folds import (
    finish,
    fold,
    plan_divide_by_count,
    plan_extreme_grad,
    plan_reduce,
    plan_softmax,
    plan_softmax_grad,
)
from dindex._kernels.cuda.grouping import groups_of, plan_id_check
from dindex._kernels.cuda.indexing import (
    plan_bounds_check,
    plan_gather,
    plan_last_points,
    plan_scatter,
)
from dindex._kernels.cuda.keys import cells_of, stable_groups
from dindex._kernels.cuda.launch import context, pointer
from dindex._kernels.cuda.offsets import plan_offsets, plan_row_ids
from dindex._kernels.cuda.one_hot import find_hot, plan_one_hot
from dindex._kernels.cuda.optimizers import optimizer_step
from dindex._kernels.cuda.ragged import plan_ragged
from dindex._kernels.cuda.scans import scan, scan_unsorted
from dindex._kernels.cuda.selection import least, select
from dindex._kernels.cuda.shards import locate_rows
from dindex._kernels.cuda.sorting import argsort, count_distinct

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
