"""The backward of each operator, in terms of ``dindex.grad`` and of other operators.

A rule takes the call and ``g``, and gives the gradients of the inputs named in ``c.wanted``. Rules
are written without conjugates, as ``dindex.grad`` is; _backward.py adds PyTorch's.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, get_args

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dindex._blocks.edges import FEW_ON_GPU
from dindex._ops import gradients
from dindex._spec.reducers import LINEAR
from dindex.torch._functions import function_of
from dindex.torch._operators import MAY_WAIT, OPERATORS, are_plain
from dindex.torch._segments import Segments, prepared
from dindex.torch._shapes import WAYS, Call, labelled
from dindex.torch._tangents import refusing_forward_mode
from dindex.torch._tensors import array_of, running_on, tensor_of

Gradients: TypeAlias = dict[str, Tensor]

_F = {name: function_of(name) for name in OPERATORS}
_READ_BY = {"scatter": "gather", "scatter_nd": "gather_nd", "scatter_along_axis": "take_along_axis"}


def _read_kernel(
    g: Tensor, indices: Tensor, shape: Sequence[int], name: str, axis: int, batch_dims: int,
    mode: str, signed: bool,
) -> Tensor:  # fmt: skip
    with running_on(g.device):
        arrays = array_of(g, "g"), array_of(indices, "indices")
        result = gradients.of_read(
            *arrays, tuple(shape), WAYS[name], axis, batch_dims, mode, signed
        )
        return tensor_of(result, g.device, False)


_grad_read = torch.library.custom_op(
    "dindex::grad_read", refusing_forward_mode(_read_kernel), mutates_args=(), tags=MAY_WAIT
)


@torch.library.custom_op("dindex::grad_segment_cumsum", mutates_args=(), tags=MAY_WAIT)
@refusing_forward_mode
def _grad_cumsum(g: Tensor, ids: Tensor, form: Sequence[int], axis: int) -> Tensor:
    with running_on(g.device):
        index = prepared(ids, form) if form else array_of(ids, "ids")
        return tensor_of(gradients.segment_cumsum(array_of(g, "g"), index, axis), g.device, False)


_grad_read.register_fake(lambda g, indices, shape, *_: g.new_empty(shape))
_grad_cumsum.register_fake(lambda g, *_: g.new_empty(g.shape))


def _read(name: str, c: Call, g: Tensor) -> Gradients:
    where = getattr(c, "axis", 0), getattr(c, "batch_dims", 0)
    read = _read_kernel if not torch.is_grad_enabled() and are_plain(g, c.indices) else _grad_read
    # The forward has checked the indices, so there is nothing to wait for.
    mode = "fill" if c.mode == "raise" else c.mode
    return {"x": read(g, c.indices, c.forms["x"][0], name, *where, mode, c.wrap_negative)}


def _write(name: str, c: Call, g: Tensor) -> Gradients:
    def read(x: Tensor, fill: int) -> Tensor:
        axis = [c.axis] if hasattr(c, "axis") else []
        return _F[_READ_BY[name]](
            x, c.indices, *axis, mode="fill", fill_value=fill, wrap_negative=c.wrap_negative
        )

    if c.reduce == "sum":
        return {"x": g, "updates": read(g, 0)} if "updates" in c.wanted else {"x": g}
    # Each element of x is a segment: its own value first, and then its updates.
    size = c.x.numel()
    places = torch.arange(size, device=g.device)
    targets = read(places.view(c.x.shape), -1)
    data = torch.cat([c.x.flatten(), c.updates.to(c.x).expand(targets.shape).flatten()])
    ids, reduce = torch.cat([places, targets.flatten()]), "last" if c.reduce == "set" else c.reduce
    slopes = _F["grad.segment_reduce"](g.flatten(), data, ids, size, reduce=reduce, mode="drop")
    return {"x": slopes[:size].view(c.x.shape), "updates": slopes[size:].view(targets.shape)}


def _segment_reduce(c: Call, g: Tensor) -> Gradients:
    if c.weights is not None:
        return _weighted(c, g)
    if c.reduce not in get_args(gradients.Differentiable):
        refuse_gradient(f"the {c.reduce} of a segment")
    # Values that the call's dtype rounds to one are tied.
    data = c.data if c.dtype is None or c.data.is_complex() else c.data.to(c.dtype)
    own = {"g": g, "data": data, "num_segments": g.shape[c.axis % data.ndim]}
    return {"data": _again("grad.segment_reduce", c, "reduce axis ddof skipna", **own)}


def _weighted(c: Call, g: Tensor) -> Gradients:
    """Of a sum, mean, var or std whose rows count as often as their weights say."""
    axis, count = c.axis % c.data.ndim, labelled(c.ids, c.form)
    rest = c.data.shape[axis + count :]
    work = torch.promote_types(torch.result_type(c.data, c.weights), torch.float32)
    x, g, size = c.data.to(work), g.to(torch.promote_types(g.dtype, work.to_real())), g.shape[axis]
    w = c.weights.to(x.device).reshape(*x.shape[axis : axis + count], *(1,) * len(rest))

    def of_segment(values: Tensor, reduce: str, ddof: float = 0) -> Tensor:
        own = {"data": values, "num_segments": size, "reduce": reduce, "ddof": ddof}
        return _again("segment_reduce", c, "axis skipna weights", **own)

    def of_row(values: Tensor) -> Tensor:
        """Its segment's value, or 0 if it is dropped or skipped."""
        own = {"g": values, "data": x, "num_segments": size, "reduce": "sum"}
        return _again("grad.segment_reduce", c, "axis skipna", **own)

    def centered(values: Tensor) -> Tensor:
        return values - of_row(of_segment(values, "mean"))

    # What each row's share of g is multiplied by, for its value and for its weight.
    by_value, by_weight, of_weights = w, x, "weights" in c.wanted
    if c.reduce != "sum":
        counted = torch.where(x.isnan() & c.skipna, torch.nan, 1).to(work.to_real())
        total = of_segment(counted, "sum")
        if of_weights or c.reduce != "mean":
            # The second time takes out the mean's rounding, which may be as large as the spread.
            by_weight = gap = centered(centered(x))
        if c.reduce != "mean":
            variance, total = of_segment(x, "var", c.ddof), (total - c.ddof).clamp(min=0)
            by_value = 2 * w * gap.conj()
            if of_weights:
                by_weight = (gap * gap.conj()).real - of_row(variance)
            if c.reduce == "std":  # A root has no slope at 0.
                total = total * torch.where(variance == 0, torch.inf, 2 * variance.sqrt())
        g = torch.where(g == 0, 0, g / total)
    share, found = of_row(g), {}
    for name in c.wanted:
        factor = by_value if name == "data" else by_weight
        found[name] = torch.where(share == 0, 0, share * factor)
        if found[name].requires_grad:  # Autograd would find no slope wherever g is 0.
            found[name].register_hook(refuse_second_derivative)
    if of_weights:
        found["weights"] = found["weights"].sum_to_size(w.shape).reshape(c.weights.shape)
    return found


