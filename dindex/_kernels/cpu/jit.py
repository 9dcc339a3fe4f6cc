"""How loops are compiled: once each, with arrays passed as bare addresses.

Left to itself, Numba compiles a loop again for each layout, number of axes, id dtype and read-only
flag, and has no type for many dtypes. An address has none of those. In return nothing checks a
loop's arguments, so each is called from one place, which knows the sizes.
"""

import operator
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
    unbox,
)

from dindex._kernels.cpu.numba_compat import load_or_compile

#: An array, bytes, a ``Pointer`` or ``None`` to the caller. To the loop, where its first element
#: is: a value that is false for ``None`` and ``NULL``, and to which bytes can be added.
Memory: TypeAlias = Annotated[Any, "memory"]
Function = TypeVar("Function", bound=Callable[..., Any])

#: The buffer request that any array grants, whatever its dtype and strides.
_PYBUF_STRIDES = 0x18


def inlined(function: Function) -> Function:
    """Mark a function to be inlined into the loops that call it, and cached along with them."""
    return register_jitable(error_model="numpy", forceinline=True)(function)


def loop(function: Function, reorder: bool = False, name: str = "", nogil: bool = True) -> Function:
    """Compile ``function`` for its annotations. With ``reorder``, floats may add in any order.

    Make it in a cached factory. What it closes over is constant to the compiler, and names it in
    the disk cache, unless a shorter ``name`` determines all of that.
    """
    # Numba files its cache, and names its symbols, by the function's name.
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [getattr(constant, "__name__", str(constant)) for constant in constants]
    function.__qualname__ = "_".join([function.__name__, *([name] if name else names), _version()])
    options: dict[str, Any] = {"nogil": nogil, "error_model": "numpy"}
    if reorder:
        options["fastmath"] = {"reassoc"}
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(map(_type_of, hints))
    return cast(Function, load_or_compile(function, signature, **options))


@cache
def _version() -> str:
    """Return a checksum of all sources, as Numba's cache misses changes to inlined functions."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


def _type_of(hint: Any) -> Any:
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types(list(map(_type_of, hint.__annotations__.values())), hint)
    return {Memory: ADDRESS, int: types.int64, bool: types.boolean, float: types.float64}[hint]


class _Address(types.Type):
    """A pointer to bytes. It is no integer, as LLVM may drop a store through one of those."""


ADDRESS = _Address("address")


@register_model(_Address)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, address: _Address) -> None:
        super().__init__(manager, address, cgutils.voidptr_t)


@type_callable(operator.add)
def _type_sum(context: Any) -> Any:
    return lambda a, b: a if a == ADDRESS and b == types.int64 else None


@lower_builtin(operator.add, _Address, types.int64)
def _sum(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@type_callable(bool)
def _type_truth(context: Any) -> Any:
    return lambda a: types.boolean if a == ADDRESS else None


@lower_builtin(bool, _Address)
def _truth(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return cgutils.is_not_null(builder, args[0])


@unbox(_Address)
def _unbox(_: Any, value: Any, c: Any) -> Any:
    """Convert an argument to its address, which the caller's reference keeps valid meanwhile."""
    builder, flags = c.builder, ir.IntType(32)
    address = cgutils.alloca_once_value(builder, cgutils.voidptr_t(None))
    failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
    is_integer = builder.icmp_unsigned(
        "==", c.pyapi.get_type(value), c.pyapi.get_c_object("PyLong_Type")
    )
    with builder.if_then(is_integer):
        builder.store(c.pyapi.long_as_voidptr(value), address)
    is_none = builder.icmp_unsigned("==", value, c.pyapi.borrow_none())
    with builder.if_then(builder.not_(builder.or_(is_integer, is_none))):
        view = c.pyapi.alloca_buffer()
        kind = ir.FunctionType(flags, [value.type, view.type, flags])
        request = cgutils.get_or_insert_function(builder.module, kind, "PyObject_GetBuffer")
        status = builder.call(request, [value, view, flags(_PYBUF_STRIDES)])
        builder.store(cgutils.is_not_null(builder, status), failed)
        with builder.if_then(cgutils.is_null(builder, status)):
            builder.store(builder.load(builder.bitcast(view, address.type)), address)
            c.pyapi.release_buffer(view)
    return NativeValue(builder.load(address), is_error=builder.load(failed))
