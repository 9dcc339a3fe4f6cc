"""Keep this process's mapped tables, and let go of those that are lost or crowd a worker.

They belong to the process and not to a ``Table``, as each task unpickles a ``Table`` of its own.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from dindex._cluster.gpus import find_gpus
from dindex._core import ipc
from dindex._core.arrays import Array, device_of, on_gpu
from dindex._core.devices import using_device
from dindex._eager.context import working_on
from dindex._table import memory
from dindex._table.journal import ExportedShard, Journal, Unavailable
from dindex._table.mapped import MappedTable
from dindex._table.schema import Schema
from dindex._table.shared_memory import ExportedBlock, SharedBlock

#: A nanny looks at its worker's memory every 0.1 s.
WATCH_INTERVAL_S = 0.05
#: A table that could not be mapped is not tried again for this long.
RETRY_INTERVAL_S = 30


@dataclass
class _Mapping:
    table: MappedTable
    #: What the shards and the journal of other processes add to this one's resident memory.
    shard_bytes: int
    journal_bytes: int = 0


_MAPPED: dict[str, _Mapping] = {}
#: When each table that is not mapped was last refused.
_REFUSED: dict[str, float] = {}
#: Held to add a mapping, which takes messages. A signal handler may call the table meanwhile.
_MAPPING = threading.RLock()
#: The GPU mappings that came by a fork. To unmap them would call CUDA, which a fork cannot use.
_INHERITED: list[_Mapping] = []


def find(key: str) -> MappedTable | None:
    """Return a table if it is mapped."""
    return mapping.table if (mapping := _MAPPED.get(key)) else None


def map_table(
    key: str, schema: Schema, like: Array, export: Callable[[], Sequence[ExportedShard | None]]
) -> MappedTable | None:
    """Return a table that is mapped or can be. Shards on GPUs are mapped for that of ``like``."""
    if (table := find(key)) or time.monotonic() < _REFUSED.get(key, 0):
        return table
    with _MAPPING:
        if key not in _MAPPED and time.monotonic() >= _REFUSED.get(key, 0):
            if mapping := _open(schema, export(), like):
                _MAPPED[key] = mapping
                threading.Thread(None, _watch, "dindex-table-mapping", (key,), daemon=True).start()
            else:
                _refuse(key)
    return find(key)


def journal_for(
    key: str, schema: Schema, entries: int, reserve: Callable[[], tuple[ExportedBlock, int] | None]
) -> Journal:
    """Return a mapped table's journal with room for so many entries, or raise ``Unavailable``."""
    if not (mapping := _MAPPED.get(key)):
        raise Unavailable
    log = mapping.table.journal
    if log and entries <= len(log.rows) and not log.block.closed:
        return log
    log, mapping.table.journal, mapping.journal_bytes = None, None, 0
    if not (reserved := reserve()):
        raise Unavailable
    exported, capacity = reserved
    nbytes = _resident_bytes([exported])
    if memory.may_map(nbytes, _mapped_bytes()):
        with suppress(OSError), working_on(mapping.table.device):
            log = Journal.of(SharedBlock.open(exported, memory.is_limited()), schema, capacity)
            mapping.table.journal, mapping.journal_bytes = log, nbytes
    if log is None:
        raise Unavailable
    return log


def release(key: str) -> None:
    """Unmap a table, as soon as no call is using it."""
    _MAPPED.pop(key, None)


def release_resident() -> None:
    """Unmap the tables that count in this process's resident memory."""
    for key, mapping in list(_MAPPED.items()):
        if mapping.shard_bytes:
            release(key)


def _open(schema: Schema, answers: Sequence[ExportedShard | None], like: Array) -> _Mapping | None:
    shards = [shard for shard in answers if shard and shard.rows.machine == ipc.machine_id()]
    if len(shards) < len(answers):
        return None
    blocks = [shard.rows for shard in shards]
    nbytes, gpu = _resident_bytes(blocks), blocks[0].on_gpu is not None
    if not memory.may_map(nbytes, _mapped_bytes()) or (gpu and find_gpus().problem):
        return None
    # CUDA's errors are of the second kind.
    with (
        suppress(OSError, RuntimeError, MemoryError),
        using_device(_device_for(blocks, like)) if gpu else nullcontext(),
    ):
        return _Mapping(MappedTable(schema, shards, memory.is_limited()), nbytes)
    return None


def _device_for(blocks: Sequence[ExportedBlock], like: Array) -> int:
    """Return the GPU of this process's own shard, or else that of ``like`` or the current one."""
    import cupy

    own = [SharedBlock.open(block).device for block in blocks if block.is_own]
    choices = *own, device_of(like), cupy.cuda.runtime.getDevice()
    return next(number for number in choices if number is not None)


def _resident_bytes(blocks: Sequence[ExportedBlock]) -> int:
    return sum(block.host_bytes for block in blocks if not (block.is_own or block.on_gpu))


def _mapped_bytes() -> int:
    return sum(each.shard_bytes + each.journal_bytes for each in list(_MAPPED.values()))


def _refuse(key: str) -> None:
    now = time.monotonic()
    for old, until in list(_REFUSED.items()):
        if until < now:
            _REFUSED.pop(old, None)
    _REFUSED[key] = now + RETRY_INTERVAL_S


def _watch(key: str) -> None:
    """Unmap a table without waiting for a call, as a mapping keeps a lost shard's memory in use."""
    while mapping := _MAPPED.get(key):
        if not mapping.table.is_open() or (mapping.shard_bytes and memory.is_crowded()):
            _refuse(key)
            release(key)
        elif (log := mapping.table.journal) and log.block.closed:
            mapping.table.journal = None
        mapping = log = None
        time.sleep(WATCH_INTERVAL_S)


def _forget_in_fork() -> None:
    global _MAPPING
    _INHERITED.extend(each for each in _MAPPED.values() if on_gpu(each.table.device))
    _MAPPED.clear()
    _MAPPING = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_fork)
