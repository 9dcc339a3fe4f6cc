"""Checks on inputs that are not tensors, of what their conversion to tensors would hide."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dindex._ops import dimensions
from dindex._ops.inputs import require_stacked
from dindex.torch._segments import Segments


def require_paired(name: str, inputs: list[str], given: dict[str, Any]) -> None:
    """Refuse a tuple of coordinates, and pandas or xarray inputs whose labels disagree."""
    labelled = 0
    for key in inputs:
        if not isinstance(x := given[key], Tensor):
            labelled += hasattr(_unwrapped(x), "attrs")
            if key == "indices" and name in ("gather_nd", "scatter_nd"):
                require_stacked(x)
    if labelled > 1:
        _compare_labels(name, given)


def _unwrapped(x: Any) -> Any:
    return x._labelled if isinstance(x, Segments) else x


@torch.compiler.disable
def _compare_labels(name: str, given: dict[str, Any]) -> None:
    # Of a tensor, only the shape matters here.
    c: dict[str, Any] = {
        key: np.broadcast_to(0, x.shape) if isinstance(x, Tensor) and x.ndim else _unwrapped(x)
        for key, x in given.items()
    }
    match name:
        case "gather":
            dimensions.paired(c["x"], c["indices"], ("x", "indices"), c["batch_dims"])
        case "gather_nd":
            dimensions.batches_of_points(c["x"], c["indices"], c["batch_dims"])
        case "take_along_axis" if c["axis"] is not None:
            dimensions.read_along_axis(c["x"], c["indices"], c["axis"])
        case "scatter":
            dimensions.updated(c["x"], c["indices"], c["updates"], c["axis"])
        case "scatter_nd":
            dimensions.updated_at_points(c["x"], c["indices"], c["updates"])
        case "scatter_along_axis":
            dimensions.updated_along_axis(c["x"], c["indices"], c["updates"], c["axis"])
        case "embedding_bag":
            dimensions.bagged(c["table"], c["indices"], c["ids"], c["weights"])
        case "gather_dot":
            dimensions.dotted(c["a"], c["i"], c["b"], c["j"])
        case "pad" if isinstance(given["lengths"], Segments):
            dimensions.paired(c["values"], c["lengths"], ("values", "lengths"))
        case "unpad":
            dimensions.paired(c["padded"], c["lengths"], ("padded", "lengths"))
        case "reverse_sequence":
            dimensions.along(c["x"], c["lengths"], c["batch_axis"], ("x", "lengths"), "batch_axis")
        case _ if "data" in c:
            dimensions.reduced(c["data"], c["ids"], c.get("weights"), c.get("axis", 0))
