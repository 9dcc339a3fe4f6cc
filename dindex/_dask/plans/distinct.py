"""Plan the search for distinct labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dindex._core.dtypes import DType
from dindex._dask.plans.base import ID_BYTES, Budget, Bundles, ChunkLayout, GraphPlan, bundle
from dindex._dask.plans.route import Load, Route, plan_route, routing_cost

#: A Python string of some tens of characters, and its copy in Arrow.
OBJECT_BYTES = 128
#: The least and the most keys that a batch offers for choosing the owners' ranges.
FEW_SAMPLES, SAMPLES = 64, 256


@dataclass(frozen=True, kw_only=True)
class DistinctPlan(GraphPlan):
    """Batches send their distinct labels to owners, whose ranges come from a sample."""

    batches: Bundles
    samples: int
    owners: int
    route: Route
    sweeps: bool


def key_bytes(dtypes: Sequence[DType]) -> int:
    """Return the bytes that a row of keys, and what travels with them, counts for."""
    return sum(OBJECT_BYTES if x.hasobject else max(ID_BYTES, 2 * x.itemsize) for x in dtypes)


def plan_distinct(
    labels: ChunkLayout, dtypes: Sequence[DType], budget: Budget, owners: int | None = None
) -> DistinctPlan:
    """Plan a shuffle of labels. ``owners`` is given where they hold other labels than these."""
    sizes, itemsize = [n * key_bytes(dtypes) for n in labels.sizes], sum(x.itemsize for x in dtypes)
    batches = bundle(sizes, budget.limit, budget.threads, labels.locations)
    owners = owners or min(max(math.ceil(sum(sizes) / budget.limit), 1), len(batches))
    loads = [Load(sum(sizes[k] for k in batch), range(owners)) for batch in batches]
    sweeps = len(batches) > 1 and budget.may_spill(sum(sizes))
    return DistinctPlan(
        batches=batches,
        samples=min(max(budget.limit // (len(batches) * key_bytes(dtypes)), FEW_SAMPLES), SAMPLES),
        owners=owners,
        route=plan_route(loads, range(owners), budget),
        sweeps=sweeps,
        pinned=not sweeps and budget.pins(labels.is_placed, len(batches)),
        cost=routing_cost(labels.total * (2 * itemsize + 8), len(batches), owners, budget),
        budget=budget,
        summary=f"routing {len(batches)} batches to {owners} owners, as all labels may be distinct",
    )
