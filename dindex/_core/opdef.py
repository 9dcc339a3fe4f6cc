"""The one definition of each op, which the command line, PyTorch and the tests read.

An op's parameters are those of its function: their kinds come from its annotations, and their help
from its docstring. The decorator ``op`` adds the rules for its results and for its gradient.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from dindex._core.dtypes import DType

Function = TypeVar("Function", bound=Callable[..., Any])

#: A "size" is the length of an axis, a "value" is a number of any type, "values" are one float or
#: several, a "buffer" is an array to write to, "more" is any number of further arrays, and a tuple
#: lists the choices.
Kind: TypeAlias = (
    Literal[
        "array", "more", "flag", "integer", "float", "size", "shape", "value", "values", "dtype",
        "buffer",
    ]
    | tuple[str, ...]
)  # fmt: skip

#: A NumPy, CuPy or Dask array, an array that speaks DLPack, a list or a scalar.
ArrayLike: TypeAlias = Annotated[Any, "array"]
#: Integers, as an ``ArrayLike``, or ``Segments``.
Ids: TypeAlias = Annotated[Any, "array", "or Segments"]
#: A NumPy, CuPy or Dask array, as the inputs are. No one type offers all that those do.
Result: TypeAlias = Annotated[Any, "buffer"]
Size: TypeAlias = Annotated[int, "size"]

#: The default of a parameter that has none.
REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    kind: Kind
    default: object
    keyword_only: bool
    #: Whether ``Segments`` may stand for this array.
    takes_segments: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED and self.kind != "more"

    @property
    def call_only(self) -> bool:
        """Return whether this option changes where results go or how many there are.

        Jobs and PyTorch operators cannot take such an option.
        """
        return self.name in ("out", "sparse")


class ArrayMeta(NamedTuple):
    """An input or a result without its values.

    A length may be an integer, a symbol of ``torch.compile``, a ``NamedLength`` or ``Unknown``.
    """

    shape: tuple[Any, ...]
    dtype: DType
    #: The number of segments, if it stands for a ``Segments``. The shape is then what those label.
    segments: Any = None

    @property
    def ndim(self) -> int:
        return len(self.shape)


class NamedLength(int):
    """A length that carries its axis's name through a rule, so that results inherit names."""

    name: str


class Unknown(NamedTuple):
    """A length that depends on values."""

    name: str | None = None


def named(length: Any, name: str | None) -> Any:
    """Give a length a name. ``None`` becomes ``Unknown``, and a symbol stays as it is."""
    if length is None:
        return Unknown(name)
    if name is None or not isinstance(length, int):
        return length
    result = NamedLength(length)
    result.name = name
    return result


class Run(Protocol):
    """Calls another op by its name, on the arrays of the front end that wants a gradient."""

    def __call__(self, name: str, /, **arguments: Any) -> Any: ...


#: A call's arguments and named results, as attributes, and in ``wanted`` the names of the inputs
#: that need a gradient. An array that was not saved has its shape and dtype, but no values.
Call: TypeAlias = Any


class Backward(NamedTuple):
    """An op's backward, written without conjugates as ``dindex.grad`` is."""

    #: Given the gradient of the first result, it returns that of each wanted input by its name.
    rule: Callable[[Run, Call, Any], Mapping[str, Any]]
    #: Names the float inputs and the results whose values the rule reads. Integers are all saved.
    saves: Callable[[Call], Sequence[str]] = lambda call: ()


