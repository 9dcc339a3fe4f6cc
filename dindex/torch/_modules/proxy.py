"""An empty tensor that serves as ``.grad``, and passes operations on to a table's gradient.

It serves what programs do to every parameter's gradient: take a norm, look for infinities, scale,
clamp and zero. Any other change raises, since it would miss the table.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dindex._table.state import identity
from dindex.torch._modules.sparse import History, coalesce

if TYPE_CHECKING:
    from dindex.torch._modules.gradient import TableGradient

_Function = Callable[..., Any]

_ALIASES = {"data", "detach", "detach_", "flatten", "ravel", "requires_grad_", "reshape", "view"}
_REDUCTIONS = {"all", "amax", "amin", "any", "linalg_norm", "max", "min", "norm", "sum"}
_ELEMENTWISE = {
    "abs", "clone", "cpu", "div", "double", "float", "isfinite", "isinf", "isnan", "mul", "pow",
    "square", "to", "__mul__", "__pow__", "__rmul__", "__truediv__",
}  # fmt: skip
_SCALINGS = {
    "mul_": "mul_", "__imul__": "mul_", "div_": "div_", "__idiv__": "div_", "__itruediv__": "div_",
}  # fmt: skip
_CLAMPS = {"clamp_", "clamp_max_", "clamp_min_", "clip_", "nan_to_num_"}
_OTHER_WRITES = {"all_reduce", "broadcast", "reduce", "set data", "__iadd__", "__isub__"}
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"


def unsupported(what: str) -> RuntimeError:
    """Return the error for a change that cannot be made to a table's gradient."""
    return RuntimeError(
        f"{what} cannot reach the gradient of a dindex table, for which an empty parameter stands. "
        "Scale or clip that gradient in place, average it by step(process_group=...), or leave out "
        "the parameters whose numel() is 0"
    )


