"""Training steps through dindex.torch on batches of ever new shapes, beside eager PyTorch.

A step is a forward and a backward, with int64 ids in no order and about ten edges a node. Every
batch has a new number of edges and of nodes, as sampled batches do, and is made before the timing.
A GPU runs nine kinds of step at about 25,000 and 400,000 edges of width 64. One CPU core runs six,
at a few hundred edges of width 12. The baseline is dindex on as many batches of one shape.

Two more kinds are outside the mean, and have a width of 64 on the CPU too: attention by dot
products, and a variance, which stands for the calls that have no direct path.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import dindex.torch as dt
from benchmarks.harness import BEST_PEER, Call, Case, Row, Run
from benchmarks.harness.measure import ROUNDS
from dindex.torch import compat

torch.set_num_threads(1)

REPEATED = "repeated shape"
HEADS, DEGREE, LAYERS = 8, 10, 3


class Batch(NamedTuple):
    """A graph, with ``offsets`` that cut its edges into as many bags as it has nodes."""

    nodes: int
    sources: Tensor
    targets: Tensor
    offsets: Tensor


Form = Callable[..., Tensor]
Add = Callable[[Tensor, Batch], Tensor]


def index_add(x: Tensor, b: Batch) -> Tensor:
    return x.new_zeros((b.nodes, *x.shape[1:])).index_add_(0, b.targets, x)


def scatter_add(x: Tensor, b: Batch) -> Tensor:
    index = b.targets.view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    return x.new_zeros((b.nodes, *x.shape[1:])).scatter_add_(0, index, x)


def scatter_reduce(reduce: str, b: Batch, x: Tensor) -> Tensor:
    out, index = x.new_zeros((b.nodes, x.shape[1])), b.targets[:, None].expand_as(x)
    return out.scatter_reduce_(0, index, x, reduce, include_self=False)


def degrees(add: Add, b: Batch, like: Tensor) -> Tensor:
    return add(like.new_ones(len(b.targets)), b).clamp_(min=1)[:, None]


def softmax(add: Add, b: Batch, x: Tensor) -> Tensor:
    powers = (x - scatter_reduce("amax", b, x.detach()).index_select(0, b.targets)).exp()
    return powers / add(powers, b).index_select(0, b.targets)


def sage(neighbours: Form, h: Tensor, *weights: Tensor) -> Tensor:
    # ReLU's gradient jumps at zero, so a rounding error could fail the check.
    for own, other in zip(weights[::2], weights[1::2], strict=True):
        h = functional.elu(torch.addmm(h @ own, neighbours(h), other))
    return h


def dindex_sage(b: Batch, *inputs: Tensor) -> Tensor:
    def neighbours(h: Tensor) -> Tensor:
        return dt.embedding_bag(h, b.sources, b.targets, b.nodes, reduce="mean", fill_value=0)

    return sage(neighbours, *inputs)


def plain_sage(add: Add, b: Batch, *inputs: Tensor) -> Tensor:
    counts = degrees(add, b, inputs[0])
    return sage(lambda h: add(h.index_select(0, b.sources), b) / counts, *inputs)


def dindex_attention(b: Batch, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    incoming = dt.Segments.from_ids(b.targets, b.nodes)
    scores = functional.leaky_relu(dt.gather(left, b.sources) + dt.gather(right, b.targets))
    return dt.embedding_bag(h, b.sources, incoming, weights=dt.segment_softmax(scores, incoming))


def plain_attention(add: Add, b: Batch, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    scores = left.index_select(0, b.sources) + right.index_select(0, b.targets)
    weights = softmax(add, b, functional.leaky_relu(scores))
    return add(h.index_select(0, b.sources) * weights[..., None], b)


def dindex_dot_attention(b: Batch, h: Tensor) -> Tensor:
    incoming = dt.Segments.from_ids(b.targets, b.nodes)
    scores = dt.gather_dot(h, b.sources, h, b.targets)
    return dt.embedding_bag(h, b.sources, incoming, weights=dt.segment_softmax(scores, incoming))


def plain_dot_attention(add: Add, b: Batch, h: Tensor) -> Tensor:
    messages = h.index_select(0, b.sources)
    weights = softmax(add, b, (messages * h.index_select(0, b.targets)).sum(-1))
    return add(messages * weights[..., None], b)


def plain_variance(add: Add, b: Batch, x: Tensor) -> Tensor:
    counts = degrees(add, b, x)
    return add((x - (add(x, b) / counts).index_select(0, b.targets)).square(), b) / counts


def plain_bags(add: Add, b: Batch, table: Tensor) -> Tensor:
    bags = torch.repeat_interleave(b.offsets.diff(), output_size=len(b.sources))
    return add(table.index_select(0, b.sources), b._replace(targets=bags))


def with_each_add(form: Form) -> dict[str, Form]:
    return {add.__name__: partial(form, add) for add in (index_add, scatter_add)}


class Step(NamedTuple):
    """The forms of a step, and the shapes of its inputs and then of its result.

    In a shape, E stands for the edges, N the nodes, W the width, H the heads and D for W / H.
    """

    shapes: str
    dindex: Form
    peers: dict[str, Form]


MEANS = with_each_add(lambda add, b, x: add(x, b) / degrees(add, b, x))
MEANS["scatter_reduce"] = partial(scatter_reduce, "mean")

STEPS = {
    "sum": Step(
        "EW NW",
        lambda b, x: dt.segment_sum(x, b.targets, b.nodes),
        with_each_add(lambda add, b, x: add(x, b)),
    ),
    "mean": Step("EW NW", lambda b, x: dt.segment_mean(x, b.targets, b.nodes, fill_value=0), MEANS),
    "max": Step(
        "EW NW",
        lambda b, x: dt.segment_max(x, b.targets, b.nodes, fill_value=0),
        {"scatter_reduce": partial(scatter_reduce, "amax")},
    ),
    "softmax": Step(
        "EH EH", lambda b, x: dt.segment_softmax(x, b.targets, b.nodes), with_each_add(softmax)
    ),
    "gather": Step(
        "NW EW",
        lambda b, x: dt.gather(x, b.sources),
        {
            "index_select": lambda b, x: x.index_select(0, b.sources),
            "index": lambda b, x: x[b.sources],
            "embedding": lambda b, x: functional.embedding(b.sources, x),
            "gather": lambda b, x: x.gather(0, b.sources[:, None].expand(-1, x.shape[1])),
        },
    ),
    "bags": Step(
        "NW NW",
        lambda b, x: dt.embedding_bag(x, b.sources, dt.Segments.from_offsets(b.offsets)),
        {
            "embedding_bag": lambda b, x: functional.embedding_bag(
                b.sources, x, b.offsets, mode="sum", include_last_offset=True
            ),
            **with_each_add(plain_bags),
        },
    ),
}
GPU_STEPS = {
    "compat.scatter mean": Step(
        "EW NW", lambda b, x: compat.scatter(x, b.targets, 0, None, b.nodes, "mean"), MEANS
    ),
    "GraphSAGE": Step(f"NW {'WW ' * 2 * LAYERS}NW", dindex_sage, with_each_add(plain_sage)),
    "attention": Step("NHD NH NH NHD", dindex_attention, with_each_add(plain_attention)),
}
OUTSIDE_THE_MEAN = {
    "dot-product attention": Step(
        "NHD NHD", dindex_dot_attention, with_each_add(plain_dot_attention)
    ),
    "variance": Step(
        "EW NW",
        lambda b, x: dt.segment_reduce(x, b.targets, b.nodes, reduce="var", fill_value=0),
        with_each_add(plain_variance),
    ),
}


def draw_steps(
    run: Run, step: Step, sizes: list[tuple[int, int]], width: int
) -> list[tuple[Batch, list[Tensor], Tensor]]:
    """Return a batch, its inputs and its result's gradient for each number of edges and nodes."""
    device, shapes = run.device.torch, step.shapes.split()

    def shape_of(letters: str, edges: int, nodes: int) -> list[int]:
        axes = {"E": edges, "N": nodes, "W": width, "H": HEADS, "D": width // HEADS}
        return [axes[letter] for letter in letters]

    most = [max(column) for column in zip(*sizes, strict=True)]
    pools = [
        torch.randn(shape_of(letters, *most), device=device)
        / (width**0.5 if letters == "WW" else 1)
        for letters in shapes
    ]
    steps = []
    for edges, nodes in sizes:
        sources, targets = (torch.randint(nodes, (edges,), device=device) for _ in range(2))
        offsets = torch.searchsorted(targets.sort()[0], torch.arange(nodes + 1, device=device))
        *inputs, g = (
            pool[: shape_of(letters, edges, nodes)[0]].detach()
            for pool, letters in zip(pools, shapes, strict=True)
        )
        batch = Batch(nodes, sources, targets, offsets)
        steps.append((batch, [x.requires_grad_() for x in inputs], g))
    return steps


def stepping(form: Form, steps: list[tuple[Batch, list[Tensor], Tensor]]) -> Call:
    """Return a call that takes the next step each time."""
    remaining = itertools.cycle(steps)

    def call() -> tuple[Tensor, ...]:
        batch, inputs, g = next(remaining)
        result = form(batch, *inputs)
        return result.detach(), *torch.autograd.grad(result, inputs, g)

    return call


def case(run: Run, name: str, step: Step, edges: int, width: int) -> Case:
    # Each row has shapes of its own, so that none finds what an earlier one has planned.
    draw = random.Random(f"{run.seed} {name}")
    torch.manual_seed(draw.getrandbits(32))
    calls = run.scaled(10 if run.gpu else 30)
    counts = draw.sample(range(edges * 2 // 3, edges * 4 // 3), 1 + (1 + ROUNDS) * calls)
    sizes = [(count, round(count / DEGREE * draw.uniform(0.8, 1.2))) for count in counts]
    new = draw_steps(run, step, sizes, width)
    repeated = draw_steps(run, step, [(edges, edges // DEGREE)] * len(sizes), width)
    return Case(
        stepping(step.dindex, new),
        {f"PyTorch {form}": stepping(peer, new) for form, peer in step.peers.items()},
        baselines={REPEATED: stepping(step.dindex, repeated)},
        rtol=1e-3,
        atol=2e-2 if "WW" in step.shapes else 1e-3,  # A weight's gradient sums over all nodes.
        calls=calls,
        wait_each=False,
    )


def rows(run: Run) -> Iterator[Row]:
    # A smoke run on the CPU also tries the steps that are timed on a GPU only.
    steps = STEPS | GPU_STEPS if run.gpu or run.scale < 1 else STEPS
    for edges in (25_000, 400_000) if run.gpu else (400,):
        for kind, step in (steps | OUTSIDE_THE_MEAN).items():
            name = f"{kind}, {edges:,} edges"
            width = 64 if run.gpu or kind not in STEPS else 12
            make = partial(case, run, name, step, run.scaled(edges, least=400), width)
            targets = {BEST_PEER: 0.7 if run.gpu else 0.5} if kind in steps else {}
            yield Row(name, make, targets, in_mean=kind in steps)


def mean_targets(run: Run) -> dict[str, float]:
    return {BEST_PEER: 1.2 if run.gpu else 1.0, REPEATED: 1 / 1.2}
