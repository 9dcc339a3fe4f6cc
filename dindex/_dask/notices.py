"""Logging the plan that was chosen, and warning when it moves much data over a slow link."""

import logging
import warnings
from functools import cache

from dask.array import PerformanceWarning
from dask.utils import format_bytes

from dindex._dask.plans.base import GraphPlan

#: This many bytes may pass between GPUs over TCP without a warning.
QUIET_BYTES = 1 << 30
#: The bytes a second that CuPy chunks were measured to move over TCP on one host.
MEASURED_TCP_RATE = 1.6e9

logger = logging.getLogger("dindex")


def announce(op: str, plan: GraphPlan) -> None:
    logger.info("%s: %s", op, plan.summary)
    moved = plan.cost.moved * (1 - plan.budget.direct)
    if plan.budget.gpu and moved > QUIET_BYTES and not _warned():
        _warned().append(op)
        warnings.warn(
            f"this {op} will move about {format_bytes(int(moved))} between GPUs over TCP, by way "
            f"of the host, which takes {moved / MEASURED_TCP_RATE:.1f} s on one link. Within a "
            "machine, `dindex check --cluster ...` shows why two workers have no direct link. "
            "Between machines on a trusted network, start the cluster with UCX, as the nvlink "
            "config does",
            PerformanceWarning,
            stacklevel=2,
        )


@cache
def _warned() -> list[str]:
    """Return a list that is empty until this process has given the warning."""
    return []