def _topk(c: Call, g: Tensor) -> Gradients:
    shape = c.forms["data"][0]
    axis, count = c.axis % len(shape), labelled(c.ids, c.form)
    rows = (*shape[:axis], math.prod(shape[axis : axis + count]), *shape[axis + count :])
    ranked = (*shape[:axis], g.shape[axis] * c.k, *shape[axis + count :])
    read = g.reshape(ranked), c.positions.reshape(ranked)
    return {"data": _grad_read(*read, rows, "take_along_axis", axis, 0, "fill", False).view(shape)}


def _reduce_again(c: Call, g: Tensor) -> Gradients:
    """The gradient of a linear reducer's gradient is the reducer, and does not depend on data."""
    if c.reduce not in LINEAR or c.skipna:
        refuse_second_derivative()
    reduced = _again("segment_reduce", c, "num_segments reduce axis", data=g, fill_value=0)
    return {"g": reduced, "data": g.new_zeros(()).expand_as(g)}


def _segment_softmax(c: Call, g: Tensor) -> Gradients:
    return {"data": _again("grad.segment_softmax", c, "result num_segments axis", g=g)}


def _embedding_bag(c: Call, g: Tensor) -> Gradients:
    own, same = {"g": g, "num_segments": g.shape[0]}, "table indices reduce weights"
    # The forward has checked the entries, and a sum does not count them, so it need not wait. But
    # a large graph's edges are worth the wait, as they are then not grouped again.
    found, is_large = {}, c.form and statically_known_true(c.indices.numel() > FEW_ON_GPU)
    for name in c.wanted:
        trusts = c.reduce == "sum" and not (is_large and name == "table")
        checks = {"sorted": False, "mode": "drop"} if trusts else {}
        found[name] = _again("grad.embedding_bag", c, same, **own, **checks, wrt=name)
    return found


