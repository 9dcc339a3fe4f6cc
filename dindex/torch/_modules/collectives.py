"""The collectives that make the ranks' tables equal, and that average their gradients.

Every rank learns of a problem before any raises, so none is left waiting.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from dindex._table.state import identity, is_local
from dindex.torch._modules import state
from dindex.torch._modules.sparse import History, SparseGradient, coalesce

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from dindex._table import Table
    from dindex.torch._modules.gradient import TableGradient

#: A table passes through a GPU's memory in pieces of this size.
_BROADCAST_BYTES = 64 << 20
#: The number of rows that a rank reports if it has no gradient. An empty one still makes a step.
_NO_GRADIENT = -1


class Ranks:
    """A process group, and a device on which its back end takes tensors."""

    def __init__(self, group: ProcessGroup, anchor: Tensor) -> None:
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of process_group")
        backends = dist.get_backend_config(group)
        if "cuda:nccl" in backends and anchor.is_cuda:
            self.device = anchor.device
        elif "cpu:" in backends:
            self.device = torch.device("cpu")
        else:
            self.device = torch.device("cuda", torch.cuda.current_device())

    def gather(self, x: Tensor) -> list[Tensor]:
        """Return every rank's tensor. They have one shape."""
        x = x.to(self.device)
        gathered = [torch.empty_like(x) for _ in range(self.size)]
        dist.all_gather(gathered, x, self.group)
        return gathered

    def gather_ints(self, numbers: Sequence[int]) -> list[tuple[int, ...]]:
        """Return, for each of the numbers, its value on every rank."""
        gathered = self.gather(torch.tensor(numbers, dtype=torch.int64, device="cpu"))
        return list(zip(*(x.tolist() for x in gathered), strict=True))

    def gather_rows(self, x: Tensor, counts: Sequence[int]) -> Tensor:
        """Return the rows of every rank's tensor, in the order of the ranks."""
        padded = torch.cat([x, x.new_zeros((max(*counts, 1) - len(x), *x.shape[1:]))])
        parts = zip(self.gather(padded), counts, strict=True)
        return torch.cat([part[: max(count, 0)] for part, count in parts])

    def broadcast(self, x: Tensor) -> None:
        """Overwrite a contiguous tensor with rank 0's."""
        for piece in x.view(-1).view(torch.uint8).split(_BROADCAST_BYTES):
            moved = piece.to(self.device)
            dist.broadcast(moved, dist.get_global_rank(self.group, 0), self.group)
            piece.copy_(moved)

    def ranks_sharing(self, tables: Sequence[Table]) -> list[list[int]]:
        """Return, for each table, the ranks whose table is the same one as this rank's."""
        names = self.gather_ints([_digest(identity(table).encode()) for table in tables])
        return [[k for k, name in enumerate(each) if name == each[self.rank]] for each in names]


def sync_tables(gradients: Sequence[TableGradient], group: ProcessGroup) -> None:
    """Give every rank's tables the state of rank 0's, unless that was done for this group."""
    gradients = [gradient for gradient in gradients if gradient.synced_with is not group]
    for gradient in {identity(each.table): each for each in gradients}.values():
        _sync_table(gradient.table, Ranks(group, gradient.anchor))
    for gradient in gradients:
        gradient.synced_with = group


def _sync_table(table: Table, ranks: Ranks) -> None:
    kinds, names, local = ranks.gather_ints(
        [_digest(repr(table).encode()), _digest(identity(table).encode()), is_local(table)]
    )
    if len(set(kinds)) > 1:
        raise ValueError(
            f"the ranks' tables differ in shape, dtype or optimizer; rank {ranks.rank} has {table}"
        )
    if len(set(names)) == 1:
        return
    if all(local):
        tensors = state.export_tensors(table)
        for tensor in tensors.values():
            ranks.broadcast(tensor)
        if ranks.rank:
            state.import_tensors(table, tensors)
        return
    weights = hashlib.sha256()
    for _, rows in state.read_weights(table):
        weights.update(rows.view(torch.uint8).numpy().data)
    if any(len(set(x)) > 1 for x in ranks.gather_ints([_digest(weights.digest()), table.steps])):
        raise ValueError(
            "the ranks have different tables, and those on workers cannot take rank 0's rows: "
            "send one table to all ranks, or let each call Table.load on one checkpoint"
        )


def average(gradients: Sequence[TableGradient], group: ProcessGroup) -> None:
    """Replace each gradient with its mean over the ranks, unless it is that already."""
    ranks, header = Ranks(group, gradients[0].anchor), []
    for gradient in gradients:
        gradient.refresh()
        header.append(int(gradient.discarded))
        for parts in gradient.held, gradient.recent:
            parts[:] = [coalesce(parts, gradient.table.shape)] if parts else []
            header += [len(parts[0].rows), parts[0].history] if parts else [_NO_GRADIENT, 0]
    reports = iter(ranks.gather_ints(header))
    for gradient in gradients:
        gradient.discarded = any(next(reports))
        for parts in gradient.held, gradient.recent:
            counts, history = next(reports), History(reduce(operator.or_, next(reports)))
            if History.CLIPPED_LOCALLY in history and ranks.size > 1:
                raise RuntimeError(
                    "a table's gradient was clipped on one rank before it was averaged over all. "
                    "Use dindex.torch.TableOptimizer, and call its synchronize() before clipping"
                )
            if History.LOCAL in history or min(counts) == _NO_GRADIENT < max(counts):
                parts[:] = [_mean(gradient, parts, counts, history, ranks)]
        gradient.show()


def _mean(
    gradient: TableGradient,
    parts: list[SparseGradient],
    counts: Sequence[int],
    history: History,
    ranks: Ranks,
) -> SparseGradient:
    shape = gradient.table.shape
    if parts:
        rows, values = parts[0].rows, parts[0].values
    else:
        device = gradient.device or gradient.anchor.device
        rows = torch.empty(0, dtype=torch.int64, device=device)
        values = torch.empty((0, shape[1]), dtype=gradient.dtype, device=device)
    history &= History.SCALED | History.CLAMPED
    # All ranks add on the back end's device, wherever their own gradients were.
    gathered = ranks.gather_rows(rows, counts), ranks.gather_rows(values / ranks.size, counts)
    mean = coalesce([SparseGradient(*gathered, history)], shape)
    return SparseGradient(mean.rows.to(rows), mean.values.to(values), history, distinct=True)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
