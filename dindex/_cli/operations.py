"""Read an operation's inputs, options and help off the function itself."""

from __future__ import annotations

import ast
import inspect
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import click

import dindex

#: The options that set the length of a result's axis.
_SIZES = ("num_segments", "maxlen", "depth")


def operation_names() -> list[str]:
    """The public functions that take arrays, gradients included."""
    names = [*dindex.__all__, *(f"grad.{name}" for name in dindex.grad.__all__)]
    return sorted(
        name
        for name in names
        if inspect.isfunction(operator.attrgetter(name)(dindex)) and Operation(name).inputs
    )


class Operation:
    def __init__(self, name: str) -> None:
        self.name = name
        self.function: Callable[..., Any] = operator.attrgetter(name)(dindex)
        signature = inspect.signature(self.function)
        self.parameters = signature.parameters
        self.returns_arrays = signature.return_annotation != "None"
        self.inputs = [
            name
            for name, parameter in self.parameters.items()
            if re.search(r"\b(ArrayLike|Ids)\b", str(parameter.annotation))
        ]
        self.size = next((n for n in _SIZES if self.returns_arrays and n in self.parameters), None)
        self._doc = re.sub(r":\w+:`~?|`+", "", inspect.getdoc(self.function) or "")

    @property
    def result_names(self) -> list[str]:
        return list(self._section("Returns"))

    @property
    def help(self) -> str:
        intro = re.split(r"\n\n[\w ]+\n-{3,}\n", self._doc)[0]
        described = self._section("Parameters")
        files = [f"{name.upper()}: {described.get(name, '')}" for name in self._positional()]
        return "\n\n".join([intro, *files])

    def click_parameters(self) -> list[click.Parameter]:
        described, positional = self._section("Parameters"), self._positional()
        return [
            click.Argument([name])
            if name in positional
            else self._option(parameter, described.get(name))
            for name, parameter in self.parameters.items()
        ]

    def _positional(self) -> list[str]:
        return [n for n in self.inputs if self.parameters[n].default is inspect.Parameter.empty]

    def _option(self, parameter: inspect.Parameter, text: str | None) -> click.Option:
        settings: dict[str, Any]
        if parameter.name in self.inputs:
            settings = {"metavar": "INPUT"}
        elif parameter.name == "dtype":
            settings = {"type": _dtype, "metavar": "DTYPE"}
        elif parameter.name in _SIZES:
            settings = {"type": click.IntRange(min=0), "metavar": "INTEGER"}
        else:
            settings = self._value_settings(parameter.annotation)
        if parameter.default is parameter.empty:
            settings["required"] = True
        else:
            default = parameter.default
            default = default.__name__ if isinstance(default, type) else default
            settings |= {"default": default, "show_default": True}
            if parameter.name == self.size:
                text = re.sub(r" Required with Dask.*", "", text or "")
                text += " If it is left out, a first pass finds it."
        return click.Option([f"--{parameter.name.replace('_', '-')}"], help=text, **settings)

    def _value_settings(self, annotation: str) -> dict[str, Any]:
        # A name that is imported only for type checkers stands for no simple type.
        with suppress(NameError):
            hint = eval(annotation.removesuffix(" | None"), self.function.__globals__)
            if hint is bool:
                return {"is_flag": True}
            if hint in (int, float, str):
                return {"type": hint}
            if get_origin(hint) is Literal:
                return {"type": click.Choice(get_args(hint))}
        return {"type": _literal, "metavar": "VALUE"}

    def _section(self, title: str) -> dict[str, str]:
        """The text of each name in a section of a NumPy-style docstring."""
        body = re.search(rf"^{title}\n-+\n(.*?)(?=^[\w ]+\n-+\n|\Z)", self._doc, re.M | re.S)
        entries = re.findall(r"^(\w+(?:, \w+)*).*((?:\n +.*)*)", body[1] if body else "", re.M)
        return {
            name: " ".join(text.split()) for names, text in entries for name in names.split(", ")
        }


def _dtype(text: str) -> Any:
    import numpy as np

    try:
        return np.dtype(text)
    except (SyntaxError, TypeError) as error:
        raise ValueError(error) from None


def _literal(text: Any) -> Any:
    """A number, or several with commas. Integers stay exact, and ``nan`` and ``inf`` work."""
    if (word := str(text).lower()) in ("true", "false"):
        return word == "true"
    for parse in (int, float, ast.literal_eval):
        with suppress(SyntaxError, TypeError, ValueError):
            return parse(str(text))
    raise ValueError(f"{text!r} is not a number")
