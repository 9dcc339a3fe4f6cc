"""The plan that finds distinct labels."""

import math
from dataclasses import dataclass

from dindex._graph.plans.base import ID_BYTES, Budget, Bundles, Plan, Rows, bundle
from dindex._graph.plans.route import Load, Route, plan_route, routing_cost


@dataclass(frozen=True, kw_only=True)
class DistinctPlan(Plan):
    """Batches send their distinct labels to owners, whose ranges come from a sample."""

    batches: Bundles
    owners: int
    route: Route
    sweeps: bool


def plan_distinct(labels: Rows, itemsize: int, budget: Budget) -> DistinctPlan:
    sizes = [n * ID_BYTES for n in labels.sizes]
    batches = bundle(sizes, budget.limit, budget.threads, labels.homes)
    owners = min(max(math.ceil(sum(sizes) / budget.limit), 1), len(batches))
    loads = [Load(sum(sizes[k] for k in batch), range(owners)) for batch in batches]
    sweeps = len(batches) > 1 and budget.may_spill(sum(sizes))
    return DistinctPlan(
        batches=batches,
        owners=owners,
        route=plan_route(loads, range(owners), budget),
        sweeps=sweeps,
        pinned=not sweeps and budget.pins(labels.is_placed, len(batches)),
        cost=routing_cost(labels.total * (2 * itemsize + 8), len(batches), owners, budget),
        budget=budget,
        summary=f"routing {len(batches)} batches to {owners} owners, as all labels may be distinct",
    )
