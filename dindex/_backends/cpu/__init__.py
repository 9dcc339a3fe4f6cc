"""The CPU back end: Numba loops, cached on disk, that release the GIL. Dask owns the threads.

Two loops do most of the work. ``points`` walks the points of a gather or a scatter, and ``sweep``
takes rows to the cells of their segments. ``jit`` and ``memory`` say how any loop is written.
"""

from dindex._backends.cpu.descent import descend
from dindex._backends.cpu.distinct import unique
from dindex._backends.cpu.dots import plan_dot
from dindex._backends.cpu.finishing import cast, finish
from dindex._backends.cpu.folds import fold
from dindex._backends.cpu.hot import find_hot, plan_expand
from dindex._backends.cpu.keys import cells_of, stable_groups
from dindex._backends.cpu.moves import plan_check, plan_pull, plan_put
from dindex._backends.cpu.ragged import plan_ragged
from dindex._backends.cpu.reductions import plan_reduce
from dindex._backends.cpu.scans import scan, scan_unsorted
from dindex._backends.cpu.segments import check, equal, ids_of, runs
from dindex._backends.cpu.selection import least, select
from dindex._backends.cpu.shares import plan_extreme_gradient, plan_softmax, plan_softmax_gradient
from dindex._backends.cpu.sorting import argsort, count_distinct
from dindex._backends.cpu.updates import plan_last_points, plan_update

__all__ = [
    "argsort", "cast", "cells_of", "check", "count_distinct", "descend", "equal", "find_hot",
    "finish", "fold", "ids_of", "least", "plan_check", "plan_dot", "plan_expand",
    "plan_extreme_gradient", "plan_last_points", "plan_pull", "plan_put", "plan_ragged",
    "plan_reduce", "plan_softmax", "plan_softmax_gradient", "plan_update", "runs", "scan",
    "scan_unsorted", "select", "stable_groups", "unique",
]  # fmt: skip
