"""A PyTorch operator for each op of the registry: its schema, its kernel and its fake kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from dindex._core.opdef import ArrayMeta, OpDef, Parameter, Unknown
from dindex._ops.registry import ALL_OPS
from dindex.torch._prepared import BAGS, IDS, Prepared, Spec, for_arrays, from_parts
from dindex.torch._tangents import call_checked, refusing_forward_mode
from dindex.torch._tensors import (
    are_plain,
    array_of,
    numpy_dtype,
    running_on,
    tensor_of,
    torch_dtype,
)

#: A checked call waits for the GPU, which a CUDA graph cannot capture.
MAY_WAIT = (torch.Tag.cudagraph_unsafe,)
_REQUIRES_GRAD = attrgetter("requires_grad")
_TYPES = {
    "array": "Tensor",
    "flag": "bool",
    "integer": "Scalar",
    "float": "float",
    "size": "SymInt",
    "shape": "SymInt[]",
    "value": "Scalar",
    "values": "float[]",
    "dtype": "ScalarType",
}


class Operator:
    """Takes the op's arguments by position. Last is the ``spec`` of its ids: see _prepared.py."""

    def __init__(self, op: OpDef) -> None:
        self.op, self.name = op, op.name
        # Tensors have no chunks.
        options = [p for p in op.options if not p.call_only and p.name != "chunks"]
        parameters = [p for p in op.parameters if p.kind == "array" or p in options]
        self.inputs = [p.name for p in op.inputs]
        #: The input that may be a ``Segments``.
        self.index = next((p.name for p in op.inputs if p.takes_segments), None)
        self.names = [p.name for p in parameters] + ["spec"] * bool(self.index)
        #: Where the inputs stand among the arguments.
        self.places = [*map(self.names.index, self.inputs)]
        self.defaults = op.defaults
        self.optional = [p.name for p in op.inputs if not p.required]
        self.options = [p.name for p in options if p.kind not in ("shape", "values")]
        self.integers = [
            p.name for p in options if p.kind in ("integer", "size") and p.name != "ddof"
        ]
        self._takes_out = any(p.kind == "buffer" for p in op.options)
        # Autograd alone sees a gradient, and does not mind whose memory it is in.
        self._own_memory = not op.name.startswith("grad.")
        declared = [*map(_declared, parameters), *["SymInt[] spec"] * bool(self.index)]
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

    def flatten_prepared(self, given: dict[str, Any]) -> None:
        """Replace ``Segments`` or ``Bags`` among some arguments by their tensors and their spec."""
        given["spec"] = []
        if not self.index:
            return
        if isinstance(bags := given.get("indices"), Prepared) and bags._spec[0] == BAGS:
            if given[self.index] is not None:
                raise TypeError("Bags have their own ids, so ids cannot be given beside them")
            given["indices"], given["spec"] = bags._tensors[0], bags._spec
            given[self.index] = bags._tensors[1] if len(bags._tensors) > 1 else None
        elif isinstance(ids := given[self.index], Prepared) and ids._spec[0] != BAGS:
            given[self.index], given["spec"] = ids._tensors[0], ids._spec

    def unflatten_prepared(
        self, given: dict[str, Any], make: Callable[[tuple[Tensor, ...], Spec], Any] = from_parts
    ) -> None:
        """Undo ``flatten_prepared``, with the object that ``make`` gives for the tensors."""
        if not (self.index and (spec := given.pop("spec"))):
            return
        if spec[0] == BAGS:
            tensors = tuple(x for x in (given["indices"], given[self.index]) if x is not None)
            given["indices"], given[self.index] = make(tensors, spec), None
        else:
            given[self.index] = make((given[self.index],), spec)

    def kernel(self, *arguments: Any, out: Tensor | None = None) -> Any:
        """Run the op on arrays that view the tensors, with no record for autograd."""
        device, given = self._device(arguments), dict(zip(self.names, arguments, strict=True))
        # On a GPU, CuPy allocates from PyTorch anyway.
        if out is None and self._takes_out and device.type != "cuda":
            (result,) = self._result_metas(given)
            if not any(isinstance(n, Unknown) for n in result.shape):
                out = torch.empty(result.shape, dtype=torch_dtype(result.dtype), device=device)
        if given.get("dtype") is not None:
            given["dtype"] = numpy_dtype(given["dtype"])
        with running_on(device):
            self.unflatten_prepared(given, for_arrays)
            for name in self.inputs:
                if isinstance(given[name], Tensor):
                    given[name] = array_of(given[name], name)
            if out is not None:
                self.op.function(**given, out=array_of(out, "out"))
                return out
            results = self.op.function(**given)
            if isinstance(results, tuple):
                return tuple(tensor_of(x, device, self._own_memory) for x in results)
            return None if results is None else tensor_of(results, device, self._own_memory)

    def _result_metas(self, given: dict[str, Any]) -> Sequence[ArrayMeta]:
        metas: dict[str, Any] = given | {
            name: ArrayMeta(tuple(x.shape), numpy_dtype(x.dtype))
            for name in self.inputs
            if (x := given[name]) is not None
        }
        if metas.get("dtype") is not None:
            metas["dtype"] = numpy_dtype(metas["dtype"])
        if self.index and (spec := given["spec"]) and (ids := metas[self.index]):
            shape = ids.shape if spec[0] == IDS else (Unknown(),)
            metas[self.index] = ids._replace(shape=shape, segments=spec[1])
        return self.op.result_metas(metas)

    def _fake(self, *arguments: Any) -> Any:
        metas = self._result_metas(dict(zip(self.names, arguments, strict=True)))
        device, unknown = self._device(arguments), None
        if any(isinstance(n, Unknown) for meta in metas for n in meta.shape):
            unknown = torch.library.get_ctx().new_dynamic_size()
        shapes: list[Any] = [
            [unknown if isinstance(n, Unknown) else n for n in m.shape] for m in metas
        ]
        results = tuple(
            torch.empty(shape, dtype=torch_dtype(meta.dtype), device=device)
            for shape, meta in zip(shapes, metas, strict=True)
        )
        return results[0] if len(results) == 1 else results or None

    def _device(self, arguments: Any) -> torch.device:
        """Return that of the first input. Others may be on the CPU, and then move at each call."""
        device: torch.device = arguments[self.places[0]].device
        for k in self.places[1:]:
            if (x := arguments[k]) is not None and x.device != device and not x.is_cpu:
                first, name = self.inputs[0], self.names[k]
                raise TypeError(f"{first} is on {device}, but {name} is on {x.device}")
        return device


def _declared(p: Parameter) -> str:
    return f"{_TYPES.get(str(p.kind), 'str')}{'?' * (p.default is None)} {p.name}"


OPERATORS = {name: Operator(op) for name, op in ALL_OPS.items() if not op.short_for}
