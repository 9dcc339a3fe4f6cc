"""The CUDA back end. Kernels run on the current device and stream."""

from dindex._backends.cuda.atomic import plan_update
from dindex._backends.cuda.descent import descend
from dindex._backends.cuda.distinct import unique
from dindex._backends.cuda.dots import plan_dot
from dindex._backends.cuda.folds import (
    finish,
    fold,
    plan_extreme_gradient,
    plan_reduce,
    plan_softmax,
    plan_softmax_gradient,
)
from dindex._backends.cuda.grouping import check, equal, ids_of, runs
from dindex._backends.cuda.hot import find_hot, plan_expand
from dindex._backends.cuda.keys import cells_of, stable_groups
from dindex._backends.cuda.moves import (
    cast,
    plan_check,
    plan_last_points,
    plan_pull,
    plan_put,
    plan_ragged,
)
from dindex._backends.cuda.scans import scan, scan_unsorted
from dindex._backends.cuda.selection import least, select
from dindex._backends.cuda.sorting import argsort, count_distinct

__all__ = [
    "argsort", "cast", "cells_of", "check", "count_distinct", "descend", "equal", "find_hot",
    "finish", "fold", "ids_of", "least", "plan_check", "plan_dot", "plan_expand",
    "plan_extreme_gradient", "plan_last_points", "plan_pull", "plan_put", "plan_ragged",
    "plan_reduce", "plan_softmax", "plan_softmax_gradient", "plan_update", "runs", "scan",
    "scan_unsorted", "select", "stable_groups", "unique",
]  # fmt: skip