def _gather_dot(c: Call, g: Tensor) -> Gradients:
    row, found = torch.broadcast_shapes(c.a.shape[1:], c.b.shape[1:]), {}
    for name, own, other, theirs in ("a", c.i, c.b, c.j), ("b", c.j, c.a, c.i):
        if name in c.wanted:
            table, rows = other.to(g.device).expand(other.shape[0], *row), getattr(c, name).shape[0]
            found[name] = _F["embedding_bag"](table, theirs, own, rows, weights=g, mode="drop")
    return found


def _pad(c: Call, g: Tensor) -> Gradients:
    shape, count = c.forms["values"][0], labelled(c.lengths, c.form) if c.form else 1
    lengths = Segments(c.lengths, list(c.form)) if c.form else c.lengths
    rows = torch.arange(size := math.prod(shape[:count]), device=g.device).view(shape[:count])
    sources = _F["pad"](rows, lengths, g.shape[1], fill_value=-1, keep=c.keep)
    flat = _grad_read(g, sources, (size, *shape[count:]), "gather", 0, 0, "fill", False)
    return {"values": flat.view(shape)}


def _reverse_sequence(c: Call, g: Tensor) -> Gradients:
    return {"x": _F["reverse_sequence"](g, c.lengths, seq_axis=c.seq_axis, batch_axis=c.batch_axis)}


def _again(name: str, c: Call, same: str, **own: Any) -> Tensor:
    """An operator on the segments of ``c``. It also takes from ``c`` the arguments in ``same``."""
    operator, taken = OPERATORS[name], ["ids", "form", "sorted", "mode", *same.split()]
    given = operator.defaults | {key: getattr(c, key) for key in taken} | own
    return operator(*map(given.__getitem__, operator.names))


RULES: dict[str, Callable[[Call, Tensor], Gradients]] = {
    **{name: partial(_read, name) for name in WAYS},
    **{name: partial(_write, name) for name in _READ_BY},
    "segment_reduce": _segment_reduce,
    "grad.segment_reduce": _reduce_again,
    "segment_softmax": _segment_softmax,
    "segment_cumsum": lambda c, g: {"data": _grad_cumsum(g, c.ids, c.form, c.axis)},
    "segment_topk": _topk,
    "embedding_bag": _embedding_bag,
    "gather_dot": _gather_dot,
    "pad": _pad,
    "unpad": lambda c, g: {"padded": _F["pad"](g, c.lengths, c.padded.shape[1])},
    "reverse_sequence": _reverse_sequence,
}


def unread(name: str, c: Call) -> tuple[str, ...]:
    """The float inputs whose values a rule does not read. They need not stay in memory."""
    if name == "gather_dot":
        return ()
    if name == "embedding_bag":
        return ("table",) if c.reduce in LINEAR and "weights" not in c.wanted else ()
    if name == "segment_reduce":
        reads = c.skipna or "weights" in c.forms or c.reduce not in (*LINEAR, "first", "last")
        return () if reads else ("data",)
    if name in _READ_BY and c.reduce in ("prod", "min", "max"):
        return ()
    return "x", "updates", "g", "data", "values", "padded"


def refuse_gradient(name: str, *_: Any) -> None:
    raise NotImplementedError(f"dindex has no gradient for {name}")


def refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("dindex has no second derivative for this operation")


def _keep_read(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, indices, _, *ctx.options = inputs
    ctx.save_for_backward(indices)


def _read_again(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient of a gather's gradient is the gather."""
    name, axis, batch_dims, mode, signed = ctx.options
    where = {"axis": axis, "batch_dims": batch_dims}
    where = {key: n for key, n in where.items() if key in OPERATORS[name].names}
    read = _F[name](g, *ctx.saved_tensors, **where, mode=mode, fill_value=0, wrap_negative=signed)
    return read, *(None,) * 7


_grad_read.register_autograd(_read_again, setup_context=_keep_read)
_grad_cumsum.register_autograd(refuse_second_derivative)
