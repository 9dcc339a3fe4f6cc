"""Refusing forward-mode derivatives, which PyTorch would take to be zero for a custom operator.

An eager call looks for a tangent on each of its inputs. A compiled graph cannot: a compiler never
sees a tangent, and Inductor's kernels drop it before it reaches an operator. So an operator that
a graph calls refuses to run while forward mode is on at all.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_inputs_checked = ContextVar("inputs_checked", default=False)


def require_no_tangent(x: Tensor) -> None:
    """Raise ``NotImplementedError`` if ``x`` is a dual tensor."""
    if forward_ad.unpack_dual(x).tangent is not None:
        refuse_forward_mode()


def refuse_forward_mode() -> None:
    raise NotImplementedError("dindex has no forward-mode derivatives")


def call_checked(function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function``, whose inputs have passed ``require_no_tangent``."""
    if torch.compiler.is_compiling():
        return function(*args)
    token = _inputs_checked.set(True)
    try:
        return function(*args)
    finally:
        _inputs_checked.reset(token)


def refusing_forward_mode(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an operator's kernel, so that in forward mode it runs only through ``call_checked``."""

    @wraps(kernel)
    def guarded(*args: Any) -> Any:
        if not _inputs_checked.get() and _in_dual_level():
            raise NotImplementedError(
                "dindex has no forward-mode derivatives, and cannot see whether a compiled or "
                "traced function was given a dual tensor: call the function outside "
                "forward_ad.dual_level, or do not compile it"
            )
        return kernel(*args)

    return guarded


def _in_dual_level() -> bool:
    """Return whether forward mode is on, which PyTorch has no public call to ask.

    Only then does ``unpack_dual`` look at its argument. Within a kernel it fails on a real tensor.
    """
    nothing: Any = None
    try:
        forward_ad.unpack_dual(nothing)
    except TypeError:
        return True
    return False
