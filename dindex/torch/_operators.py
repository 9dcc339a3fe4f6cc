"""A PyTorch operator for each op of the registry: its schema, its kernel and its fake kernel."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from dindex._ops.registry import OPS, Input, Op, Option
from dindex.torch._segments import prepared
from dindex.torch._shapes import Call, result_forms
from dindex.torch._tangents import call_checked, refusing_forward_mode
from dindex.torch._tensors import array_of, numpy_dtype, running_on, tensor_of

#: A checked call waits for the GPU, which a CUDA graph cannot capture.
MAY_WAIT = (torch.Tag.cudagraph_unsafe,)
_PLAIN = frozenset([Tensor, torch.nn.Parameter])
_REQUIRES_GRAD = attrgetter("requires_grad")
_TYPES = {
    "flag": "bool",
    "integer": "Scalar",
    "float": "float",
    "size": "SymInt",
    "value": "Scalar",
    "dtype": "ScalarType",
}


class Operator:
    """Takes the op's arguments by position. Last is the ``form`` of its ids: see _segments.py."""

    def __init__(self, op: Op) -> None:
        self.op, self.name = op, op.name
        # Tensors have no chunks.
        options = [p for p in op.options if not p.call_only and p.name != "chunks"]
        parameters = [p for p in op.parameters if isinstance(p, Input) or p in options]
        self.inputs = [p.name for p in op.inputs]
        #: The input that may be a ``Segments``.
        self.index = "lengths" if op.name == "pad" else "ids" if "ids" in self.inputs else None
        self.names = [p.name for p in parameters] + ["form"] * bool(self.index)
        #: Where the inputs stand among the arguments.
        self.places = [*map(self.names.index, self.inputs)]
        self.defaults = {p.name: p.default for p in op.parameters if not p.required}
        self.optional = [p.name for p in op.inputs if not p.required]
        self.options = [p.name for p in options]
        self.integers = [
            p.name for p in options if p.kind in ("integer", "size") and p.name != "ddof"
        ]
        self._takes_out = any(p.kind == "buffer" for p in op.options)
        # Autograd alone sees a gradient, and does not mind whose memory it is in.
        self._own_memory = not op.name.startswith("grad.")
        declared = [*map(_declared, parameters), *["SymInt[] form"] * bool(self.index)]
        self.custom = torch.library.custom_op(
            f"dindex::{op.name.replace('.', '_')}",
            refusing_forward_mode(self.kernel),
            mutates_args=(),
            tags=MAY_WAIT,
            schema=f"({', '.join(declared)}) -> ({', '.join(['Tensor'] * len(op.results))})",
        )
        self.custom.register_fake(self._fake)
        #: The kernel with its backward, and with no dispatcher in between.
        self.recorded: Callable[..., Any] = partial(call_checked, self.custom)
        if not op.results:
            # Or a compiler would drop the check, as nothing uses its result.
            self.custom.register_effect(torch.library.EffectType.ORDERED)

    def __call__(self, *arguments: Any) -> Any:
        """The dispatcher takes longer than a small call, so only what needs it goes through it."""
        tensors = [arguments[k] for k in self.places if arguments[k] is not None]
        if not are_plain(*tensors):
            return call_checked(self.custom, *arguments)
        if torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors)):
            return self.recorded(*arguments)
        return self.kernel(*arguments)

    def call_of(self, arguments: Any) -> Call:
        return SimpleNamespace(**dict(zip(self.names, arguments, strict=True)))

    def kernel(self, *arguments: Any, out: Tensor | None = None) -> Any:
        """With no record for autograd."""
        device, given = self._device(arguments), dict(zip(self.names, arguments, strict=True))
        # On a GPU, CuPy allocates from PyTorch anyway.
        if out is None and self._takes_out and device.type != "cuda":
            ((shape, dtype),) = result_forms(self.name, SimpleNamespace(**given))
            out = None if None in shape else torch.empty(shape, dtype=dtype, device=device)
        form = given.pop("form", None)
        if given.get("dtype") is not None:
            given["dtype"] = numpy_dtype(given["dtype"])
        with running_on(device):
            for name in self.inputs:
                if (x := given[name]) is not None:
                    is_segments = form and name == self.index
                    given[name] = prepared(x, form) if is_segments else array_of(x, name)
            if out is not None:
                self.op.function(**given, out=array_of(out, "out"))
                return out
            result = self.op.function(**given)
            if isinstance(result, tuple):
                return tuple(tensor_of(x, device, self._own_memory) for x in result)
            return None if result is None else tensor_of(result, device, self._own_memory)

    def _fake(self, *arguments: Any) -> Any:
        forms, device = result_forms(self.name, self.call_of(arguments)), self._device(arguments)
        unknown: Any = None
        if any(n is None for shape, _ in forms for n in shape):
            unknown = torch.library.get_ctx().new_dynamic_size()
        results = tuple(
            torch.empty([unknown if n is None else n for n in shape], dtype=dtype, device=device)
            for shape, dtype in forms
        )
        return results[0] if len(results) == 1 else results or None

    def _device(self, arguments: Any) -> torch.device:
        """That of the first input. Others may be on the CPU, and then move at each call."""
        device: torch.device = arguments[self.places[0]].device
        for k in self.places[1:]:
            if (x := arguments[k]) is not None and x.device != device and not x.is_cpu:
                first, name = self.inputs[0], self.names[k]
                raise TypeError(f"{first} is on {device}, but {name} is on {x.device}")
        return device


def are_plain(*tensors: Tensor) -> bool:
    """Whether they have memory, and nothing traces, transforms or fakes the calls on them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function(tensors):
        return False
    try:
        # A new tensor shows a transform or a fake mode that the arguments are older than.
        tensors += (torch.empty(1),)
        return _PLAIN.issuperset(map(type, tensors)) and all(map(Tensor.data_ptr, tensors))
    except RuntimeError:
        return False


def _declared(p: Input | Option) -> str:
    kind = "Tensor" if isinstance(p, Input) else _TYPES.get(str(p.kind), "str")
    kind += "[]" * (p.name == "q")
    return f"{kind}{'?' * (p.default is None)} {p.name}"


#: The named forms of ``segment_reduce`` go through it.
NAMED_FORMS = {f"segment_{name}": name for name in ("sum", "prod", "mean", "min", "max")}
# The gradient of ``gather`` is one of three: see _backward.py.
OPERATORS = {
    name: Operator(op) for name, op in OPS.items() if name not in (*NAMED_FORMS, "grad.gather")
}
