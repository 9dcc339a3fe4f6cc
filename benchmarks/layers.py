"""Forward and backward of two graph layers through ``dindex.torch``, beside PyTorch's forms.

Each side prepares the graph once, outside the timing. PyTorch's CSR product is given as autograd
runs it, and by hand with its transpose made beforehand. Rivals take turns, and each time is a
median. Peak memory and the targets are for a GPU alone. There, small layers are also replayed from
a CUDA graph, for which dindex skips bad indices in place of raising.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import dindex.torch as dt
from benchmarks import _options
from benchmarks._contest import LEVEL
from benchmarks._device import Device
from benchmarks._peers import pytorch  # noqa: F401  (It sets threads and huge pages.)
from benchmarks._report import Outcome, Report, cell
from benchmarks._timing import WARM_CALLS, Timer

DEGREE, HEADS, WIDTH = 20, 4, 16
ROUNDS = 5

#: The targets: a figure, a peer, and the greatest share of the peer's that dindex may take.
SMALL = [("ms", "eager", 1.5)]
LARGE = {
    "attention": [
        ("ms", "eager", 2 / 3), ("peak_bytes", "eager", 0.5), ("ms", "compiled", 1 / LEVEL.factor),
    ],
    "sage": [("ms", "csr", 1.1), ("peak_bytes", "csr", 1.1)],
}  # fmt: skip

Forms = dict[str, Callable[..., Tensor]]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ h

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.transposed @ g, None, None


def attention(sources: Tensor, targets: Tensor, nodes: int) -> Forms:
    """The part of a GAT layer that follows its linear map."""
    vectors = torch.randn(2, 1, HEADS, WIDTH, device=sources.device) / WIDTH
    incoming = dt.Segments.from_ids(targets, nodes)

    def ours(h: Tensor, mode: str = "raise") -> Tensor:
        left, right = (h * vectors).sum(-1)
        read = {} if mode == "raise" else {"mode": "fill", "fill_value": 0}
        scores = torch.nn.functional.leaky_relu(
            dt.gather(left, sources, **read) + dt.gather(right, targets, **read)
        )
        shares = dt.segment_softmax(scores, incoming)
        return dt.embedding_bag(h, sources, incoming, weights=shares, mode=mode)

    def plain(h: Tensor) -> Tensor:
        left, right = (h * vectors).sum(-1)
        scores = torch.nn.functional.leaky_relu(
            left.index_select(0, sources) + right.index_select(0, targets)
        )
        zeros, owners = scores.new_zeros(nodes, HEADS), targets[:, None].expand_as(scores)
        tops = zeros.scatter_reduce(0, owners, scores.detach(), "amax", include_self=False)
        exps = (scores - tops.index_select(0, targets)).exp()
        shares = exps / zeros.index_add(0, targets, exps).index_select(0, targets)
        messages = h.index_select(0, sources) * shares[..., None]
        return torch.zeros_like(h).index_add(0, targets, messages)

    return {"dindex": ours, "eager": plain, "compiled": torch.compile(plain, dynamic=False)}


def sage(sources: Tensor, targets: Tensor, nodes: int) -> Forms:
    """The mean of each node's neighbours, as GraphSAGE takes it."""
    incoming = dt.Segments.from_ids(targets, nodes)
    counts = targets.bincount(minlength=nodes).clamp(min=1)
    shares, divisors = 1 / counts[targets], counts[:, None, None]
    edges = torch.stack([targets, sources])
    matrix, transposed = (
        torch.sparse_coo_tensor(ends, shares, (nodes, nodes), check_invariants=True).to_sparse_csr()
        for ends in (edges, edges.flip(0))
    )

    def ours(h: Tensor, mode: str = "raise") -> Tensor:
        return dt.embedding_bag(h, sources, incoming, reduce="mean", mode=mode, fill_value=0)

    def plain(h: Tensor) -> Tensor:
        sums = torch.zeros_like(h).index_add(0, targets, h.index_select(0, sources))
        return sums / divisors

    return {
        "dindex": ours,
        "eager": plain,
        "csr": lambda h: (matrix @ h.flatten(1)).view_as(h),
        "csr by hand": lambda h: _Product.apply(h.flatten(1), matrix, transposed).view_as(h),
    }


