"""The ops of a training step in plain PyTorch, as oracles that have gradients."""

import pytest

torch = pytest.importorskip("torch")


def randn(*shape, device, dtype=torch.float32, seed=0):
    """Return a leaf of seeded normal values."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()


def segment_reduce(data, ids, size, reduce="sum"):
    """Ids out of range are dropped, and an empty segment is 0."""
    kept = (ids >= 0) & (ids < size)
    data, ids = data[kept], ids[kept]
    where = ids.view(-1, *[1] * (data.ndim - 1)).expand_as(data)
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return data.new_zeros(size, *data.shape[1:]).scatter_reduce(
        0, where, data, name, include_self=False
    )


def segment_softmax(data, ids, size):
    powers = data.exp()
    return powers / segment_reduce(powers, ids, size)[ids]


def gather_dot(a, i, b, j):
    """A pair with an index out of range gives 0."""
    kept = (i >= 0) & (i < len(a)) & (j >= 0) & (j < len(b))
    dots = (a[i.where(kept, 0)] * b[j.where(kept, 0)]).sum(-1)
    return dots * kept.view(-1, *[1] * (dots.ndim - 1))


def embedding_bag(table, indices, ids, size, reduce="sum", weights=None):
    """Entries with an index or an id out of range are dropped."""
    kept = (indices >= 0) & (indices < len(table))
    rows = table[indices.where(kept, 0)]
    if weights is not None:
        rows = rows * weights.view(*weights.shape, *[1] * (rows.ndim - weights.ndim))
    rows = rows.flatten(0, indices.ndim - 1)
    return segment_reduce(rows, ids.where(kept, -1).flatten(), size, reduce)


def with_gradients(result, *leaves):
    """Return a result, followed by its gradients for a seeded gradient of its own."""
    g = randn(*result.shape, device=result.device, seed=9).detach().bfloat16().to(result.dtype)
    return result, *torch.autograd.grad(result, leaves, g)