class _CopiesAsPlain(Tensor):
    """A tensor whose copies are plain tensors."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.as_subclass(Tensor).clone()


class GradProxy(_CopiesAsPlain):
    """Stands for the summed gradients of one or more modules over a table."""

    _gradients: list[weakref.ref[TableGradient]]
    #: Averages the gradients over the ranks. Only the proxies of a ``TableOptimizer`` have it.
    average: Callable[[], object] | None

    @classmethod
    def of(
        cls,
        gradients: Sequence[TableGradient],
        like: Tensor,
        average: Callable[[], object] | None = None,
    ) -> GradProxy:
        """Return a proxy with the dtype and device of the empty tensor ``like``."""
        proxy = torch.empty_like(like).as_subclass(cls)
        proxy._gradients, proxy.average = [weakref.ref(each) for each in gradients], average
        return proxy

    @property
    def gradients(self) -> list[TableGradient]:
        return [gradient for ref in self._gradients if (gradient := ref()) is not None]

    def entries(self) -> Tensor:
        """Return the gradient's values, for a reduction."""
        return _entries(self._current(), self.device)

    def _current(self) -> list[TableGradient]:
        if self.average is not None:
            self.average()
        return self.gradients

    @classmethod
    def __torch_function__(
        cls, func: _Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = _name_of(func), kwargs or {}
        first: Any = args[0] if args else kwargs.get("input", kwargs.get("tensor"))
        if isinstance(kwargs.get("out"), GradProxy):
            raise unsupported(f"{name} with out=")
        if name == _UNSCALE:
            _unscale([x for x in first if isinstance(x, GradProxy)], func, *args[1:])
            dense = [x for x in first if not isinstance(x, GradProxy)]
            return func(dense, *args[1:]) if dense else None
        if name == "_foreach_norm":
            return [torch.linalg.vector_norm(x, *args[1:], **kwargs) for x in first]
        if name.startswith("_foreach_") and name.endswith("_"):
            for k, x in enumerate(first):
                if isinstance(x, GradProxy):
                    own = [arg[k] if isinstance(arg, list | tuple) else arg for arg in args[1:]]
                    x._write(name.removeprefix("_foreach_"), own, kwargs)
        elif isinstance(first, GradProxy):
            if name in _ALIASES:
                result = _call_plain(func, args, kwargs)
                return first if (result.shape, result.dtype) == ((0,), first.dtype) else result
            if name == "linalg_vector_norm":
                return _Norm.of(first._current(), first.device, args[1:], kwargs)
            if name in _SCALINGS or name in _OTHER_WRITES or _is_in_place(name):
                first._write(name, args[1:], kwargs)
                return first
            return _read(name, func, args, kwargs)
        return _call_plain(func, args, kwargs)

    def _write(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Apply the in-place method ``name`` to the gradients."""
        if name == "zero_":
            for gradient in self.gradients:
                gradient.discard() if self.average is None else gradient.clear()
            return
        if not ((name in _SCALINGS or name in _CLAMPS) and _are_scalars(args, kwargs)):
            raise unsupported(name)
        for gradient in self._current():
            if name in _CLAMPS and (parts := gradient.parts):
                # A bound applies to the sum of the parts.
                kept = gradient.held or gradient.recent
                gradient.held.clear()
                gradient.recent.clear()
                kept.append(coalesce(parts, gradient.table.shape))
            for part in gradient.parts:
                values = part.on_current_stream().values
                given = [x.to(values.device) if isinstance(x, Tensor) else x for x in args]
                with torch.no_grad():
                    getattr(values, _SCALINGS.get(name, name))(*given, **kwargs)
                if name in _CLAMPS and name != "nan_to_num_":
                    part.history |= History.CLAMPED
                clipped = part.history & (History.CLAMPED | History.MEASURED_LOCALLY)
                if clipped and History.LOCAL in part.history:
                    part.history |= History.CLIPPED_LOCALLY


class _Derived(_CopiesAsPlain):
    """The empty result of an elementwise operation on a proxy, as in ``grad.pow(2).sum()``."""

    _entries: Tensor

    def entries(self) -> Tensor:
        return self._entries

    @classmethod
    def __torch_function__(
        cls, func: _Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _read(_name_of(func), func, args, kwargs or {})


class _Norm(_CopiesAsPlain):
    """The norm of a proxy, which remembers its table.

    Clipping stacks a norm for each parameter. Where modules share a table, the norm of their sum
    must take the place of theirs, as it does for tied weights.
    """

    _gradients: list[TableGradient]
    _arguments: tuple[Sequence[Any], dict[str, Any]]

    @classmethod
    def of(
        cls,
        gradients: list[TableGradient],
        device: torch.device,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Tensor:
        norm = torch.linalg.vector_norm(_entries(gradients, device), *args, **kwargs)
        norm = norm.as_subclass(cls)
        norm._gradients, norm._arguments = gradients, (args, kwargs)
        return norm

    @classmethod
    def __torch_function__(
        cls, func: _Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.stack and args:
            args = (cls._merge_shared(list(args[0])), *args[1:])
        result = _call_plain(func, args, kwargs or {})
        if func is Tensor.to and isinstance(args[0], _Norm):
            result = result.as_subclass(cls)
            vars(result).update(vars(args[0]))
        return result

    def __format__(self, spec: str) -> str:
        return format(self.as_subclass(Tensor), spec)

    @classmethod
    def _merge_shared(cls, norms: list[Any]) -> list[Any]:
        places = defaultdict(list)
        for k, norm in enumerate(norms):
            if isinstance(norm, _Norm) and norm._gradients:
                places[identity(norm._gradients[0].table)].append(k)
        for first, *others in places.values():
            gradients = [each for k in (first, *others) for each in norms[k]._gradients]
            # The same gradient twice means norms from several steps, which are being logged.
            if others and len(set(gradients)) == len(gradients):
                device = norms[first].device
                norms[first] = cls.of(gradients, device, *norms[first]._arguments).to(device)
                for k in others:
                    norms[k] = torch.zeros_like(norms[k])
        return norms


def _entries(gradients: list[TableGradient], device: torch.device) -> Tensor:
    """Return the flat values of the gradients' sum, with one 0 for all rows that have none."""
    parts = [part for gradient in gradients for part in gradient.parts]
    if not parts:
        return torch.zeros(1, device=device)
    for part in parts:
        if History.LOCAL in part.history:
            part.history |= History.MEASURED_LOCALLY
    shape = gradients[0].table.shape
    values = coalesce(parts, shape).values
    return torch.cat([values.flatten(), values.new_zeros(int(len(values) < shape[0]))])


def _read(name: str, func: _Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operation that changes no gradient."""
    if args and isinstance(args[0], GradProxy | _Derived) and _are_scalars(args[1:], kwargs):
        if name in _REDUCTIONS or name == "linalg_vector_norm":
            return func(args[0].entries(), *args[1:], **kwargs)
        if name in _ELEMENTWISE or name in _ALIASES:
            result = _call_plain(func, args, kwargs)
            if result is not args[0] and result.shape == (0,):
                result = result.as_subclass(_Derived)
                entries = args[0].entries()
                result._entries = (
                    entries if name in _ALIASES else func(entries, *args[1:], **kwargs)
                )
            return result
    return _call_plain(func, args, kwargs)


def _unscale(proxies: list[GradProxy], unscale: _Function, found: Tensor, factor: Tensor) -> None:
    """Unscale a table's gradient for a ``GradScaler``: once, for its ``TableOptimizer``."""
    for proxy in proxies:
        if proxy.average is None:
            for gradient in proxy.gradients:
                gradient.dense_overflow = found
                for part in gradient.parts:
                    part.history |= History.SCALED
            continue
        for gradient in proxy.gradients:
            gradient.clear_if_skipped()
        # The average comes first, so that every rank sees an overflow and skips the step.
        for gradient in proxy._current():
            gradient.table_overflow = found
            for part in gradient.parts:
                values = part.on_current_stream().values
                found_there = found.to(values.device)
                unscale([values], found_there, factor.to(values.device))
                found.copy_(found_there)


def _call_plain(func: _Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run ``func`` as if its arguments were plain tensors."""
    return Tensor.__torch_function__(func, (), args, kwargs)


def _name_of(func: Any) -> str:
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        attribute = getattr(func.__self__, "__name__", "")
        return attribute if name == "__get__" else f"set {attribute}"
    return name


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _are_scalars(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return all(not isinstance(x, Tensor) or x.numel() == 1 for x in (*args, *kwargs.values()))