def _replayed(form: Callable[[Tensor], Tensor], h: Tensor, g: Tensor, expected: object) -> float:
    """The milliseconds of a step that a CUDA graph holds."""
    graph, h = torch.cuda.CUDAGraph(), h.detach().requires_grad_()
    _step(form, h, g)
    with torch.cuda.graph(graph):
        results = _step(form, h, g)
    graph.replay()
    torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-3)
    return 1e3 * Timer(0.1, calls=50).seconds(graph.replay, lambda _: torch.cuda.synchronize())


def _step(form: Callable[[Tensor], Tensor], h: Tensor, g: Tensor) -> tuple[Tensor, ...]:
    result = form(h)
    return result.detach(), *torch.autograd.grad(result, h, g)


def row(layer: Callable[..., Forms], edges: int, device: Device) -> Outcome:
    """Check every form against eager PyTorch, then time it."""
    torch.manual_seed(0)
    where, nodes = "cuda" if device is Device.GPU else "cpu", max(edges // DEGREE, 1)
    sources, targets = (nodes * torch.rand(2, edges, device=where) ** 2).long().clamp(max=nodes - 1)
    h = torch.randn(nodes, HEADS, WIDTH, device=where, requires_grad=True)
    g, forms = torch.randn_like(h), layer(sources, targets, nodes)

    def step(name: str) -> tuple[Tensor, ...]:
        return _step(forms[name], h, g)

    peaks, expected = {}, step("eager")
    for name in forms:
        for _ in range(WARM_CALLS if name == "dindex" else 1):
            torch.testing.assert_close(step(name), expected, rtol=1e-3, atol=1e-3)
        if device is Device.GPU:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step(name)
            peaks[name] = torch.cuda.max_memory_allocated() - before
    timer, wait = Timer(0.1 if device is Device.GPU else 0.5), lambda _: device.synchronize()
    laps = [[timer.seconds(partial(step, name), wait) for name in forms] for _ in range(ROUNDS)]
    ms = dict(zip(forms, map(float, 1e3 * np.median(laps, axis=0)), strict=True))
    figures, peers = {"ms": ms, "peak_bytes": peaks}, [name for name in forms if name != "dindex"]
    text = cell(ms["dindex"]) + "".join(f"{cell(ms['dindex'] / ms[n])} {n}" for n in peers)
    notes = [f"{peaks['dindex'] / peaks[n]:.2f} of the peak memory of {n}" for n in peers if peaks]
    if device is not Device.GPU:
        return Outcome(text, figures, notes=notes)
    if edges < 10**7:
        pair = {"dindex": partial(forms["dindex"], mode="drop"), "eager": forms["eager"]}
        own = figures["graph_ms"] = {n: _replayed(f, h, g, expected) for n, f in pair.items()}
        notes.append(f"in a CUDA graph: {own['dindex']:.3f} ms, and eager {own['eager']:.3f} ms")
    bars = SMALL if edges < 10**5 else LARGE[layer.__name__]
    met = all(figures[of]["dindex"] <= most * figures[of][peer] for of, peer, most in bars)
    target = ", ".join(f"{of} {most:.3g}x {peer}" for of, peer, most in bars)
    return Outcome(text, figures, target, met, notes)


def main() -> None:
    options, _ = _options.parse("layers", __doc__)
    report = Report(options)
    report.heading("", "      ms   its share of each peer's time")
    report.run(
        (f"{layer.__name__}, {edges:,} edges", partial(row, layer, edges, options.device))
        for layer in (attention, sage)
        for edges in map(
            options.scaled, (10**4, 10**6, 10**7)[: 2 + (options.device is Device.GPU)]
        )
    )
    report.finish()


if __name__ == "__main__":
    main()
