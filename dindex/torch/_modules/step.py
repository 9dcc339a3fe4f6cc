"""Applying the pending gradients, with one update of each table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch.distributed as dist

from dindex.torch._modules.collectives import Ranks, average, sync_tables
from dindex.torch._modules.sparse import History, coalesce, concatenate, history_of
from dindex.torch._tensors import array_of, running_on

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from dindex.torch._modules.gradient import TableGradient


class Update(NamedTuple):
    """The gradients of the modules over one table, and the learning rate to apply them with."""

    gradients: Sequence[TableGradient]
    lr: float | None = None


def synchronize(
    updates: Sequence[Update], process_group: ProcessGroup | None
) -> dict[ProcessGroup | None, list[Update]]:
    """Bring the gradients up to date and average them. Return the updates by process group."""
    by_group: dict[ProcessGroup | None, list[Update]] = {}
    for update in updates:
        groups = [process_group]
        if process_group is None and dist.is_available() and dist.is_initialized():
            groups = [each.group for each in update.gradients if each.group is not None] or groups
        by_group.setdefault(groups[0], []).append(update)
    for group, own in by_group.items():
        gradients = [gradient for update in own for gradient in update.gradients]
        if group is None:
            for gradient in gradients:
                gradient.refresh()
        else:
            sync_tables(gradients, group)
            average(gradients, group)
    return by_group


def step(
    updates: Sequence[Update], process_group: ProcessGroup | None, *, can_unscale: bool
) -> None:
    """Update each table that has a gradient, or raise before any row changes."""
    by_group = synchronize(updates, process_group)
    _check(updates, can_unscale)
    for group, own in by_group.items():
        pending = [update for update in own if any(each.parts for each in update.gradients)]
        if group is None:
            for update in pending:
                _apply(update, same_bits=False)
        elif pending:
            _apply_together(pending, Ranks(group, pending[0].gradients[0].anchor))
    for update in updates:
        for gradient in update.gradients:
            gradient.clear()
            gradient.ran_in_ddp = False


def _check(updates: Sequence[Update], can_unscale: bool) -> None:
    gradients = [gradient for update in updates for gradient in update.gradients]
    if any(each.discarded for each in gradients) and not any(each.parts for each in gradients):
        for gradient in gradients:
            gradient.clear()
        raise RuntimeError(
            "the table's gradient was discarded by the zero_grad() of a parent module or of a "
            "dense optimizer, so there is nothing to apply: call step() before that zero_grad(), "
            "or skip it for this batch"
        )
    for update in updates:
        history = history_of(part for each in update.gradients for part in each.parts)
        if History.SCALED in history and not can_unscale:
            raise RuntimeError(
                "the table's gradient may be scaled, as it was made under float16 autocast or a "
                "GradScaler, and a module's step() cannot unscale it: "
                "use dindex.torch.TableOptimizer(model), and give that to scaler.step()"
            )
        if History.CLAMPED in history and sum(bool(each.parts) for each in update.gradients) > 1:
            raise RuntimeError(
                "modules that share a table had their gradients clipped by value one by one, which "
                "does not clip their sum: use one module for the table, or clip_grad_norm_"
            )


def _apply(update: Update, same_bits: bool) -> None:
    """Update one table. With ``same_bits``, no sum is left to a GPU's atomics."""
    table = update.gradients[0].table
    parts = [part for gradient in update.gradients for part in gradient.parts]
    whole = coalesce(parts, table.shape) if same_bits else concatenate(parts)
    with running_on(whole.values.device):
        rows, values = array_of(whole.rows, "rows"), array_of(whole.values, "g")
        # The forward has checked the rows, and another check would wait for the GPU.
        table.update(rows, values, lr=update.lr, mode="drop")
    for gradient in update.gradients:
        gradient.clear()


def _apply_together(updates: list[Update], ranks: Ranks) -> None:
    """Let the first rank that has a table update it. The others wait, lest they read old rows."""
    for update, sharers in zip(
        updates, ranks.ranks_sharing([update.gradients[0].table for update in updates]), strict=True
    ):
        failed = True
        try:
            if sharers[0] == ranks.rank:
                _apply(update, same_bits=True)
            failed = False
        finally:
            (failures,) = ranks.gather_ints([failed])
        if any(failures):
            raise RuntimeError(f"the update of a table failed on rank {failures.index(1)}")
        for gradient in update.gradients:
            gradient.clear()
