"""Forward and backward of two graph layers through ``dindex.torch``, beside PyTorch's forms.

Each side prepares the graph once, outside the timing. Peak memory is measured on a GPU alone.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import dindex.torch as dt
from benchmarks import _options
from benchmarks._device import Device
from benchmarks._peers import pytorch  # noqa: F401  (It sets threads and huge pages.)
from benchmarks._report import Outcome, Report, cell
from benchmarks._timing import Timer

DEGREE, HEADS, WIDTH = 20, 4, 16

Forms = dict[str, Callable[[Tensor], Tensor]]


def attention(sources: Tensor, targets: Tensor, nodes: int) -> Forms:
    """The part of a GAT layer that follows its linear map."""
    vectors = torch.randn(2, 1, HEADS, WIDTH, device=sources.device) / WIDTH
    incoming = dt.Segments.from_ids(targets, nodes)

    def ours(h: Tensor) -> Tensor:
        left, right = (h * vectors).sum(-1)
        scores = torch.nn.functional.leaky_relu(
            dt.gather(left, sources) + dt.gather(right, targets)
        )
        return dt.embedding_bag(h, sources, incoming, weights=dt.segment_softmax(scores, incoming))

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
    matrix = torch.sparse_coo_tensor(
        edges, shares, (nodes, nodes), check_invariants=True
    ).to_sparse_csr()

    def plain(h: Tensor) -> Tensor:
        sums = torch.zeros_like(h).index_add(0, targets, h.index_select(0, sources))
        return sums / divisors

    return {
        "dindex": lambda h: dt.embedding_bag(h, sources, incoming, reduce="mean", fill_value=0),
        "eager": plain,
        "csr": lambda h: (matrix @ h.flatten(1)).view_as(h),
    }


def row(layer: Callable[..., Forms], edges: int, device: Device) -> Outcome:
    """Check every form against eager PyTorch, then time it."""
    torch.manual_seed(0)
    where, nodes = "cuda" if device is Device.GPU else "cpu", max(edges // DEGREE, 1)
    sources, targets = (nodes * torch.rand(2, edges, device=where) ** 2).long().clamp(max=nodes - 1)
    h = torch.randn(nodes, HEADS, WIDTH, device=where, requires_grad=True)
    g, forms = torch.randn_like(h), layer(sources, targets, nodes)

    def step(name: str) -> tuple[Tensor, ...]:
        result = forms[name](h)
        return result.detach(), *torch.autograd.grad(result, h, g)

    ms, peaks, expected = {}, {}, step("eager")
    for name in forms:
        torch.testing.assert_close(step(name), expected, rtol=1e-3, atol=1e-3)
        ms[name] = 1e3 * Timer(3).seconds(partial(step, name), lambda _: device.synchronize())
        if device is Device.GPU:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step(name)
            peaks[name] = torch.cuda.max_memory_allocated() - before
    peers = [name for name in forms if name != "dindex"]
    text = cell(ms["dindex"]) + "".join(f"{cell(ms[n] / ms['dindex'])}x {n}" for n in peers)
    notes = [f"{peaks['dindex'] / peaks[n]:.2f} of the peak memory of {n}" for n in peers if peaks]
    return Outcome(text, {"ms": ms, "peak_bytes": peaks}, notes=notes)


def main() -> None:
    options, _ = _options.parse("layers", __doc__)
    report = Report(options)
    report.heading("", "      ms   speed-up over each peer")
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
