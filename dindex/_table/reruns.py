"""Apply a task's updates once for each time that it is submitted, however often Dask runs it.

Only the scheduler can tell a task that is recomputed or retried from one that is submitted again
under the same key. So each update from a task is first claimed there, by its number within the run.
"""

from __future__ import annotations

import hashlib
import secrets
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin, Worker, get_worker, sync

from dindex._core import dask_compat
from dindex._core.arrays import Array, concrete, to_host
from dindex._table.peers import retrying

#: What the task in each thread has claimed so far.
_RUN = threading.local()
#: The workers that have seen to it that their scheduler has an ``UpdateLog``.
_REGISTERED: weakref.WeakSet[Worker] = weakref.WeakSet()


class Claim(NamedTuple):
    """One update of one table by a task."""

    key: Key
    table: str
    #: A hash of the rows of the run's first update. A run that repeats another has the same one.
    first_rows: str
    #: Counts this run's updates of this table, from 1.
    number: int
    #: A random positive int64 that names this attempt, so that it can be repeated or revoked.
    ticket: int


def next_claim(table: str, rows: Array) -> Claim | None:
    """Return the claim for an update of these rows, or ``None`` if no worker's task is calling."""
    if (run := dask_compat.current_task_run()) is None:
        return None
    (key, _), ticket = run, secrets.randbits(62) + 1
    if getattr(_RUN, "id", None) != run:
        _RUN.id, _RUN.claims = run, {}
    if last := _RUN.claims.get(table):
        claim: Claim = last._replace(number=last.number + 1, ticket=ticket)
    else:
        first_rows = hashlib.sha256(concrete(to_host(rows)).tobytes()).hexdigest()
        claim = Claim(key, table, first_rows, 1, ticket)
    _RUN.claims[table] = claim
    return claim


async def is_new(worker: Worker, claim: Claim) -> bool:
    """Record an update on the scheduler, and return whether no earlier run has made it."""
    return bool(await _call_log(worker, "dindex_claim_update", **claim._asdict()))


def is_new_in_task(claim: Claim | None) -> bool:
    """Call ``is_new`` from the thread that has made the claim. An update without one is new."""
    return claim is None or bool(sync((worker := get_worker()).loop, is_new, worker, claim))


async def revoke(worker: Worker, ticket: int) -> None:
    """Forget the claim of an update that was undone, so that a retry of its task makes it."""
    await _call_log(worker, "dindex_revoke_update", ticket=ticket)


async def _call_log(worker: Worker, handler: str, **arguments: Any) -> Any:
    if worker not in _REGISTERED:
        await retrying(
            lambda: dask_compat.register_scheduler_plugin(worker, UpdateLog(), UpdateLog.name)
        )
        _REGISTERED.add(worker)
    return await retrying(lambda: dask_compat.call_scheduler(worker, handler, **arguments))


@dataclass
class _Record:
    #: The last claim that was granted for each table, after the one before it if there is one.
    claims: dict[str, list[Claim]] = field(default_factory=dict)
    finished: bool = False


class UpdateLog(SchedulerPlugin):
    """Keeps one record for each task that has updated, for as long as the scheduler knows it."""

    name = "dindex-table-updates"

    def __init__(self) -> None:
        self.records: dict[Key, _Record] = {}
        #: The event of the latest graph, and those of its tasks that have records.
        self._submitted: tuple[str, set[Key]] = "", set()

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        dask_compat.add_handlers(
            scheduler, dindex_claim_update=self.claim, dindex_revoke_update=self.revoke
        )

    def claim(self, key: Key, table: str, first_rows: str, number: int, ticket: int) -> bool:
        if not dask_compat.has_task(self._scheduler, key):
            return True  # It was cancelled, so it will not run again.
        record = self.records.setdefault(key, _Record())
        granted = record.claims.setdefault(table, [])
        last = granted[-1] if granted else None
        if last and last.ticket == ticket:  # The answer was lost.
            return True
        # A retry that starts with other rows is going on with new batches.
        if last and (record.finished or (first_rows == last.first_rows and number <= last.number)):
            return False
        granted[:] = *granted[-1:], Claim(key, table, first_rows, number, ticket)
        return True

    def revoke(self, ticket: int) -> None:
        for record in self.records.values():
            for granted in record.claims.values():
                if granted and granted[-1].ticket == ticket:
                    granted.pop()

    def update_graph(
        self, scheduler: Scheduler, *, tasks: list[Key], stimulus_id: str, **_: Any
    ) -> None:
        self._submitted = stimulus_id, self.records.keys() & tasks if self.records else set()

    def transition(
        self, key: Key, start: str, finish: str, *args: Any, stimulus_id: str, **_: Any
    ) -> None:
        if key not in self.records:
            return
        event, keys = self._submitted
        # A key that a later task depends on is not forgotten, but can be submitted again too.
        if finish == "forgotten" or (finish == "waiting" and stimulus_id == event and key in keys):
            del self.records[key]
        elif finish == "memory":
            self.records[key].finished = True

    def restart(self, scheduler: Scheduler) -> None:
        self.records.clear()
