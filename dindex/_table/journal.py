"""The undo log of a caller that changes mapped shards, and the flags that processes share.

A writer holds the *order* lock, and the lock of each shard while it touches rows. It

1. notes the counts, and a ``TICKET`` that names its change;
2. copies the old rows to the journal, and sets ``ENTRIES`` and each shard's ``DIRTY``;
3. makes the change and counts it;
4. commits by clearing ``TICKET``, and then clears ``DIRTY``, the first shard's last.

Whoever finds those flags set under the lock has the first actor undo what was not committed.
"""

from typing import NamedTuple

import numpy as np

from dindex._core.arrays import Array, to_host
from dindex._core.dtypes import INT64
from dindex._table.changes import Arrays, Assignment
from dindex._table.schema import Schema
from dindex._table.shard import Origin
from dindex._table.shared_memory import Columns, ExportedBlock, SharedBlock

#: The fields of a shard's header after its two counts. ``CHECKPOINT`` stamps the last checkpoint.
DIRTY, CHECKPOINT = 2, 3
#: The fields of the order's header after the old counts. ``ARRAYS`` says how many are journaled,
#: and ``COMMITTING`` that a change that came by messages may not have reached every shard.
TICKET, ENTRIES, ARRAYS, COMMITTING = 2, 3, 4, 5
#: The ticket of a change that no task has claimed.
UNCLAIMED = -1
#: A larger change goes by messages, as a journal is kept for as long as its table.
MAX_JOURNAL_BYTES = 1 << 30


class Unavailable(Exception):
    """The rows cannot be used directly now, and have not been changed. Messages sort it out."""


class ExportedShard(NamedTuple):
    """What a caller needs to map a shard. Only the first shard has the order."""

    rows: ExportedBlock
    order: ExportedBlock | None
    origin: Origin


class Journal(NamedTuple):
    block: SharedBlock
    #: The table's rows that a change names, and their old values.
    rows: Array
    values: Arrays

    @classmethod
    def of(cls, block: SharedBlock, schema: Schema, capacity: int) -> "Journal":
        values = block.arrays(journal_columns(schema), capacity)
        return cls(block, values.pop("rows").reshape(capacity), values)

    def by_shard(self, entries: int, arrays: int, count: int) -> list[Assignment]:
        """Return the first entries of the first arrays on the host, for ``count`` shards."""
        rows, names = to_host(self.rows[:entries]), [*self.values][:arrays]
        values = {name: to_host(self.values[name][:entries]) for name in names}
        owned = (np.flatnonzero(rows % count == k) for k in range(count))
        return [
            Assignment(rows[own] // count, {name: x[own] for name, x in values.items()})
            for own in owned
        ]


def journal_columns(schema: Schema) -> Columns:
    return {"rows": (1, INT64), **schema.arrays}
