"""The forward and backward of two layers on a fixed graph, through dindex.torch and in PyTorch.

A node has 20 skewed edges, and 4 heads of 16 float32. Each side prepares the graph once, outside
the timing: dindex as a Bags. PyTorch's CSR product is given as autograd runs it, and with its
transpose kept. On a GPU, small layers are also replayed from a CUDA graph, for which dindex's
gathers fill in for bad indices in place of raising.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

import dindex.torch as dt
from benchmarks.harness import Call, Case, Row, Run

torch.set_num_threads(1)
warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")

SHOW_ALL_PEERS = True
DEGREE, HEADS, WIDTH = 20, 4, 16

Forms = dict[str, Callable[[Tensor], Tensor]]


class ProductWithKeptTranspose(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ h

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.transposed @ g, None, None


def attention(sources: Tensor, targets: Tensor, nodes: int, captured: bool) -> Forms:
    """Return the part of a GAT layer that follows its linear map."""
    vectors = torch.randn(2, 1, HEADS, WIDTH, device=sources.device) / WIDTH
    incoming = dt.Segments.from_ids(targets, nodes)
    edges = dt.Bags(sources, targets, nodes, num_rows=nodes)
    gather = partial(dt.gather, mode="fill", fill_value=0) if captured else dt.gather

    def ours(h: Tensor) -> Tensor:
        left, right = (h * vectors).sum(-1)
        scores = leaky_relu(gather(left, sources) + gather(right, targets))
        return dt.embedding_bag(h, edges, weights=dt.segment_softmax(scores, incoming))

    def plain(h: Tensor) -> Tensor:
        left, right = (h * vectors).sum(-1)
        scores = leaky_relu(left.index_select(0, sources) + right.index_select(0, targets))
        zeros, owners = scores.new_zeros(nodes, HEADS), targets[:, None].expand_as(scores)
        tops = zeros.scatter_reduce(0, owners, scores.detach(), "amax", include_self=False)
        powers = (scores - tops.index_select(0, targets)).exp()
        weights = powers / zeros.index_add(0, targets, powers).index_select(0, targets)
        messages = h.index_select(0, sources) * weights[..., None]
        return torch.zeros_like(h).index_add(0, targets, messages)

    return {"dindex": ours, "eager": plain, "compiled": torch.compile(plain, dynamic=False)}


def sage(sources: Tensor, targets: Tensor, nodes: int, captured: bool) -> Forms:
    """Return the mean of each node's neighbours, as GraphSAGE takes it."""
    edges = dt.Bags(sources, targets, nodes, num_rows=nodes)
    counts, ends = targets.bincount(minlength=nodes).clamp(min=1), torch.stack([targets, sources])
    weights, divisors = 1 / counts[targets], counts[:, None, None]
    matrices = [
        torch.sparse_coo_tensor(
            pairs, weights, (nodes, nodes), check_invariants=True
        ).to_sparse_csr()
        for pairs in (ends, ends.flip(0))
    ]

    def plain(h: Tensor) -> Tensor:
        return torch.zeros_like(h).index_add(0, targets, h.index_select(0, sources)) / divisors

    def kept(h: Tensor) -> Tensor:
        return ProductWithKeptTranspose.apply(h.flatten(1), *matrices).view_as(h)

    return {
        "dindex": lambda h: dt.embedding_bag(h, edges, reduce="mean", fill_value=0),
        "eager": plain,
        "CSR": lambda h: (matrices[0] @ h.flatten(1)).view_as(h),
        "CSR with its transpose": kept,
    }


def step(form: Callable[[Tensor], Tensor], h: Tensor, g: Tensor) -> tuple[Tensor, ...]:
    result = form(h)
    return result.detach(), *torch.autograd.grad(result, h, g)


def replayed(call: Call) -> Call:
    """Capture a step in a CUDA graph, and return a call that replays it."""
    graph = torch.cuda.CUDAGraph()
    call()
    with torch.cuda.graph(graph):
        results = call()

    # The graph reads the step's tensors by address, so `call` must keep them alive.
    def replay(keep_alive: Call = call) -> tuple[Tensor, ...]:
        graph.replay()
        return results

    return replay


def peak_mib(call: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def case(run: Run, layer: Callable[..., Forms], edges: int, captured: bool = False) -> Case:
    torch.manual_seed(run.seed)
    device, nodes = run.device.torch, max(edges // DEGREE, 1)
    sources, targets = (
        (nodes * torch.rand(2, edges, device=device) ** 2).long().clamp(max=nodes - 1)
    )
    h = torch.randn(nodes, HEADS, WIDTH, device=device)
    g, forms = torch.randn_like(h), layer(sources, targets, nodes, captured)
    if run.scale < 1:
        forms.pop("compiled", None)  # Compiling takes longer than a whole smoke run.
    names = ["dindex", "eager"] if captured or run.alone else list(forms)
    calls = {name: partial(step, forms[name], h.detach().requires_grad_(), g) for name in names}
    if captured:
        calls = {name: replayed(call) for name, call in calls.items()}

    def figures() -> dict[str, float]:
        measured = calls if run.gpu and not captured else {}
        return {f"peak MiB of {name}": peak_mib(call) for name, call in measured.items()}

    peers = {name: calls[name] for name in names[1:]}
    return Case(calls["dindex"], peers, rtol=1e-3, atol=1e-3, wait_each=False, figures=figures)


def rows(run: Run) -> Iterator[Row]:
    large = {attention: {"eager": 1.5, "compiled": 0.95}, sage: {"CSR": 1 / 1.1}}
    for layer, targets in large.items():
        for power in (4, 6, 7) if run.gpu else (4, 6):
            make = partial(case, run, layer, run.scaled(10**power, least=100))
            wanted = {"eager": 1 / 1.5} if power == 4 else targets
            yield Row(f"{layer.__name__}, 10^{power} edges", make, wanted if run.gpu else {})
    # These go last, as a capture that fails can leave PyTorch's allocator unusable.
    for layer in large if run.gpu else ():
        for power in 4, 6:
            make = partial(case, run, layer, run.scaled(10**power, least=100), captured=True)
            yield Row(f"{layer.__name__}, 10^{power} edges, in a CUDA graph", make)
