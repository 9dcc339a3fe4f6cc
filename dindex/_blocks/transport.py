"""Sending CuPy bfloat16 arrays between workers.

Dask describes a CuPy array's dtype by its type string, and that of bfloat16 only says "two bytes".
A receiver accepts the dtype's name in its place, so only a sender has to be taught.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from dindex._spec.arrays import Array


def keep_bfloat16() -> None:
    if sys.modules.get("distributed") and sys.modules.get("cupy") and "ml_dtypes" in sys.modules:
        _register()


@cache
def _register() -> None:
    from distributed.protocol import cuda_serialize, dask_serialize

    kind = sys.modules["cupy"].ndarray
    try:
        originals = [(family, family.dispatch(kind)) for family in (cuda_serialize, dask_serialize)]
    except (ImportError, TypeError):  # This process cannot send CuPy arrays at all.
        return
    for family, original in originals:
        family.register(kind, partial(_serialize, original))


def _serialize(original: Callable[[Array], Any], x: Array) -> Any:
    header, frames = original(x)
    return header | {"typestr": "bfloat16"} if x.dtype.name == "bfloat16" else header, frames
