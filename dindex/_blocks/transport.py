"""Sending the CuPy arrays that Dask loses on the way: empty ones, and those of bfloat16.

A receiver fails on an empty buffer, and a type string says only "two bytes" for bfloat16. Both can
be put right in what is sent, so only a sender has to be taught.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from dindex._spec.arrays import Array


def mend_transfers() -> None:
    if sys.modules.get("distributed") and sys.modules.get("cupy"):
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
    if not x.size:
        raise NotImplementedError  # Dask then pickles it.
    header, frames = original(x)
    return header | {"typestr": "bfloat16"} if x.dtype.name == "bfloat16" else header, frames
