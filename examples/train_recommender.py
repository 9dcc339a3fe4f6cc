"""A recommender learns a user's next item from a bag of earlier ones.

Its table starts on two workers, is saved, and resumes on three. The same model in plain PyTorch
trains beside it, in one go.
"""

import tempfile
from pathlib import Path

import torch

import dindex as dx
import dindex.torch as dt

ITEMS, TASTES, WIDTH, USERS, HISTORY, STEPS, LR = 2_000, 20, 16, 256, 8, 60, 0.3


def loss_at(step, bags):
    """Each user likes the items of one taste. Half of the candidates are drawn from all items."""
    random = torch.Generator().manual_seed(step)
    tastes = torch.randint(TASTES, (USERS, 1), generator=random)
    liked = torch.randint(ITEMS // TASTES, (USERS, HISTORY + 1), generator=random) * TASTES + tastes
    users, chosen = bags(liked[:, :-1]), bags(liked[:, -1:])
    other = bags(torch.randint(ITEMS, (USERS, 1), generator=random))
    return -torch.nn.functional.logsigmoid((users * (chosen - other)).sum(1)).mean()


def train(table, steps):
    bags = dt.EmbeddingBag(table, reduce="mean")
    optimizer = dt.TableOptimizer(bags)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_at(table.steps, bags)
        loss.backward()
        optimizer.step()
    print(f"step {table.steps}: loss {loss.item():.3f}")


def train_plainly(start):
    bags = torch.nn.EmbeddingBag.from_pretrained(start.clone(), freeze=False)
    optimizer = torch.optim.Adagrad(bags.parameters(), LR)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_at(step, bags).backward()
        optimizer.step()
    return bags.weight.detach()


def main() -> None:
    torch.manual_seed(0)
    start = 0.1 * torch.randn(ITEMS, WIDTH, dtype=torch.float64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "items.zarr")
        with (
            dx.cluster("cpu", n_workers=2, processes=False),
            dx.Table(start.numpy(), optimizer=dx.optim.Adagrad(LR)) as table,
        ):
            train(table, 2)
            table.save(path)
        with dx.cluster("cpu", n_workers=3, processes=False), dx.Table.load(path) as table:
            train(table, STEPS - table.steps)
            rows = torch.tensor(table.to_dask().compute())
    print(f"plain PyTorch ends with the same rows: {torch.allclose(rows, train_plainly(start))}")


if __name__ == "__main__":
    main()
