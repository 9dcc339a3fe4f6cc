"""The registry's operations as the arguments, options and help of commands.

The registry loads NumPy, so it is imported only once an operation is asked for.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dindex._core.opdef import Kind, Parameter


def operation_names() -> list[str]:
    """Return the names of the public functions that take arrays, gradients included."""
    from dindex._ops.registry import OPS

    return sorted(OPS)


class Operation:
    def __init__(self, name: str) -> None:
        from dindex._ops.registry import OPS

        self.op = op = OPS[name]
        self.name = name
        self.function = op.function
        self.inputs = [p.name for p in op.inputs]
        self._more = [p for p in op.parameters if p.kind == "more"]
        self.size = op.size
        self.result_names = list(op.results)
        self.returns_arrays = bool(op.results)

    @property
    def help(self) -> str:
        summary = self.op.summary.replace("`", "")
        files = [f"{p.name.upper()}: {self._help(p)}" for p in self.op.inputs if not p.keyword_only]
        files += [f"{p.name.upper()}: {self._help(p)}" for p in self._more]
        return "\n\n".join([summary, *files])

    def click_parameters(self) -> list[click.Parameter]:
        made = {p.name: self._file(p) for p in self.op.inputs}
        made |= {p.name: click.Argument([p.name], nargs=-1) for p in self._more}
        made |= {p.name: self._option(p) for p in self.op.options if not p.call_only}
        return [made[p.name] for p in self.op.parameters if p.name in made]

    def _option(self, option: Parameter) -> click.Option:
        flag, text, default = _flag(option.name), self._help(option), option.default
        if option.required:
            return click.Option([flag], help=text, required=True, **_settings(option.kind))
        if option.name == self.size:
            text += " If it is left out, a first pass finds it."
        if default is True:
            flag += f"/{_flag(f'no_{option.name}')}"
        default = default.__name__ if isinstance(default, type) else default
        return click.Option(
            [flag], help=text, default=default, show_default=True, **_settings(option.kind)
        )

    def _file(self, array: Parameter) -> click.Parameter:
        if array.keyword_only:
            return click.Option([_flag(array.name)], help=self._help(array), metavar="INPUT")
        return click.Argument([array.name], required=array.required)

    def _help(self, parameter: Parameter) -> str:
        return self.op.help(parameter.name).replace("`", "")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _settings(kind: Kind) -> dict[str, Any]:
    if isinstance(kind, tuple):
        return {"type": click.Choice(kind)}
    settings: dict[str, dict[str, Any]] = {
        "flag": {"is_flag": True},
        "integer": {"type": int},
        "float": {"type": float},
        "size": {"type": click.IntRange(min=0), "metavar": "INTEGER"},
        "value": {"type": _literal, "metavar": "VALUE"},
        "values": {"type": _literal, "metavar": "VALUE"},
        "shape": {"type": _literal, "metavar": "VALUE"},
        "dtype": {"type": _dtype, "metavar": "DTYPE"},
    }
    return settings[kind]


def _dtype(text: str) -> Any:
    import numpy as np

    try:
        return np.dtype(text)
    except (SyntaxError, TypeError) as error:
        raise ValueError(error) from None


def _literal(text: Any) -> Any:
    """Parse a number, or several with commas. Integers stay exact; ``nan`` and ``inf`` work."""
    if (word := str(text).lower()) in ("true", "false"):
        return word == "true"
    for parse in (int, float, ast.literal_eval):
        with suppress(SyntaxError, TypeError, ValueError):
            return parse(str(text))
    raise ValueError(f"{text!r} is not a number")
