"""A small model over a table, and its twin over ``nn.Embedding``."""

import pytest

import dindex as dx

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")

ROWS, WIDTH = 9, 3


def weights(seed=0, dtype=torch.float32):
    random = torch.Generator().manual_seed(seed)
    return torch.rand(ROWS, WIDTH, generator=random, dtype=dtype, device="cpu")


def batch(seed, size=6):
    return torch.randint(ROWS, (size,), generator=torch.Generator().manual_seed(seed), device="cpu")


def new_table(optimizer=None, seed=0):
    return dx.Table(weights(seed).numpy(), optimizer or dx.optim.SGD(0.1))


def rows_of(table):
    return torch.from_numpy(table.lookup(range(table.shape[0])))


class Model(torch.nn.Module):
    """Returns a loss. Each embedding reads another rotation of the indices."""

    def __init__(self, *embeddings):
        super().__init__()
        self.embeddings, self.head = torch.nn.ModuleList(embeddings), torch.nn.Linear(WIDTH, 1)
        with torch.no_grad():
            self.head.weight.copy_(weights(1)[:1])
            self.head.bias.zero_()

    def forward(self, indices, skip=False):
        rows = self.head.weight.new_ones(len(indices), WIDTH)
        for k, embedding in enumerate([] if skip else self.embeddings):
            rows = rows * embedding(indices.roll(k))
        return self.head(rows).float().square().mean()

    @property
    def module(self):
        return self.embeddings[0]

    @property
    def rows(self):
        if isinstance(self.module, torch.nn.Embedding):
            return self.module.weight.detach().cpu()
        return rows_of(self.module.table)


def ours(optimizer=None, modules=1, table=None):
    table = table or new_table(optimizer)
    return Model(*(dt.Embedding(table) for _ in range(modules)))


def theirs(modules=1, sparse=False):
    embedding = torch.nn.Embedding.from_pretrained(weights(), freeze=False, sparse=sparse)
    return Model(*[embedding] * modules)


def table_optimizer(model):
    """Return what steps a model's rows by plain SGD."""
    if isinstance(model.module, torch.nn.Embedding):
        return torch.optim.SGD(model.module.parameters(), 0.1)
    return dt.TableOptimizer(model)


def dense_parameters(model):
    """Return all parameters of our model, and all but the rows of its twin."""
    is_twin = isinstance(model.module, torch.nn.Embedding)
    return list((model.head if is_twin else model).parameters())


def assert_alike(model, twin, tolerance=1e-5):
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(model.rows, twin.rows, **close)
    torch.testing.assert_close(model.head.state_dict(), twin.head.state_dict(), **close)
