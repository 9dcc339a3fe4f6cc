"""A recommender predicts clicks from three features, on two ranks that share one table.

The table starts on two workers. Halfway, the job saves a checkpoint and ends, and a new one resumes
on three workers. The same model in plain PyTorch then trains in one process and in one go.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import dindex as dx
import dindex.torch as dt

FEATURES = {"country": 8, "history": 600, "candidate": 600}
TASTES, WIDTH, SAMPLES, RANKS, STEPS, LR = 4, 8, 256, 2, 60, 0.3


def batch_at(step, rank):
    """A user has read up to five items of one taste, and clicks on a candidate of that taste."""
    random = torch.Generator().manual_seed(step * RANKS + rank)

    def draw(high, count=SAMPLES):
        return torch.randint(high, (count,), generator=random)

    tastes, clicks, counts = draw(TASTES), draw(2), 1 + draw(5)
    offered = torch.where(clicks == 1, tastes, (tastes + 1 + draw(TASTES - 1)) % TASTES)
    kinds = torch.cat([tastes.repeat_interleave(counts), offered])
    items = draw(FEATURES["history"] // TASTES, len(kinds)) * TASTES + kinds
    ones = torch.ones_like(counts)
    values = torch.cat([draw(FEATURES["country"]), items])
    return values, torch.stack([ones, counts, ones]), clicks.double()


def initial_rows():
    random = torch.Generator().manual_seed(0)
    return 0.1 * torch.randn(sum(FEATURES.values()), WIDTH, generator=random, dtype=torch.float64)


class Recommender(nn.Module):
    def __init__(self, bags):
        super().__init__()
        torch.manual_seed(0)
        self.bags, self.head = bags, nn.Linear(2 * WIDTH, 1, dtype=torch.float64)

    def forward(self, values, lengths, clicks):
        country, history, candidate = self.bags(values, lengths).unbind(1)
        scores = self.head(torch.cat([country, history * candidate], 1)).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(scores, clicks)


def with_schedules(*optimizers):
    return optimizers, [torch.optim.lr_scheduler.CosineAnnealingLR(x, STEPS) for x in optimizers]


def train(model, optimizers, schedules, steps, ranks):
    for step in steps:
        model.zero_grad()
        loss = sum(model(*batch_at(step, rank)) for rank in ranks) / len(ranks)
        loss.backward()
        for each in *optimizers, *schedules:
            each.step()
    return loss.item()


def run_rank(rank, folder, workers, stop):
    """Train up to step ``stop``, from the checkpoint in ``folder`` if there is one, and save."""
    rows, rest = folder / "table.zarr", folder / "rest.pt"
    dist.init_process_group("gloo", f"file://{folder}/ranks-{stop}", rank=rank, world_size=RANKS)
    with ExitStack() as stack:
        resumes, sent = rest.exists(), [None]
        if rank == 0:
            stack.enter_context(dx.cluster("cpu", n_workers=workers, processes=False))
            sent[0] = stack.enter_context(
                dx.Table.load(rows)
                if resumes
                else dx.Table(initial_rows().numpy(), optimizer=dx.optim.Adagrad(LR))
            )
        dist.broadcast_object_list(sent)  # A pickle of a table refers to the same live rows.
        (table,) = sent

        model = Recommender(dt.EmbeddingBagCollection(table, FEATURES, reduce="mean"))
        optimizers, schedules = with_schedules(
            torch.optim.Adam(model.head.parameters(), 0.05), dt.TableOptimizer(model)
        )
        stateful = model, *optimizers, *schedules
        if resumes:
            for each, state in zip(stateful, torch.load(rest), strict=True):
                each.load_state_dict(state)

        steps = range(table.steps, stop)
        loss = train(DistributedDataParallel(model), optimizers, schedules, steps, [rank])
        if rank == 0:
            print(f"step {table.steps}, on {workers} workers: loss {loss:.3f}", flush=True)
            table.save(rows, overwrite=True)
            torch.save([each.state_dict() for each in stateful], rest)
        dist.barrier()
    dist.destroy_process_group()


class PlainBags(nn.ModuleList):
    """Has an ``nn.EmbeddingBag`` for each feature."""

    def __init__(self):
        parts = initial_rows().split(list(FEATURES.values()))
        super().__init__(nn.EmbeddingBag.from_pretrained(x.clone(), freeze=False) for x in parts)

    def forward(self, values, lengths):
        parts = zip(self, values.split(lengths.sum(1).tolist()), lengths, strict=True)
        return torch.stack([bags(own, n.cumsum(0) - n) for bags, own, n in parts], 1)


def train_plainly():
    model = Recommender(PlainBags())
    optimizers, schedules = with_schedules(
        torch.optim.Adam(model.head.parameters(), 0.05),
        torch.optim.Adagrad(model.bags.parameters(), LR),
    )
    train(model, optimizers, schedules, range(STEPS), range(RANKS))
    return torch.cat([bags.weight.detach() for bags in model.bags])


def main() -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        for workers, stop in (2, STEPS // 2), (3, STEPS):
            torch.multiprocessing.spawn(run_rank, (Path(folder), workers, stop), RANKS)
        with dx.Table.load(Path(folder, "table.zarr")) as table:
            rows = torch.from_numpy(table.lookup(range(table.shape[0])))
    same = torch.allclose(rows, train_plainly(), atol=1e-6)
    print(f"plain PyTorch ends with the same rows: {same}")


if __name__ == "__main__":
    main()
