"""Turning the declarations of signatures.py into the bytes that a kernel takes."""

import struct as binary
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

from dindex._core.programs import Pointer

P = ParamSpec("P")
Packed = TypeVar("Packed", bound=bytes)
#: The types and constants that a kernel is compiled for, by their names in its source.
Settings: TypeAlias = Mapping[str, Any]

#: The size of each type of struct.
SIZES: dict[object, Callable[[Settings], int]] = {}
STRUCTS: dict[object, "Struct[..., Any]"] = {}
SIGNATURES: list["Signature[...]"] = []
_SCALARS: dict[object, str] = {int: "q", float: "d", Pointer: "Q"}


@dataclass(frozen=True)
class Fields:
    """The name in the CUDA source, and each field's or parameter's name and type."""

    name: str
    fields: tuple[tuple[str, object], ...]

    def formats(self, settings: Settings) -> list[str]:
        """Return the format of each field, as the module ``struct`` writes it."""
        return [_SCALARS.get(kind) or f"{SIZES[kind](settings)}s" for _, kind in self.fields]


@dataclass(frozen=True)
class Struct(Fields, Generic[P, Packed]):
    def packer(self, settings: Settings | None = None) -> Callable[P, Packed]:
        """Return the function that packs this struct. Settings are needed if its size varies."""
        layout = binary.Struct("=" + "".join(self.formats(settings or {})))
        return cast(Callable[P, Packed], layout.pack)


@dataclass(frozen=True)
class Signature(Fields, Generic[P]):
    #: The name of its source in ``kernels/``, without ``.cu``.
    file: str


def opaque(kind: object, size: Callable[[Settings], int]) -> None:
    """Declare a struct by its size alone."""
    SIZES[kind] = size


def struct(name: str) -> Callable[[Callable[P, Packed]], Struct[P, Packed]]:
    """Declare a struct by a function that takes its fields and returns its type."""

    def declare(stub: Callable[P, Packed]) -> Struct[P, Packed]:
        declared, kind = Struct[P, Packed](name, _fields(stub)), stub.__annotations__["return"]
        SIZES[kind] = lambda settings: binary.calcsize("=" + "".join(declared.formats(settings)))
        STRUCTS[kind] = declared
        return declared

    return declare


def kernel(file: str) -> Callable[[Callable[P, None]], Signature[P]]:
    """Declare a kernel by a function that has its name and its parameters."""

    def declare(stub: Callable[P, None]) -> Signature[P]:
        SIGNATURES.append(declared := Signature[P](stub.__name__, _fields(stub), file))
        return declared

    return declare


def _fields(stub: Callable[..., Any]) -> tuple[tuple[str, object], ...]:
    return tuple(item for item in stub.__annotations__.items() if item[0] != "return")