@dataclass(frozen=True)
class OpDef:
    #: As it is written after ``dindex.``.
    name: str
    function: Callable[..., Any]
    #: Takes some of the function's arguments by name, with an ``ArrayMeta`` for each array.
    result_rule: Callable[..., Sequence[ArrayMeta]]
    results: tuple[str, ...] = ("result",)
    gradient: Backward | None = None
    #: Takes some of the arguments by name, and refuses inputs whose labelled axes disagree.
    pairing_rule: Callable[..., None] | None = None
    #: Whether users call it. The others are parts of gradients.
    public: bool = True
    #: The op that it abbreviates, and the arguments that it fixes.
    short_for: tuple[str, Mapping[str, Any]] | None = field(default=None, hash=False)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        hints = get_type_hints(self.function, include_extras=True)
        return tuple(
            Parameter(
                p.name, _kind(p, hints[p.name]), p.default, p.kind is p.KEYWORD_ONLY,
                Ids in (hints[p.name], *get_args(hints[p.name])),
            )
            for p in inspect.signature(self.function).parameters.values()
        )  # fmt: skip

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        return tuple(p for p in self.parameters if p.kind == "array")

    @property
    def options(self) -> tuple[Parameter, ...]:
        return tuple(p for p in self.parameters if p.kind not in ("array", "more"))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Return the default of each optional argument, also of the op it abbreviates."""
        own = {p.name: p.default for p in self.parameters if p.default is not REQUIRED}
        if self.short_for is None:
            return own
        return {**OPS[self.short_for[0]].defaults, **self.short_for[1], **own}

    @property
    def size(self) -> str | None:
        """Return the option that sets the length of an axis of the result, or of a table."""
        return next((p.name for p in self.options if p.kind == "size" and self.results), None)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n\n")[0]

    def help(self, name: str) -> str:
        """Return the first paragraph that the docstring has, or points to, for a parameter."""
        if self.short_for:
            return OPS[self.short_for[0]].help(name)
        entry = rf"^(?:\w+, )*{name}(?:, \w+)*\n((?:    .*\n)+)"
        found = re.search(entry, inspect.getdoc(self.function) or "", re.MULTILINE)
        text = " ".join(textwrap.dedent(found[1]).split()) if found else ""
        other = re.match(r"As in ``(?:dindex\.)?(\w+)``", text)
        return (other and OPS[other[1]].help(name)) or text

    def result_metas(self, arguments: Mapping[str, Any]) -> Sequence[ArrayMeta]:
        """Return the shapes and dtypes of the results, given an ``ArrayMeta`` for each array."""
        return _by_name(self.result_rule, self.defaults | dict(arguments))

    def check_pairing(self, arguments: Mapping[str, Any]) -> None:
        if self.pairing_rule:
            _by_name(self.pairing_rule, self.defaults | dict(arguments))


#: Every op whose module has been imported. ``dindex._ops.registry`` imports them all.
OPS: dict[str, OpDef] = {}


def op(
    result_rule: Callable[..., Sequence[ArrayMeta]],
    *,
    name: str | None = None,
    results: tuple[str, ...] = ("result",),
    gradient: Backward | None = None,
    pairing_rule: Callable[..., None] | None = None,
    public: bool = True,
    short_for: tuple[str, Mapping[str, Any]] | None = None,
) -> Callable[[Function], Function]:
    """Define an op by its function, which stays as it is. The arguments are those of ``OpDef``."""

    def define(function: Function) -> Function:
        own = name or function.__name__
        OPS[own] = OpDef(
            own, function, result_rule, results, gradient, pairing_rule, public, short_for
        )
        return function

    return define


def no_second_derivative(*_: Any) -> Any:
    raise NotImplementedError("dindex has no second derivative for this operation")


def _by_name(rule: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    names = rule.__code__.co_varnames[: rule.__code__.co_argcount]
    return rule(**{name: arguments[name] for name in names if name in arguments})


def _kind(parameter: inspect.Parameter, hint: Any) -> Kind:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return "more"
    if parameter.name == "dtype":
        return "dtype"
    is_union = get_origin(hint) in (Union, UnionType)
    first, *others = (
        own for own in (get_args(hint) if is_union else (hint,)) if own is not NoneType
    )
    if get_origin(first) is Annotated:
        return get_args(first)[1]
    if get_origin(first) is Literal:
        return get_args(first)
    if get_origin(first) is tuple:
        return "shape"
    if Sequence[float] in others:
        return "values"
    scalars: dict[type, Kind] = {bool: "flag", int: "integer", float: "float"}
    return "value" if others else scalars[first]
