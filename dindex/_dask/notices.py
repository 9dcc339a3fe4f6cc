"""Telling the user which plan was taken, and when it is dear."""

import logging
import warnings
from functools import cache

from dask.array import PerformanceWarning
from dask.utils import format_bytes

from dindex._dask.plans.base import GraphPlan

#: What may pass between GPUs over TCP without a word.
QUIET_BYTES = 1 << 30
#: The bytes a second that CuPy chunks were measured to move over TCP, and over UCX, on one host.
MEASURED_TCP, MEASURED_UCX = 1.6e9, 2.5e10

logger = logging.getLogger("dindex")


def announce(op: str, plan: GraphPlan) -> None:
    logger.info("%s: %s", op, plan.summary)
    moved = plan.cost.moved
    if plan.budget.gpu and not plan.budget.ucx and moved > QUIET_BYTES and not _warned():
        _warned().append(op)
        warnings.warn(
            f"this {op} will move about {format_bytes(int(moved))} between GPUs over TCP, by way "
            f"of the host: {moved / MEASURED_TCP:.1f} s on one link, where UCX would take "
            f"{moved / MEASURED_UCX:.2f} s. On a trusted network, start the cluster from the "
            'nvlink config: dindex.cluster("nvlink"), or --cluster nvlink',
            PerformanceWarning,
            stacklevel=2,
        )


@cache
def _warned() -> list[str]:
    """Holds an op once this process has been warned."""
    return []
